/* Passes the turn from thread to thread, and moves the clock on when none can run. */
#include "world.h"

#include <linux/futex.h>
#include <signal.h>
#include <sys/epoll.h>

/* Each turn takes this long, so that a thread that only yields still sees time pass. */
#define TURN_NANOSECONDS 2000
/* No thread needs its turn for this long in real time, unless it is stuck or its process has died. */
#define LONGEST_TURN_SECONDS 120

__thread struct thread *self;
/* Has the descriptors that threads wait for, of all processes. */
static int descriptors;

void watch_descriptors_with(int epoll) { descriptors = epoll; }

struct thread *add_thread(int host) {
  int at = 0;
  while (at < world->thread_count && world->threads[at].state != FREE) at++;
  if (at == MAX_THREADS) give_up("there are too many threads");
  if (at == world->thread_count) world->thread_count++;
  struct thread *thread = &world->threads[at];
  *thread = (struct thread){.state = READY, .host = host, .wait_number = thread->wait_number + 1};
  return thread;
}

/* Local sockets and pipes deliver within the sender's call, so this finds the same on every run. */
static void wake_readers(void) {
  static struct epoll_event events[MAX_THREADS];
  int count = kernel(SYS_epoll_pwait, descriptors, events, MAX_THREADS, 0, NULL, 0);
  for (int at = 0; at < count; at++) {
    struct thread *thread = &world->threads[events[at].data.u64 >> 32];
    if (thread->state == WAITING && thread->wait_number == (uint32_t)events[at].data.u64)
      thread->state = READY;
  }
}

static struct thread *choose_next(void) {
  static struct thread *able[MAX_THREADS];
  wake_readers();
  for (;;) {
    int count = 0;
    int64_t earliest = NEVER;
    for (int at = 0; at < world->thread_count; at++) {
      struct thread *thread = &world->threads[at];
      struct host *its_host = &world->hosts[thread->host];
      if (thread->state == FREE || its_host->is_frozen) continue;
      if (thread->state == READY || thread->deadline <= world->now || its_host->pending_signal)
        able[count++] = thread;
      else if (thread->deadline < earliest)
        earliest = thread->deadline;
    }
    if (count > 0) return able[draw() % count];
    if (earliest == NEVER) give_up("every thread waits for ever");
    world->now = earliest;
  }
}

void pass_turn(void) {
  world->now += TURN_NANOSECONDS;
  struct thread *next = choose_next();
  next->state = READY;
  world->turns++;
  world->running_host = next->host;
  world->trace = (world->trace ^ world->now ^ (next - world->threads)) * 0x100000001b3;
  __atomic_store_n(&next->has_turn, 1, __ATOMIC_RELEASE);
  if (next != self) kernel(SYS_futex, &next->has_turn, FUTEX_WAKE, 1);
}

void await_turn(void) {
  /* A timer costs more than the rest of a switch, so only the test's threads set one. */
  const struct timespec patience = {.tv_sec = LONGEST_TURN_SECONDS};
  const struct timespec *limit = self->host == TEST_HOST ? &patience : NULL;
  while (!__atomic_exchange_n(&self->has_turn, 0, __ATOMIC_ACQUIRE)) {
    uint64_t turns = world->turns;
    bool is_late = kernel(SYS_futex, &self->has_turn, FUTEX_WAIT, 0, limit) < 0 && errno == ETIMEDOUT;
    if (is_late && world->turns == turns) give_up("no server crashes or gets stuck");
  }
  if (*world->failure) give_up(world->failure);
  /* Until it is gone, it may still free its stack and so change where the next one lies. */
  while (world->leaving_thread &&
         kernel(SYS_tgkill, world->leaving_process, world->leaving_thread, 0) == 0)
    kernel(SYS_sched_yield);
  world->leaving_thread = 0;
  int signal = host->pending_signal;
  host->pending_signal = 0;
  if (signal) raise(signal);
}

void yield(void) {
  int saved = errno;
  pass_turn();
  await_turn();
  errno = saved;
}

void wait_on(const void *address, int64_t deadline) {
  self->state = WAITING;
  self->address = address;
  self->deadline = deadline;
  yield();
  self->wait_number++;
}

void wait_to_read(int descriptor, int64_t deadline) {
  uint64_t waiter = (uint64_t)(self - world->threads) << 32 | self->wait_number;
  struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT, .data.u64 = waiter};
  if (epoll_ctl(descriptors, EPOLL_CTL_MOD, descriptor, &event) < 0 &&
      epoll_ctl(descriptors, EPOLL_CTL_ADD, descriptor, &event) < 0)
    give_up(strerror(errno));
  wait_on(NULL, deadline);
}

int wake(const void *address, int most) {
  int count = 0;
  for (int at = 0; at < world->thread_count && count < most; at++) {
    struct thread *thread = &world->threads[at];
    if (thread->state == WAITING && thread->host == self->host && thread->address == address) {
      thread->state = READY;
      thread->address = NULL;
      count++;
    }
  }
  return count;
}
