/* The library that is preloaded into every process of a simulation, the test's own included.

   It takes the place of the C library's calls for threads, time, randomness, sockets and files. One
   thread of all the processes runs at a time, and a seeded generator picks the next one. Time passes
   only when every thread waits. So a seed decides all that happens. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MAX_HOSTS 16
#define MAX_THREADS 1024
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX
/* The monotonic clock at the start. Programs subtract from it, as they may on a real machine. */
#define UPTIME (1000 * SECOND)
/* The host of the test itself. */
#define TEST_HOST 0

/* A machine, which runs one process at a time. Times are in nanoseconds. */
struct host {
  struct in_addr address;
  uint16_t last_port;
  int64_t wall_clock_offset;
  int64_t sync_delay;
  bool disk_fails;
  /* If it is not zero, the host freezes in the middle of that many syncs from now. */
  int syncs_until_frozen;
  bool is_frozen;
  int pending_signal;
  volatile bool has_started;
  /* It is -1 while the process runs. */
  int exit_status;
};

enum state { FREE, READY, WAITING };

struct thread {
  enum state state;
  int host;
  /* A real futex, which is 1 when it is this thread's turn. */
  uint32_t has_turn;
  /* Counts its waits, so that a descriptor that it has stopped waiting for cannot wake it. */
  uint32_t wait_number;
  int64_t deadline;
  /* What it waits on, in its own process's memory. Whoever wakes it clears this. */
  const void *address;
  unsigned long id;
  void *(*routine)(void *);
  void *argument;
};

/* All processes have this in shared memory. Only the thread that has the turn uses it. */
struct world {
  /* Keeps the sockets of simulations that run side by side apart. */
  int id;
  int64_t now;
  uint64_t random;
  volatile uint64_t turns;
  /* A hash of who had each turn, and when. */
  uint64_t trace;
  int running_host;
  /* Why a server has given up, if one has. */
  char failure[80];
  /* A thread that has passed on its turn in order to end. */
  int leaving_process, leaving_thread;
  int thread_count;
  struct host hosts[MAX_HOSTS];
  struct thread threads[MAX_THREADS];
};

#pragma GCC visibility push(hidden)
extern struct world *world;
/* Those of this process and this thread. */
extern struct host *host;
extern __thread struct thread *self;
/* The C library's own syscall(). */
extern long (*kernel)(long, ...);

_Noreturn void give_up(const char *cause);
uint64_t draw(void);

/* scheduler.c */
struct thread *add_thread(int host);
void await_turn(void);
void pass_turn(void);
void yield(void);
/* Each of these may also return early, as after a signal. */
void wait_on(const void *address, int64_t deadline);
void wait_to_read(int descriptor, int64_t deadline);
int wake(const void *address, int most);
void watch_descriptors_with(int epoll);

/* threads.c */
long futex(uint32_t *word, int operation, uint32_t value, const struct timespec *limit);

/* clock.c */
int64_t nanoseconds(const struct timespec *time);
#pragma GCC visibility pop
