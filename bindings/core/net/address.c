#include "core/net/address.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const char UNIX_PREFIX[] = "unix:";
enum { UNIX_PREFIX_LENGTH = sizeof UNIX_PREFIX - 1, LARGEST_PORT = 65535 };

static bool is_blank(char c) {
  return c == ' ' || (c >= '\t' && c <= '\r');
}

static const char *parse_path(const char *path, size_t length, SocketAddress *socket) {
  if (length == 0) return "the path is empty";
  if (length >= sizeof socket->local.sun_path) return "the path is too long for a socket";
  socket->local.sun_family = AF_UNIX;
  memcpy(socket->local.sun_path, path, length);
  socket->size = sizeof socket->local;
  return NULL;
}

static bool parse_port(const char *at, const char *end, int *port) {
  if (at == end) return false;
  for (*port = 0; at < end && *at >= '0' && *at <= '9' && *port <= LARGEST_PORT; at++)
    *port = *port * 10 + (*at - '0');
  return at == end && *port <= LARGEST_PORT;
}

static const char *parse_ip6(Address *address) {
  struct sockaddr_in6 *ip6 = &address->socket.ip6;
  char *zone = strchr(address->host, '%');
  if (zone) *zone++ = '\0';
  if (inet_pton(AF_INET6, address->host, &ip6->sin6_addr) != 1)
    return "what is in brackets is not an IPv6 address";
  if (zone) ip6->sin6_scope_id = if_nametoindex(zone);
  if (zone && !ip6->sin6_scope_id) return "there is no such network interface";
  ip6->sin6_family = AF_INET6;
  ip6->sin6_port = htons((uint16_t)address->port);
  address->socket.size = sizeof *ip6;
  return NULL;
}

static const char *parse_ip4_or_name(Address *address) {
  static const char NAME_CHARACTERS[] =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  const char *host = address->host;
  struct sockaddr_in *ip4 = &address->socket.ip4;
  if (inet_pton(AF_INET, host, &ip4->sin_addr) == 1) {
    ip4->sin_family = AF_INET;
    ip4->sin_port = htons((uint16_t)address->port);
    address->socket.size = sizeof *ip4;
    return NULL;
  }
  if (!*host || strcmp(host, "*") == 0)
    return "name a host: 127.0.0.1 is this machine alone, and 0.0.0.0 or [::] every interface";
  if (strchr(host, ':')) return "an IPv6 address goes in brackets, as in '[::1]:80'";
  // The resolver would read "10.1" as 10.0.0.1, and "010.0.0.1" as 8.0.0.1.
  if (!host[strspn(host, "0123456789.")]) return "the host is not a valid IPv4 address";
  return host[strspn(host, NAME_CHARACTERS)] ? "the host is not a valid name" : NULL;
}

const char *address_parse(const char *text, size_t length, Address *address) {
  memset(address, 0, sizeof *address);
  if (memchr(text, '\0', length)) return "it contains a zero byte";
  for (; length && is_blank(*text); length--)
    text++;
  while (length && is_blank(text[length - 1]))
    length--;
  if (length >= UNIX_PREFIX_LENGTH && strncasecmp(text, UNIX_PREFIX, UNIX_PREFIX_LENGTH) == 0)
    return parse_path(text + UNIX_PREFIX_LENGTH, length - UNIX_PREFIX_LENGTH, &address->socket);

  const char *colon = memrchr(text, ':', length);
  if (!colon || text[length - 1] == ']' || memchr(text, '/', length))
    return "expected 'host:port' or 'unix:PATH'";
  if (!parse_port(colon + 1, text + length, &address->port))
    return "the port must be a number from 0 to 65535";
  bool has_brackets = *text == '[' && colon[-1] == ']';
  size_t host_length = (size_t)(colon - text) - (has_brackets ? 2 : 0);
  if (host_length >= sizeof address->host) return "the host is too long";
  memcpy(address->host, text + has_brackets, host_length);
  return has_brackets ? parse_ip6(address) : parse_ip4_or_name(address);
}

static void format_ip4(const void *bytes, in_port_t port, char *text) {
  char host[INET_ADDRSTRLEN];
  inet_ntop(AF_INET, bytes, host, sizeof host);
  (void)snprintf(text, ADDRESS_TEXT_SIZE, "%s:%d", host, ntohs(port));
}

static void format_ip6(const struct sockaddr_in6 *ip6, char *text) {
  char host[INET6_ADDRSTRLEN];
  char zone[IF_NAMESIZE + 1] = "";
  inet_ntop(AF_INET6, &ip6->sin6_addr, host, sizeof host);
  if (ip6->sin6_scope_id && if_indextoname(ip6->sin6_scope_id, zone + 1)) zone[0] = '%';
  (void)snprintf(text, ADDRESS_TEXT_SIZE, "[%s%s]:%d", host, zone, ntohs(ip6->sin6_port));
}

void address_format(const SocketAddress *address, char text[ADDRESS_TEXT_SIZE]) {
  enum { MAPPED_AT = 12 };
  const struct sockaddr_in6 *ip6 = &address->ip6;
  if (address->any.sa_family == AF_INET) {
    format_ip4(&address->ip4.sin_addr, address->ip4.sin_port, text);
  } else if (address->any.sa_family != AF_INET6) {
    size_t start = offsetof(struct sockaddr_un, sun_path);
    size_t size = address->size < sizeof address->local ? address->size : sizeof address->local;
    int length = size > start ? (int)(size - start) : 0;
    (void)snprintf(text, ADDRESS_TEXT_SIZE, "%s%.*s", UNIX_PREFIX, length, address->local.sun_path);
  } else if (IN6_IS_ADDR_V4MAPPED(&ip6->sin6_addr)) {
    format_ip4(ip6->sin6_addr.s6_addr + MAPPED_AT, ip6->sin6_port, text);
  } else {
    format_ip6(ip6, text);
  }
}
