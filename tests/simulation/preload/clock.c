/* The clocks. All hosts share the monotonic one, and each has a wall clock of its own. */
#include "world.h"

/* The wall clock at the start: 2030-01-01. */
#define EPOCH (INT64_C(1893456000) * SECOND)
/* Of the clocks, in one turn. */
#define MAX_READINGS 200000

int64_t nanoseconds(const struct timespec *time) {
  return time->tv_sec >= NEVER / SECOND ? NEVER : time->tv_sec * SECOND + time->tv_nsec;
}

/* A loop that never waits would keep the turn for ever. Nearly every such loop reads a clock. */
static void notice_spinning(void) {
  static uint64_t turn, readings;
  readings = turn == world->turns ? readings + 1 : 0;
  turn = world->turns;
  if (readings == MAX_READINGS) give_up("no thread spins without waiting");
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  notice_spinning();
  int64_t now = world->now;
  if (clock == CLOCK_REALTIME) now += EPOCH - UPTIME + host->wall_clock_offset;
  /* Work takes no time here. */
  if (clock == CLOCK_THREAD_CPUTIME_ID || clock == CLOCK_PROCESS_CPUTIME_ID) now = 0;
  *time = (struct timespec){.tv_sec = now / SECOND, .tv_nsec = now % SECOND};
  return 0;
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *rest) {
  (void)rest;
  if (clock != CLOCK_MONOTONIC) give_up("a thread sleeps by the wall clock");
  int64_t deadline = nanoseconds(time) + (flags & TIMER_ABSTIME ? 0 : world->now);
  while (world->now < deadline) wait_on(NULL, deadline);
  return 0;
}

int nanosleep(const struct timespec *time, struct timespec *rest) {
  return clock_nanosleep(CLOCK_MONOTONIC, 0, time, rest);
}
