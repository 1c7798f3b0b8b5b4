/* How a process enters and leaves the world, and the requests with which the test changes it. */
#include "world.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>

/* The test's process opens these, and the others inherit them. */
enum { MEMORY_DESCRIPTOR = 1000, EPOLL_DESCRIPTOR };

/* No system call has this number. `Request` in host.rs says what each request does. */
#define SYS_simulation 100000
enum request {
  ADMIT,
  AWAIT_START,
  FORGET,
  FREEZE,
  FREEZE_IN_SYNC,
  IS_FROZEN,
  SIGNAL,
  EXIT_STATUS,
  SET_WALL_CLOCK,
  DELAY_SYNCS,
  FAIL_DISK,
  TRACE,
};

struct world *world;
struct host *host;
long (*kernel)(long, ...);

void give_up(const char *cause) {
  dprintf(STDERR_FILENO, "on host %d: %s\n", world->running_host, cause);
  /* Only the end of the test's own process ends the simulation. */
  if (self && self->host != TEST_HOST) {
    snprintf(world->failure, sizeof world->failure, "%s", cause);
    world->threads[0].has_turn = 1;
    kernel(SYS_futex, &world->threads[0].has_turn, FUTEX_WAKE, 1);
  }
  _exit(1);
}

/* SplitMix64. */
uint64_t draw(void) {
  uint64_t bits = world->random += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

ssize_t getrandom(void *buffer, size_t length, unsigned flags) {
  (void)flags;
  for (size_t at = 0; at < length; at++) ((unsigned char *)buffer)[at] = draw();
  return length;
}

/* The kernel would close its sockets at a moment of its own choosing. So the process stays as it is
   until the test kills it. */
static void stay_until_killed(int status, void *unused) {
  (void)unused;
  host->exit_status = status;
  host->is_frozen = true;
  for (;;) yield();
}

static void open_as(int number, int descriptor) {
  if (dup2(descriptor, number) < 0) abort();
  close(descriptor);
}

__attribute__((constructor)) static void enter_the_world(void) {
  kernel = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const char *seed = getenv("SIMULATION_SEED");
  if (seed) {
    open_as(MEMORY_DESCRIPTOR, memfd_create("world", 0));
    open_as(EPOLL_DESCRIPTOR, epoll_create1(0));
    kernel(SYS_ftruncate, MEMORY_DESCRIPTOR, sizeof *world);
  }
  world = mmap(NULL, sizeof *world, PROT_READ | PROT_WRITE, MAP_SHARED, MEMORY_DESCRIPTOR, 0);
  if (world == MAP_FAILED) abort();
  watch_descriptors_with(EPOLL_DESCRIPTOR);
  if (seed) {
    world->id = getpid();
    world->now = UPTIME;
    world->random = strtoull(seed, NULL, 10);
    self = add_thread(TEST_HOST);
    host = &world->hosts[TEST_HOST];
    host->address.s_addr = htonl(INADDR_LOOPBACK);
    return;
  }
  self = &world->threads[atoi(getenv("SIMULATION_THREAD"))];
  host = &world->hosts[self->host];
  host->has_started = true;
  await_turn();
  on_exit(stay_until_killed, NULL);
}

static long carry_out(enum request request, int number, int64_t value) {
  struct host *target = &world->hosts[number];
  switch (request) {
  case ADMIT:
    target->address.s_addr = htonl(value);
    target->exit_status = -1;
    target->has_started = target->is_frozen = false;
    target->pending_signal = target->syncs_until_frozen = 0;
    return add_thread(number) - world->threads;
  case AWAIT_START:
    for (int waits = 0; !target->has_started; waits++) {
      if (waits == 600000) give_up("a process has not started in a minute");
      usleep(100);
    }
    return 0;
  case FORGET:
    for (int at = 0; at < world->thread_count; at++)
      if (world->threads[at].host == number) world->threads[at].state = FREE;
    return 0;
  case FREEZE: return target->is_frozen = value || target->exit_status >= 0;
  case FREEZE_IN_SYNC: return target->syncs_until_frozen = value;
  case IS_FROZEN: return target->is_frozen;
  case SIGNAL: return target->pending_signal = value;
  case EXIT_STATUS: return target->exit_status;
  case SET_WALL_CLOCK: return target->wall_clock_offset = value;
  case DELAY_SYNCS: return target->sync_delay = value;
  case FAIL_DISK: return target->disk_fails = value;
  case TRACE: return world->trace;
  }
  give_up("the request is unknown");
}

long syscall(long number, ...) {
  long with[6];
  va_list arguments;
  va_start(arguments, number);
  for (int at = 0; at < 6; at++) with[at] = va_arg(arguments, long);
  va_end(arguments);
  switch (number) {
  case SYS_futex: return futex((uint32_t *)with[0], with[1], with[2], (void *)with[3]);
  case SYS_getrandom: return getrandom((void *)with[0], with[1], with[2]);
  /* A thread with shorter turns would only cost more switches. */
  case SYS_sched_setattr: return 0;
  case SYS_simulation: return carry_out(with[0], with[1], with[2]);
  default: return kernel(number, with[0], with[1], with[2], with[3], with[4], with[5]);
  }
}
