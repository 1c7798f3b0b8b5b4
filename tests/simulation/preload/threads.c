/* Starting and ending threads, and the calls with which they wait for each other. */
#include "world.h"

#include <dlfcn.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/epoll.h>

/* A thread that wakes another loses its turn once in this many times, as it may to the kernel. */
#define PREEMPTION_ODDS 8

static pthread_key_t ending;

/* This is the destructor of a key. It puts itself off until the last round of those, as the others
   may still take locks. */
static void end_thread(void *value) {
  intptr_t round = (intptr_t)value;
  if (round < PTHREAD_DESTRUCTOR_ITERATIONS) {
    pthread_setspecific(ending, (void *)(round + 1));
    return;
  }
  wake(self, INT_MAX);
  self->state = FREE;
  world->leaving_process = getpid();
  world->leaving_thread = gettid();
  pass_turn();
}

__attribute__((constructor)) static void make_key(void) { pthread_key_create(&ending, end_thread); }

static void *begin_thread(void *thread) {
  self = thread;
  await_turn();
  pthread_setspecific(ending, (void *)1);
  return self->routine(self->argument);
}

int pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*routine)(void *),
                   void *argument) {
  __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
  struct thread *thread = add_thread(self->host);
  thread->routine = routine;
  thread->argument = argument;
  if (create(id, attributes, begin_thread, thread) != 0) give_up("a thread does not start");
  thread->id = *id;
  return 0;
}

int pthread_join(pthread_t id, void **result) {
  __typeof__(pthread_join) *join = dlsym(RTLD_NEXT, "pthread_join");
  for (int at = 0; at < world->thread_count; at++) {
    struct thread *thread = &world->threads[at];
    while (thread->state != FREE && thread->host == self->host && thread->id == id)
      wait_on(thread, NEVER);
  }
  return join(id, result);
}

int sched_yield(void) {
  yield();
  return 0;
}

static long fail_with(int error) {
  errno = error;
  return -1;
}

long futex(uint32_t *word, int operation, uint32_t value, const struct timespec *limit) {
  int command = operation & FUTEX_CMD_MASK;
  if (command == FUTEX_WAKE) {
    int woken = wake(word, value);
    if (woken > 0 && draw() % PREEMPTION_ODDS == 0) yield();
    return woken;
  }
  if (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET) give_up("a futex call is unknown");
  if (__atomic_load_n(word, __ATOMIC_RELAXED) != value) return fail_with(EAGAIN);
  int64_t deadline = !limit ? NEVER : nanoseconds(limit);
  if (command == FUTEX_WAIT && __builtin_add_overflow(deadline, world->now, &deadline))
    deadline = NEVER;
  wait_on(word, deadline);
  return !self->address ? 0 : fail_with(world->now >= deadline ? ETIMEDOUT : EINTR);
}

int epoll_wait(int epoll, struct epoll_event *events, int most, int milliseconds) {
  int64_t deadline = milliseconds < 0 ? NEVER : world->now + milliseconds * MILLISECOND;
  /* It passes the turn even if it need not wait, or a busy runtime would keep the turn for ever. */
  wait_to_read(epoll, deadline);
  return kernel(SYS_epoll_pwait, epoll, events, most, 0, NULL, 0);
}
