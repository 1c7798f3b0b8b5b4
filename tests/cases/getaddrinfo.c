/* Prints the addresses that the C library finds for a name, or why it finds none. */
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>

int main(int argc, char **argv) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    if (argc != 2) return 2;
    int error = getaddrinfo(argv[1], NULL, &hints, &found);
    if (error) {
        puts(error == EAI_NONAME ? "EAI_NONAME" : gai_strerror(error));
        return 0;
    }
    for (; found; found = found->ai_next) {
        char text[64];
        if (getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST)) return 1;
        puts(text);
    }
    return 0;
}
