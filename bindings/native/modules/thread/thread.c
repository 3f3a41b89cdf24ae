// evhost.thread: a thread with a Lua state of its own, joined to its creator by two ports.
// Sending never blocks: bytes pile up in the receiver's inbox, and a socket pair carries only
// the wake-up and, by closing, the news that one side has gone.
#include "calls.h"

#include <errno.h>
#include <lauxlib.h>
#include <limits.h>
#include <lualib.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PORT "evhost.thread.port"
enum { CLOSE_PATIENCE_MS = 1500, START_ARGUMENTS = 4 };

struct inbox {
  char *bytes;
  size_t size;
};

struct shared {
  pthread_mutex_t mutex;
  struct inbox inboxes[2];
  atomic_int users;
};

struct port {
  struct shared *shared; // NULL once closed
  struct inbox taken;    // owned here while it is copied to Lua, which can raise
  int side, fd;
  pthread_t thread;
  int has_thread;
};

static void release(struct shared *shared) {
  if (atomic_fetch_sub(&shared->users, 1) > 1) return;
  free(shared->inboxes[0].bytes);
  free(shared->inboxes[1].bytes);
  pthread_mutex_destroy(&shared->mutex);
  free(shared);
}

static struct port *check_port(lua_State *L) {
  struct port *port = luaL_checkudata(L, 1, PORT);
  luaL_argcheck(L, port->shared, 1, "port is closed");
  return port;
}

// The size of the strings in the list at index 2. They are also copied, if there is a `target`.
static size_t gather(lua_State *L, char *target) {
  size_t total = 0;
  for (lua_Integer i = 1; lua_rawgeti(L, 2, i) == LUA_TSTRING; i++) {
    size_t size;
    const char *bytes = lua_tolstring(L, -1, &size);
    if (target) memcpy(target + total, bytes, size);
    total += size;
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  return total;
}

// port:send(strings): the peer receives them joined, and all at once.
static int port_send(lua_State *L) {
  struct port *port = check_port(L);
  luaL_checktype(L, 2, LUA_TTABLE);
  size_t size = gather(L, NULL);
  if (size == 0) return 0;
  struct inbox *inbox = &port->shared->inboxes[!port->side];
  pthread_mutex_lock(&port->shared->mutex);
  size_t before = inbox->size;
  char *grown = realloc(inbox->bytes, before + size);
  if (grown) *inbox = (struct inbox){grown, before + gather(L, grown + before)};
  pthread_mutex_unlock(&port->shared->mutex);
  if (!grown) return luaL_error(L, "not enough memory");
  if (before == 0) send(port->fd, "", 1, MSG_NOSIGNAL);
  return 0;
}

// Takes a wake-up, if there is one. Returns 0 if the other side has closed.
static int take_wake_up(struct port *port) {
  char wakeups[64];
  ssize_t count = read(port->fd, wakeups, sizeof wakeups);
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

// port:receive(timeout_ms[, fd]) -> all that has been sent, perhaps "", or nil once the peer has
// closed. It also returns when `fd` is readable, and says whether it is.
static int port_receive(lua_State *L) {
  struct port *port = check_port(L);
  int timeout_ms = (int)luaL_checkinteger(L, 2), fd = (int)luaL_optinteger(L, 3, -1);
  struct pollfd watched[] = {{.fd = port->fd, .events = POLLIN}, {.fd = fd, .events = POLLIN}};
  if (timeout_ms > 0) poll(watched, 2, timeout_ms);
  int open = take_wake_up(port);
  free(port->taken.bytes);
  pthread_mutex_lock(&port->shared->mutex);
  port->taken = port->shared->inboxes[port->side];
  port->shared->inboxes[port->side] = (struct inbox){0};
  pthread_mutex_unlock(&port->shared->mutex);
  if (!open && port->taken.size == 0) return 0;
  lua_pushlstring(L, port->taken.bytes, port->taken.size);
  free(port->taken.bytes);
  port->taken = (struct inbox){0};
  lua_pushboolean(L, watched[1].revents);
  return 2;
}

static int port_getfd(lua_State *L) {
  lua_pushinteger(L, check_port(L)->fd);
  return 1;
}

// A thread that is stuck, as on a database that has stopped answering, is left behind.
static void end_thread(struct port *port) {
  shutdown(port->fd, SHUT_WR);
  struct pollfd watched = {.fd = port->fd, .events = POLLIN};
  while (poll(&watched, 1, CLOSE_PATIENCE_MS) != 0) {
    if (!take_wake_up(port)) {
      pthread_join(port->thread, NULL);
      return;
    }
  }
  pthread_detach(port->thread);
}

// port:detach(): closing will not wait for the thread.
static int port_detach(lua_State *L) {
  struct port *port = check_port(L);
  if (port->has_thread) pthread_detach(port->thread);
  port->has_thread = 0;
  return 0;
}

static int port_close(lua_State *L) {
  struct port *port = luaL_checkudata(L, 1, PORT);
  if (!port->shared) return 0;
  if (port->has_thread) end_thread(port);
  close(port->fd);
  free(port->taken.bytes);
  release(port->shared);
  port->shared = NULL;
  return 0;
}

static struct port *push_port(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"send", port_send},  {"receive", port_receive}, {"getfd", port_getfd}, {"close", port_close},
      {"__gc", port_close}, {"detach", port_detach},   {NULL, NULL}};
  struct port *port = lua_newuserdatauv(L, sizeof *port, 0);
  *port = (struct port){0};
  if (luaL_newmetatable(L, PORT)) {
    luaL_setfuncs(L, methods, 0);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
  }
  lua_setmetatable(L, -2);
  return port;
}

// Runs protected in the new state, and leaves there the thread's function and its port.
static int prepare_state(lua_State *fresh) {
  lua_State *creator = lua_touserdata(fresh, 1);
  luaL_openlibs(fresh);
  if (luaL_loadstring(fresh, "local port, module, path, cpath, greeting = ...\n"
                             "package.path, package.cpath = path, cpath\n"
                             "require(module)(port, greeting)") != LUA_OK)
    return lua_error(fresh);
  push_port(fresh);
  for (int i = 1; i <= START_ARGUMENTS; i++)
    lua_pushlstring(fresh, lua_tostring(creator, i), lua_rawlen(creator, i));
  return 2 + START_ARGUMENTS;
}

static void *run_thread(void *state) {
  lua_State *L = state;
  if (lua_pcall(L, 1 + START_ARGUMENTS, 0, 0) != LUA_OK)
    lua_writestringerror("evhost: a thread failed: %s\n", lua_tostring(L, -1));
  lua_close(L);
  return NULL;
}

static int connect_ports(struct port *ours, struct port *theirs) {
  int fds[2];
  struct shared *shared = calloc(1, sizeof *shared);
  if (!shared) return ENOMEM;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fds) != 0) {
    free(shared);
    return errno;
  }
  pthread_mutex_init(&shared->mutex, NULL);
  atomic_init(&shared->users, 2);
  *ours = (struct port){.shared = shared, .side = 0, .fd = fds[0]};
  *theirs = (struct port){.shared = shared, .side = 1, .fd = fds[1]};
  return 0;
}

// Signals are the loop's: the thread inherits a mask that blocks them all.
static int spawn(struct port *port, lua_State *fresh) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int failure = pthread_create(&port->thread, NULL, run_thread, fresh);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  port->has_thread = !failure;
  return failure;
}

// start(module, path, cpath, greeting) -> port | nil, message
// The thread runs require(module)(port, greeting).
static int thread_start(lua_State *L) {
  for (int i = 1; i <= START_ARGUMENTS; i++)
    luaL_checkstring(L, i);
  struct port *port = push_port(L);
  lua_State *fresh = luaL_newstate();
  int failure = ENOMEM;
  if (fresh) {
    lua_pushcfunction(fresh, prepare_state);
    lua_pushlightuserdata(fresh, L);
    if (lua_pcall(fresh, 1, LUA_MULTRET, 0) == LUA_OK)
      failure = connect_ports(port, lua_touserdata(fresh, 2));
    if (!failure) failure = spawn(port, fresh);
    if (!failure) return 1;
    lua_close(fresh);
  }
  errno = failure;
  return luaL_fileresult(L, 0, "cannot start a thread");
}

static void push_microseconds(lua_State *L, clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  lua_pushinteger(L, (lua_Integer)time.tv_sec * 1000000 + time.tv_nsec / 1000);
}

// clock() -> Unix and monotonic microseconds, for states that have no loop to ask
static int thread_clock(lua_State *L) {
  push_microseconds(L, CLOCK_REALTIME);
  push_microseconds(L, CLOCK_MONOTONIC);
  return 2;
}

// identity() -> a random positive integer, the process id, the machine's name
static int thread_identity(lua_State *L) {
  lua_Unsigned random;
  char machine[256] = "";
  if (getentropy(&random, sizeof random) != 0) return luaL_error(L, "%s", strerror(errno));
  gethostname(machine, sizeof machine - 1);
  lua_pushinteger(L, (lua_Integer)(random >> 12) + 1);
  lua_pushinteger(L, getpid());
  lua_pushstring(L, machine);
  return 3;
}

// working_directory() -> $PWD if that names it, so links are not followed, or else the real path
static int thread_working_directory(lua_State *L) {
  const char *claimed = getenv("PWD");
  struct stat named, actual;
  char real[PATH_MAX];
  if (claimed && *claimed == '/' && stat(claimed, &named) == 0 && stat(".", &actual) == 0 &&
      named.st_dev == actual.st_dev && named.st_ino == actual.st_ino)
    lua_pushstring(L, claimed);
  else if (getcwd(real, sizeof real))
    lua_pushstring(L, real);
  else
    return luaL_error(L, "cannot find the working directory: %s", strerror(errno));
  return 1;
}

__attribute__((visibility("default"))) int luaopen_evhost_thread(lua_State *L) {
  static const luaL_Reg functions[] = {{"start", thread_start},
                                       {"clock", thread_clock},
                                       {"identity", thread_identity},
                                       {"pack", calls_pack},
                                       {"dispatch", calls_dispatch},
                                       {"working_directory", thread_working_directory},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
