#include "native/io/watch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/tasks/fiber.h"
#include "native/tasks/group.h"
#include "native/tasks/wait.h"

typedef struct {
  Handle handle;
  FdListener listener;
  int fd, events;
} Watcher;

typedef struct {
  FdListener listener;
  Fiber *fiber;
} FdWait;

static const char *const MODES[] = {"r", "w", "rw", NULL};

static int check_events(lua_State *L, int index) {
  const char *mode = lua_type(L, index) == LUA_TSTRING ? lua_tostring(L, index) : "";
  for (int i = 0; MODES[i]; i++)
    if (strcmp(mode, MODES[i]) == 0) return i + 1; // FD_READ, FD_WRITE or both
  return luaL_argerror(L, index, "mode must be 'r', 'w' or 'rw'");
}

static int raise_bad_fd(lua_State *L, int fd, int error) {
  if (error == EBADF) return luaL_argerror(L, 1, lua_pushfstring(L, "fd %d is closed", fd));
  return luaL_error(L, "cannot watch fd %d: %s", fd, uv_strerror(-error));
}

static void on_watcher_ready(FdTable *table, FdListener *listener, int events) {
  Loop *loop = loop_of_fds(table);
  Handle *handle = &CONTAINER(listener, Watcher, listener)->handle;
  if (events == FD_CLOSED) {
    handle_stop(loop, handle);
    return;
  }
  fd_want(listener, 0);
  handle->flags |= HANDLE_BUSY;
  Fiber *fiber = fiber_take_for(loop, handle, group_owner_of(loop, handle));
  lua_pushboolean(fiber->thread, events & FD_READ);
  lua_pushboolean(fiber->thread, events & FD_WRITE);
  fiber_start(loop, fiber);
}

static void listen_again(Loop *loop, Handle *handle) {
  (void)loop;
  Watcher *watcher = (Watcher *)handle;
  if (watcher->listener.poller) fd_want_or_buffered(&watcher->listener, watcher->events);
}

static void cancel(Loop *loop, Handle *handle) {
  fd_detach(&((Watcher *)handle)->listener);
  handle_stop(loop, handle);
}

static int l_watch(lua_State *L) {
  check_no_more(L, 3);
  Loop *loop = loop_of(L);
  int fd = check_fd(L, loop, 1);
  int events = check_events(L, 2);
  check_callback(L, 3);
  lua_settop(L, 3);
  // The second value keeps a stream from being collected, and so closed, while it is watched.
  lua_pushvalue(L, 1);
  Watcher *watcher = (Watcher *)handle_new_callback(L, loop, KIND_WATCHER, sizeof(Watcher), 3);
  watcher->handle.value_count = 1;
  watcher->fd = fd;
  watcher->events = events;
  handle_start(L, loop, &watcher->handle, -1);
  Poller *poller = NULL;
  int error = fd_find(&loop->fds, fd, &poller);
  if (error) {
    handle_stop(loop, &watcher->handle);
    return raise_bad_fd(L, fd, error);
  }
  fd_attach(&watcher->listener, poller, on_watcher_ready);
  listen_again(loop, &watcher->handle);
  return 1;
}

static int return_whether_ready(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)loop;
  lua_pushboolean(L, fiber->count != 0);
  return 1;
}

static void on_wait_ready(FdTable *table, FdListener *listener, int events) {
  Fiber *fiber = CONTAINER(listener, FdWait, listener)->fiber;
  fiber->count = events;
  (events == FD_CLOSED ? wait_wake : wait_wake_first)(loop_of_fds(table), fiber);
}

static void release_wait(Loop *loop, Fiber *fiber) {
  (void)loop;
  FdWait *wait = fiber->subject;
  fd_detach(&wait->listener);
  free(wait);
}

static int park_on(lua_State *L, Loop *loop, Fiber *fiber, int fd, int events) {
  if (!wait_park(L, fiber, WAIT_FOR_EVENT, return_whether_ready)) return WAITING;
  FdWait *wait = malloc(sizeof *wait);
  Poller *poller = NULL;
  int error = wait ? fd_find(&loop->fds, fd, &poller) : ENOMEM;
  if (error) {
    free(wait);
    wait_end(loop, fiber);
    return raise_bad_fd(L, fd, error);
  }
  wait->fiber = fiber;
  fiber->subject = wait;
  fiber->release = release_wait;
  fiber->count = 0;
  fd_attach(&wait->listener, poller, on_wait_ready);
  fd_want_or_buffered(&wait->listener, events);
  return WAITING;
}

// The stack is the object, the events, the timeout and the fd.
static int wait_step(lua_State *L, Loop *loop, Fiber *fiber) {
  int events = (int)lua_tointeger(L, 2);
  Nanos timeout = (Nanos)lua_tointeger(L, 3);
  int fd = (int)lua_tointeger(L, 4);
  // Asking first is cheaper than setting up a duplicate, and is all that a zero timeout can do.
  Poller *owned = fd_owned(&loop->fds, fd);
  if (!owned || timeout == 0) {
    bool is_buffered = events & FD_READ && owned && fd_has_read_ahead(owned);
    int ready = is_buffered ? FD_READ : fd_ready_now(fd, events);
    if (ready < 0) return raise_bad_fd(L, fd, errno);
    if (owned && ready & FD_READ) owned->drained = false;
    lua_pushboolean(L, ready);
    if (ready || timeout == 0) return 1;
  }
  park_on(L, loop, fiber, fd, events);
  if (fiber->is_parked && timeout != NEVER) wait_set_timer(fiber, timeout);
  return WAITING;
}

static int l_wait(lua_State *L) {
  check_no_more(L, 3);
  Loop *loop = loop_of(L);
  int fd = check_fd(L, loop, 1);
  int events = check_events(L, 2);
  Nanos timeout = lua_isnoneornil(L, 3) ? NEVER : check_duration(L, 3, "timeout");
  lua_settop(L, 1);
  lua_pushinteger(L, events);
  lua_pushinteger(L, (lua_Integer)timeout);
  lua_pushinteger(L, fd);
  return wait_perform(L, loop, wait_step);
}

static const char *describe(lua_State *L, Loop *loop, Handle *handle) {
  (void)loop;
  const Watcher *watcher = (Watcher *)handle;
  return lua_pushfstring(L, "fd %d, %s%s", watcher->fd, MODES[watcher->events - 1],
                         handle_is_active(handle) ? "" : ", inactive");
}

const HandleClass WATCHER_CLASS = {.kind = KIND_WATCHER,
                                   .name = "watcher",
                                   .cancel = cancel,
                                   .describe = describe,
                                   .callback_ended = listen_again};

const luaL_Reg WATCH_FUNCTIONS[] = {{"watch", l_watch}, {"wait", l_wait}, {NULL, NULL}};
