// Readiness of file descriptors, for any number of listeners on each.
//
// An fd can be registered with the kernel only once, and must not be closed while it is. So each fd
// has one Poller. An fd that we own is closed only through its Poller; any other is polled through
// a private duplicate, which lasts as long as its listeners do.
#pragma once

#include <sys/types.h>
#include <uv.h>

#include "core/io/layer.h"
#include "core/loop/list.h"

// Before 1.44.2, libuv does not tell a loop around it that it has new fds to register.
#if defined(__linux__) && UV_VERSION_HEX >= 0x012c02
#define FD_POLL_EPOLL
#endif

enum { FD_READ = UV_READABLE, FD_WRITE = UV_WRITABLE, FD_CLOSED = 0x100 };

typedef struct FdTable FdTable;
typedef struct FdListener FdListener;

// Gets the events that are ready, or FD_CLOSED after the listener was detached by fd_close.
typedef void (*FdNotify)(FdTable *table, FdListener *listener, int events);

typedef struct {
#ifndef FD_POLL_EPOLL
  uv_poll_t poll;
  bool has_poll;
#endif
  FdTable *table;
  Link in_table;
  Link listeners;
  int fd;        // the number by which it is looked up
  int polled_fd; // the same if we own it, else the duplicate
  int armed;     // the events that are polled for: maybe more than anyone still wants
  bool owned, always_ready;
  bool drained;        // a read emptied it, and it has not been readable since
  bool is_stirred;     // waited on or written to since the virtual clock last looked
  const Buffer *input; // what its owner has read ahead, which also counts as readable
  Layer *layer;        // NULL for none; it is freed with the fd
  dev_t device;        // these tell a foreign fd from a later one with its number
  ino_t inode;
  int access;
} Poller;

struct FdListener {
  Link sibling, queued;
  Poller *poller; // NULL when detached
  FdNotify notify;
  int wanted, ready;
};

struct FdTable {
  uv_loop_t *uv;
  int epoll; // -1 where libuv polls
  struct epoll_event *events;
  size_t event_capacity;
  Link pollers; // also those whose number a later fd has taken
  Poller **by_fd;
  size_t capacity;
  size_t armed_count;
  Link ready;      // listeners to notify in this turn
  Link ready_soon; // and those that will be ready in the next, with no poll
};

void fd_table_init(FdTable *table, uv_loop_t *uv);
void fd_table_close(FdTable *table);

// Call it once, after fd_table_init. Returns 0 or an errno.
int fd_table_open(FdTable *table);

// Adds to `ready`, and gives libuv its turn. If it may block, it waits for an event of either, and
// may return with none.
void fd_table_poll(FdTable *table, bool may_block);

// Takes ownership of an fd and makes it non-blocking, unless it `may_block`: then its flags stay as
// they are. Returns 0, or an errno after closing the fd.
int fd_own(FdTable *table, int fd, bool may_block, Poller **poller);

// The same for a non-blocking socket, which costs no system call until it is waited on.
int fd_own_socket(FdTable *table, int fd, Poller **poller);

// The Poller for any fd. Attach a listener to it at once. Returns 0 or an errno.
int fd_find(FdTable *table, int fd, Poller **poller);

static inline Poller *fd_owned(const FdTable *table, int fd) {
  Poller *poller = (size_t)fd < table->capacity ? table->by_fd[fd] : NULL;
  return poller && poller->owned ? poller : NULL;
}

// Closes an owned fd, and tells its listeners.
void fd_close(Poller *poller);

// A listener starts out wanting nothing.
void fd_attach(FdListener *listener, Poller *poller, FdNotify notify);
void fd_detach(FdListener *listener);

// Level-triggered, except that an always-ready fd notifies once for each call.
void fd_want(FdListener *listener, int events);

// Notifies the listener once, in the next turn and with no poll, of events that are likely.
void fd_try_first(FdListener *listener, int events);

static inline bool fd_has_read_ahead(const Poller *poller) {
  return (poller->input && buffer_length(poller->input)) ||
         (poller->layer && poller->layer->has_pending);
}

// As fd_want, for a listener to which the owner's read-ahead counts as readable.
void fd_want_or_buffered(FdListener *listener, int events);

// Which of `events` are ready right now, or -1 with errno set.
int fd_ready_now(int fd, int events);

// Notifies one listener of `table->ready`, which must not be empty.
void fd_table_notify_next(FdTable *table);
