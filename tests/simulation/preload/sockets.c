/* IPv4 sockets, made of local ones with abstract names. No packet reaches a real network.

   The test talks to the servers directly. A connection that a server opens goes to the switch in
   network.rs instead, and begins with the address that it was meant for. */
#include "world.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/un.h>

#define SWITCH_PORT 1
#define FIRST_FREE_PORT 20000

struct __attribute__((packed)) name {
  sa_family_t family;
  /* A zero here makes the name abstract. */
  char zero;
  int world;
  struct in_addr address;
  in_port_t port;
};

static struct name name_of(struct in_addr address, in_port_t port) {
  return (struct name){.family = AF_UNIX, .world = world->id, .address = address, .port = port};
}

static struct name name_for(const struct sockaddr *address) {
  if (address->sa_family != AF_INET) give_up("an address is not IPv4");
  const struct sockaddr_in *given = (const void *)address;
  return name_of(given->sin_addr, given->sin_port);
}

/* Gives the caller the address that `name` stands for, if it has asked for one. */
static void report(const struct name *name, struct sockaddr *address, socklen_t *length) {
  struct sockaddr_in found = {AF_INET, name->port, name->address, {0}};
  if (!address) return;
  memcpy(address, &found, *length < sizeof found ? *length : sizeof found);
  *length = sizeof found;
}

int socket(int domain, int type, int protocol) {
  (void)protocol;
  if (domain == AF_INET) return kernel(SYS_socket, AF_UNIX, type, 0);
  errno = EAFNOSUPPORT;
  return -1;
}

int setsockopt(int socket, int level, int option, const void *value, socklen_t length) {
  if (level != SOL_SOCKET || option == SO_REUSEPORT) return 0;
  return kernel(SYS_setsockopt, socket, level, option, value, length);
}

static int bind_name(int socket, struct name name) {
  if (name.address.s_addr == INADDR_ANY) name.address = host->address;
  if (name.port != 0) return kernel(SYS_bind, socket, &name, sizeof name);
  for (;;) {
    name.port = htons(FIRST_FREE_PORT + host->last_port++ % (UINT16_MAX - FIRST_FREE_PORT));
    int result = kernel(SYS_bind, socket, &name, sizeof name);
    if (result == 0 || errno != EADDRINUSE) return result;
  }
}

int bind(int socket, __CONST_SOCKADDR_ARG address, socklen_t length) {
  (void)length;
  return bind_name(socket, name_for(address.__sockaddr__));
}

int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t length) {
  (void)length;
  struct name target = name_for(address.__sockaddr__);
  /* It fails if the socket is bound already. */
  bind_name(socket, name_of(host->address, 0));
  if (self->host == TEST_HOST) return kernel(SYS_connect, socket, &target, sizeof target);
  struct name relay = name_of(world->hosts[TEST_HOST].address, htons(SWITCH_PORT));
  if (kernel(SYS_connect, socket, &relay, sizeof relay) < 0) return -1;
  kernel(SYS_write, socket, &target.address, sizeof target.address + sizeof target.port);
  return 0;
}

/* Makes a call whose second and third arguments take an address. */
static int ask(long call, int socket, struct sockaddr *address, socklen_t *length, int flags) {
  struct name name = {0};
  socklen_t size = sizeof name;
  int result = kernel(call, socket, &name, &size, flags);
  if (result >= 0) report(&name, address, length);
  return result;
}

int accept4(int socket, __SOCKADDR_ARG address, socklen_t *length, int flags) {
  return ask(SYS_accept4, socket, address.__sockaddr__, length, flags);
}

int getsockname(int socket, __SOCKADDR_ARG address, socklen_t *length) {
  return ask(SYS_getsockname, socket, address.__sockaddr__, length, 0);
}

int getpeername(int socket, __SOCKADDR_ARG address, socklen_t *length) {
  return ask(SYS_getpeername, socket, address.__sockaddr__, length, 0);
}

/* Only a UDP worker calls this. It is the one call on a socket that blocks. */
int recvmmsg(int socket, struct mmsghdr *messages, unsigned count, int flags, struct timespec *limit) {
  (void)count, (void)flags, (void)limit;
  struct timeval patience = {0};
  getsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, &(socklen_t){sizeof patience});
  wait_to_read(socket, world->now + patience.tv_sec * SECOND + patience.tv_usec * 1000);

  struct name name = {0};
  struct msghdr *wanted = &messages->msg_hdr, own = *wanted;
  own.msg_name = &name;
  own.msg_namelen = sizeof name;
  long length = kernel(SYS_recvmsg, socket, &own, MSG_DONTWAIT);
  if (length < 0) return -1;
  report(&name, wanted->msg_name, &wanted->msg_namelen);
  wanted->msg_controllen = 0;
  messages->msg_len = length;
  return 1;
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
  if (!message->msg_name) return kernel(SYS_sendmsg, socket, message, flags);
  struct name name = name_for(message->msg_name);
  struct msghdr own = {&name, sizeof name, message->msg_iov, message->msg_iovlen, NULL, 0, 0};
  return kernel(SYS_sendmsg, socket, &own, flags);
}

int sendmmsg(int socket, struct mmsghdr *messages, unsigned count, int flags) {
  (void)count;
  return sendmsg(socket, &messages->msg_hdr, flags) < 0 ? -1 : 1;
}
