// lookups ADDRESS FILE COUNT: asks for the A records of the names in FILE, one at a time and each on
// a new socket, as a stub resolver does. It prints the median and the 99th percentile of the time for
// a lookup, and its own CPU time for one, in microseconds.
//
// It is a program of its own, because system calls cost more in a process that has several threads.
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MAX_NAMES = 100000, ADDRESSES = 3, PATIENCE_MILLIS = 1000 };
static unsigned char queries[MAX_NAMES][128], reply[1500];
static int lengths[MAX_NAMES];

static double micros(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int ascending(const void *one, const void *other) {
  double a = *(const double *)one, b = *(const double *)other;
  return (a > b) - (a < b);
}

static int encode(char *name, unsigned char *query) {
  int at = 12;
  query[2] = query[5] = 1;
  for (char *label = strtok(name, "."); label; label = strtok(NULL, ".")) {
    query[at] = strlen(label);
    memcpy(query + at + 1, label, query[at]);
    at += 1 + query[at];
  }
  query[at + 2] = query[at + 4] = 1;
  return at + 5;
}

static int look_up(const struct sockaddr_in *server, const unsigned char *query, int length) {
  struct pollfd own = {socket(AF_INET, SOCK_DGRAM, 0), POLLIN, 0};
  int has_reply = !connect(own.fd, (const void *)server, sizeof *server) && send(own.fd, query, length, 0) > 0 &&
                  poll(&own, 1, PATIENCE_MILLIS) == 1 && recv(own.fd, reply, sizeof reply, 0) > 12;
  close(own.fd);
  return has_reply && !memcmp(reply, query, 2) && !(reply[3] & 15) && reply[7] == ADDRESSES;
}

int main(int argc, char **argv) {
  FILE *file = argc == 4 ? fopen(argv[2], "r") : NULL;
  if (!file) return 2;
  char name[100];
  int names = 0, count = atoi(argv[3]);
  for (; names < MAX_NAMES && fscanf(file, "%99s", name) == 1; names++) lengths[names] = encode(name, queries[names]);

  struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(53), .sin_addr = {inet_addr(argv[1])}};
  double *times = calloc(count, sizeof *times), cpu = micros(CLOCK_PROCESS_CPUTIME_ID);
  for (int i = 0; i < count; i++) {
    unsigned char *query = queries[i % names];
    query[0] = i >> 8, query[1] = i;
    double began = micros(CLOCK_MONOTONIC);
    if (!look_up(&server, query, lengths[i % names])) return 1;
    times[i] = micros(CLOCK_MONOTONIC) - began;
  }
  cpu = micros(CLOCK_PROCESS_CPUTIME_ID) - cpu;
  qsort(times, count, sizeof *times, ascending);
  printf("%f %f %f\n", times[count / 2], times[count * 99 / 100], cpu / count);
}
