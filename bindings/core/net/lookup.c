#include "core/net/lookup.h"

#include <errno.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include "core/io/fd_table.h"
#include "core/loop/thread.h"

// The answer is small enough for one send, whether or not anyone reads it.
enum { MOST_THREADS = 32, ANSWER_SIZE = 4096 };

typedef struct {
  Link link;
  Address address;
  int fd;
} Lookup;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Link queue = {&queue, &queue};
static int thread_count;

static void describe_failure(int failure, char *answer) {
  char code[48] = "ENOTFOUND";
  char reason[128] = "no such host";
  // glibc takes a file or socket that it could not open for a name that is not there.
  if (errno == EMFILE || errno == ENFILE) failure = EAI_SYSTEM;
  if (failure == EAI_AGAIN || failure == EAI_SYSTEM || failure == EAI_MEMORY) {
    int error = failure == EAI_AGAIN ? UV_EAI_AGAIN : failure == EAI_MEMORY ? UV_ENOMEM : -errno;
    uv_err_name_r(error, code, sizeof code);
    uv_strerror_r(error, reason, sizeof reason);
  }
  (void)snprintf(answer, ANSWER_SIZE, "!%s %s", code, reason);
}

static void find(const Address *address, char *answer) {
  char port[16];
  (void)snprintf(port, sizeof port, "%d", address->port);
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
  struct addrinfo *found = NULL;
  errno = 0;
  int failure = getaddrinfo(address->host, port, &hints, &found);
  if (failure) {
    describe_failure(failure, answer);
    return;
  }
  char *end = answer;
  for (struct addrinfo *at = found; at && end + ADDRESS_TEXT_SIZE < answer + ANSWER_SIZE;
       at = at->ai_next) {
    SocketAddress socket = {.size = at->ai_addrlen};
    memcpy(&socket.any, at->ai_addr, at->ai_addrlen);
    address_format(&socket, end);
    end = stpcpy(end + strlen(end), "\n");
  }
  freeaddrinfo(found);
}

static Lookup *take_or_retire(void) {
  pthread_mutex_lock(&lock);
  Lookup *lookup = list_is_empty(&queue) ? NULL : CONTAINER(queue.next, Lookup, link);
  if (lookup)
    list_remove(&lookup->link);
  else
    thread_count--;
  pthread_mutex_unlock(&lock);
  return lookup;
}

static void *work(void *unused) {
  for (Lookup *lookup; (lookup = take_or_retire());) {
    char answer[ANSWER_SIZE] = "";
    bool is_cancelled = fd_ready_now(lookup->fd, FD_READ);
    if (!is_cancelled) find(&lookup->address, answer);
    (void)send(lookup->fd, answer, strlen(answer), MSG_NOSIGNAL);
    close(lookup->fd);
    free(lookup);
  }
  return unused;
}

static int submit(Lookup *lookup) {
  pthread_mutex_lock(&lock);
  int error = thread_count < MOST_THREADS ? thread_start(work, NULL) : EAGAIN;
  thread_count += !error;
  if (thread_count) error = 0;
  if (!error) list_append(&queue, &lookup->link);
  pthread_mutex_unlock(&lock);
  return error;
}

int lookup_start(const Address *address) {
  int fds[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fds) < 0) return -errno;
  Lookup *lookup = malloc(sizeof *lookup);
  if (lookup) *lookup = (Lookup){.address = *address, .fd = fds[1]};
  int error = lookup ? submit(lookup) : ENOMEM;
  if (!error) return fds[0];
  free(lookup);
  close(fds[0]);
  close(fds[1]);
  return -error;
}
