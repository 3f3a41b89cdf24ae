// web_client PORT SERVER_PID echo|room|idle CONNECTIONS ROUNDS: clients on loopback.
//   echo  each WebSocket sends a message whenever its last has come back, ROUNDS times
//   room  one sends a message, which all must get, ROUNDS times
//   idle  each connection makes one request, and stays
// It checks each byte, and prints the server's CPU time, or the growth of its memory.
#include "common.h"
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_FDS = 12000, MESSAGE_SIZE = 100, WARM_UP_CONNECTIONS = 500 };
static char masked[6 + MESSAGE_SIZE] = {(char)0x81, (char)(0x80 | MESSAGE_SIZE), 1, 2, 3, 4};
static char plain[2 + MESSAGE_SIZE] = {(char)0x81, MESSAGE_SIZE};

static int connect_and_ask(long port, const char *path, bool upgrades) {
  int fd = connect_on_loopback(port);
  char text[1024];
  dprintf(fd, "GET %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n", path,
          upgrades ? "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
                     "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
                   : "");
  size_t size = must(read(fd, text, sizeof text), "read");
  if (size < 12 || memcmp(text, upgrades ? "HTTP/1.1 101" : "HTTP/1.1 200", 12) != 0)
    errx(1, "the server refused");
  return fd;
}

static void send_message(int fd) {
  if (write(fd, masked, sizeof masked) != sizeof masked) err(1, "write");
}

static void receive_message(int fd) {
  char data[sizeof plain];
  if (recv(fd, data, sizeof data, MSG_WAITALL) != sizeof data ||
      memcmp(data, plain, sizeof data) != 0)
    errx(1, "the server sent a wrong message");
}

static void exchange(const int *fds, long connections, long rounds, bool is_room) {
  for (long i = 0; i < (is_room ? 1 : connections); i++)
    send_message(fds[i]);
  while (rounds-- > 0) {
    for (long i = 0; i < connections; i++) {
      receive_message(fds[i]);
      if (rounds > 0 && (!is_room || i == connections - 1)) send_message(fds[i]);
    }
  }
}

static long resident_bytes(long pid) {
  char text[128];
  (void)snprintf(text, sizeof text, "/proc/%ld/statm", pid);
  FILE *file = fopen(text, "r");
  if (!file || !fgets(text, sizeof text, file)) err(1, "statm");
  (void)fclose(file);
  return number(strchr(text, ' ')) * sysconf(_SC_PAGESIZE);
}

static void measure_idle(long port, long pid, long connections) {
  long before = 0;
  for (long i = -WARM_UP_CONNECTIONS; i < connections; i++) {
    if (i == 0) before = resident_bytes(pid);
    connect_and_ask(port, "/users/1?fields=name", false);
  }
  sleep(1);
  long after = resident_bytes(pid);
  printf("done=%ld growth=%ld resident=%ld\n", connections, after - before, after);
}

int main(int argc, char **argv) {
  if (argc != 6) errx(2, "usage: web_client PORT SERVER_PID echo|room|idle CONNECTIONS ROUNDS");
  long port = number(argv[1]), connections = number(argv[4]), rounds = number(argv[5]);
  bool is_room = strcmp(argv[3], "room") == 0;
  clockid_t server_cpu;
  if (connections < 1 || connections > MAX_FDS) errx(2, "out of range");
  if (clock_getcpuclockid(number(argv[2]), &server_cpu) != 0) errx(1, "no such server");
  if (strcmp(argv[3], "idle") == 0) {
    measure_idle(port, number(argv[2]), connections);
    return 0;
  }
  for (int i = 0; i < MESSAGE_SIZE; i++) {
    plain[2 + i] = (char)('a' + i % 26);
    masked[6 + i] = (char)(plain[2 + i] ^ masked[2 + i % 4]);
  }
  static int fds[MAX_FDS];
  for (long i = 0; i < connections; i++)
    fds[i] = connect_and_ask(port, is_room ? "/room" : "/echo", true);
  exchange(fds, connections, rounds / 4 + 1, is_room);
  double start = seconds_on(server_cpu);
  exchange(fds, connections, rounds, is_room);
  printf("done=%ld server_cpu=%.9f\n", rounds * connections, seconds_on(server_cpu) - start);
  return 0;
}
