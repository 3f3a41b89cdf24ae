// A line goes out at once when that cannot block. Otherwise it joins a backlog, which a thread
// writes: standard error is shared with other processes, so it can't be made non-blocking.
#include "core/log/log_sink.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/io/buffer.h"
#include "core/loop/clock.h"
#include "core/loop/thread.h"

enum { LARGEST_BACKLOG = 32 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static Buffer backlog;
static bool writer_is_running;
static size_t dropped;

static bool is_writable(int timeout_ms) {
  struct pollfd query = {.fd = STDERR_FILENO, .events = POLLOUT};
  return poll(&query, 1, timeout_ms) > 0;
}

// Whole lines where they fit, so that those of processes sharing a pipe don't mix.
static size_t take_chunk(char chunk[PIPE_BUF]) {
  size_t length = buffer_length(&backlog) < PIPE_BUF ? buffer_length(&backlog) : PIPE_BUF;
  const char *last_break = memrchr(buffer_front(&backlog), '\n', length);
  if (last_break) length = (size_t)(last_break - buffer_front(&backlog)) + 1;
  memcpy(chunk, buffer_front(&backlog), length);
  return length;
}

static void *write_backlog(void *unused) {
  pthread_mutex_lock(&lock);
  while (buffer_length(&backlog) > 0) {
    char chunk[PIPE_BUF];
    size_t length = take_chunk(chunk);
    pthread_mutex_unlock(&lock);
    ssize_t written = write(STDERR_FILENO, chunk, length);
    if (written < 0 && errno == EAGAIN && is_writable(-1)) written = 0;
    pthread_mutex_lock(&lock);
    buffer_consume(&backlog, written < 0 ? length : (size_t)written);
    pthread_cond_broadcast(&progress);
  }
  buffer_free(&backlog);
  writer_is_running = false;
  pthread_mutex_unlock(&lock);
  return unused;
}

static void start_writer(void) {
  static bool flushes_at_exit;
  if (!flushes_at_exit) flushes_at_exit = atexit(log_sink_flush) == 0;
  writer_is_running = thread_start(write_backlog, NULL) == 0;
}

// Returns how much is dealt with. A pipe that polls as writable has room for PIPE_BUF bytes.
static size_t write_now(const char *line, size_t length) {
  size_t done = 0;
  while (done < length && is_writable(0)) {
    size_t left = length - done;
    ssize_t written = write(STDERR_FILENO, line + done, left < PIPE_BUF ? left : PIPE_BUF);
    if (written < 0) return errno == EAGAIN ? done : length;
    done += (size_t)written;
  }
  return done;
}

size_t log_sink_write(const char *line, size_t length) {
  pthread_mutex_lock(&lock);
  size_t done = buffer_length(&backlog) == 0 ? write_now(line, length) : 0;
  // Once dropping, go on until there is real room, or every other line would be a report.
  size_t limit = dropped ? LARGEST_BACKLOG / 2 : LARGEST_BACKLOG;
  size_t unreported = 0;
  if (buffer_length(&backlog) < limit && buffer_append(&backlog, line + done, length - done)) {
    unreported = dropped;
    dropped = 0;
  } else {
    dropped++;
  }
  if (buffer_length(&backlog) > 0 && !writer_is_running) start_writer();
  pthread_mutex_unlock(&lock);
  return unreported;
}

void log_sink_flush(void) {
  pthread_mutex_lock(&lock);
  while (writer_is_running) {
    struct timespec patience = nanos_to_timespec(clock_read(CLOCK_REALTIME) + 2 * SECOND);
    if (pthread_cond_timedwait(&progress, &lock, &patience) == ETIMEDOUT) break;
  }
  pthread_mutex_unlock(&lock);
}
