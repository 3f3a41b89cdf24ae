// server echo|http|users [PORT]: a bare epoll server on loopback, which prints its port. It echoes
// each line, answers each HTTP request with the same short page, or answers /users/ID?fields=NAME
// as bench/servers do, with no check of the request.
#include "common.h"
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_FDS = 12000, INPUT_SIZE = 4096, USERS_INPUT_SIZE = 16384 };
static const char PAGE[] = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n"
                           "Content-Length: 13\r\n\r\nhello, world\n";

static struct connection {
  size_t held;
  char input[INPUT_SIZE];
} connections[MAX_FDS];

// Returns false when the connection is over. The clients never send more than fits a socket's
// buffer before they read, so one write is always enough.
static bool serve(int fd, bool http) {
  static char output[INPUT_SIZE * sizeof PAGE];
  struct connection *connection = &connections[fd];
  char *line = connection->input, *reply = output, *newline;
  ssize_t size = read(fd, line + connection->held, INPUT_SIZE - connection->held);
  if (size <= 0) return false;

  char *end = line + connection->held + size;
  for (; (newline = memchr(line, '\n', end - line)); line = newline + 1) {
    if (!http)
      reply = mempcpy(reply, line, newline + 1 - line);
    else if (*line == '\r')
      reply = mempcpy(reply, PAGE, sizeof PAGE - 1);
  }
  connection->held = end - line;
  memmove(connection->input, line, connection->held);
  return reply == output || send(fd, output, reply - output, MSG_NOSIGNAL) == reply - output;
}

static char *write_user(char *reply, const char *request) {
  static const char HEAD[] = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
                             "Date: Thu, 01 Jan 1970 00:00:00 GMT\r\nContent-Length: 00\r\n\r\n";
  const char *id = request + strlen("GET /users/");
  const char *fields = id + strcspn(id, "?") + strlen("?fields=");
  char *body = mempcpy(reply, HEAD, sizeof HEAD - 1);
  char *end = stpcpy(body, "{\"active\":true,\"fields\":\"");
  end = stpcpy(mempcpy(end, fields, strcspn(fields, "& ")), "\",\"id\":\"");
  end = stpcpy(mempcpy(end, id, strcspn(id, "?")), "\"}");
  body[-6] = (char)('0' + (end - body) / 10);
  body[-5] = (char)('0' + (end - body) % 10);
  return end;
}

// On loopback each batch of requests arrives whole.
static bool serve_users(int fd) {
  static char input[USERS_INPUT_SIZE + 1], output[USERS_INPUT_SIZE * 4];
  ssize_t size = read(fd, input, USERS_INPUT_SIZE);
  if (size <= 0) return false;
  input[size] = '\0';
  char *reply = output;
  for (char *request = input, *end; (end = strstr(request, "\r\n\r\n")); request = end + 4)
    reply = write_user(reply, request);
  return send(fd, output, reply - output, MSG_NOSIGNAL) == reply - output;
}

static int listen_on_loopback(long port) {
  struct sockaddr_in address = {
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t size = sizeof address;
  int on = 1, fd = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
  must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  must(bind(fd, (struct sockaddr *)&address, size), "bind");
  must(listen(fd, SOMAXCONN), "listen");
  must(getsockname(fd, (struct sockaddr *)&address, &size), "getsockname");
  printf("port=%d\n", ntohs(address.sin_port));
  fflush(stdout);
  return fd;
}

int main(int argc, char **argv) {
  if (argc < 2) errx(2, "usage: server echo|http|users [PORT]");
  bool http = strcmp(argv[1], "http") == 0, users = strcmp(argv[1], "users") == 0;
  int epoll = must(epoll_create1(0), "epoll_create1");
  int listener = listen_on_loopback(argc > 2 ? number(argv[2]) : 0);
  watch_input(epoll, listener);
  for (;;) {
    struct epoll_event events[1024];
    int ready = must(epoll_wait(epoll, events, 1024, -1), "epoll_wait");
    for (int i = 0; i < ready; i++) {
      int fd = events[i].data.fd;
      if (fd == listener) {
        fd = must(accept4(listener, NULL, NULL, SOCK_NONBLOCK), "accept4");
        if (fd >= MAX_FDS) errx(1, "too many connections");
        connections[fd].held = 0;
        watch_input(epoll, fd);
      } else if (!(users ? serve_users(fd) : serve(fd, http))) {
        close(fd);
      }
    }
  }
}
