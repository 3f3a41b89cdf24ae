// Socket addresses as text: "host:port", "[IPv6]:port" or "unix:PATH".
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { ADDRESS_HOST_SIZE = 256, ADDRESS_TEXT_SIZE = 128 };

typedef struct {
  union {
    struct sockaddr any;
    struct sockaddr_in ip4;
    struct sockaddr_in6 ip6;
    struct sockaddr_un local;
  };
  socklen_t size;
} SocketAddress;

typedef struct {
  SocketAddress socket; // its size is 0 if `host` is a name, which must be looked up
  char host[ADDRESS_HOST_SIZE];
  int port;
} Address;

// Returns NULL, or what is wrong with the text.
const char *address_parse(const char *text, size_t length, Address *address);

// An IPv4 address that an IPv6 socket has mapped is written as IPv4.
void address_format(const SocketAddress *address, char text[ADDRESS_TEXT_SIZE]);
