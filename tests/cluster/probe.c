// Usage: probe SERVER SERVICE OUTSIDE, which are the server's address and the two right answers, all of one family.
// Asks for a Service and for a new outside name, each ten times a second. As with libc, every query has a socket of
// its own and 5 s for its reply. Nothing is sent twice.
// Prints a line for each query: when it was sent, the outcome, the milliseconds that it took, its port and the name.
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static struct addrinfo *server;
static unsigned char answers[2][sizeof(struct in6_addr)];

static long now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// Writes a query for the name's address, and returns its size.
static int encode(unsigned char *query, const char *name) {
  int size = 12;
  memcpy(query, "\0\1\1\0\0\1\0\0\0\0\0\0", size);
  while (*name) {
    int length = strcspn(name, ".");
    query[size++] = length;
    memcpy(query + size, name, length);
    size += length;
    name += length + 1;
  }
  memcpy(query + size, "\0\0\1\0\1", 5);
  if (server->ai_family == AF_INET6) query[size + 2] = 28;
  return size + 5;
}

static const char *exchange(int fd, const char *name, const unsigned char *address) {
  unsigned char query[128], reply[512];
  struct timeval patience = {.tv_sec = 5};
  setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  if (connect(fd, server->ai_addr, server->ai_addrlen) || send(fd, query, encode(query, name), 0) < 0) return "unsent";
  int size = recv(fd, reply, sizeof reply, 0);
  if (size < 0) return errno == EAGAIN ? "silent" : "unreachable";
  if (size < 12 || (reply[3] & 15) != 0) return "failed";
  return memmem(reply, size, address, server->ai_family == AF_INET6 ? 16 : 4) ? "ok" : "wrong";
}

static void *ask(void *number) {
  char name[64] = "kubernetes.default.svc.cluster.local.";
  long sent = now_ms(), is_outside = (long)number % 2;
  if (is_outside) snprintf(name, sizeof name, "at%ld.example.com.", sent);
  int fd = socket(server->ai_family, SOCK_DGRAM, 0);
  const char *outcome = exchange(fd, name, answers[is_outside]);
  // Both families have their port in the same place.
  struct sockaddr_in6 own = {0};
  getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own});
  close(fd);
  printf("%ld %s %ld %d %s\n", sent, outcome, now_ms() - sent, ntohs(own.sin6_port), name);
  return NULL;
}

int main(int count, char **words) {
  if (count != 4 || getaddrinfo(words[1], "53", &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &server)) return 2;
  for (int i = 0; i < 2; i++)
    if (inet_pton(server->ai_family, words[2 + i], answers[i]) != 1) return 2;
  setlinebuf(stdout);
  for (long number = 0;; number++) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, ask, (void *)number)) return 1;
    pthread_detach(thread);
    usleep(50000);
  }
}
