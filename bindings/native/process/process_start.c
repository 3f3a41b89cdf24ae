// Starts a process from a request that evhost.process has checked (see types/process.lua). All that
// can raise comes before the first fd is opened.
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/net/socket.h"
#include "native/io/stream.h"
#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/process/process.h"

enum { AT_REQUEST = 1, AT_PROCESS, AT_FIELDS };

// Each holds up to six fds, and the usual soft limit is 1,024.
enum { MANY_CHILDREN = 64 };

static const char *const FD_NAMES[SPAWN_MOST_FDS] = {"stdin", "stdout", "stderr", "channel"};

// What one of the child's fds is joined to.
typedef struct {
  enum { TO_FD, TO_FILE, TO_PIPE, TO_STREAM, TO_STDOUT } kind;
  int flags;
  const char *path;
  Stream *stream; // our end of the pipe, or the stream to hand over
  bool must_close;
} Joint;

// The string stays on the stack.
static const char *push_string(lua_State *L, int table, const char *name) {
  lua_getfield(L, table, name);
  return luaL_optstring(L, -1, NULL);
}

static Nanos read_duration(lua_State *L, const char *name) {
  lua_getfield(L, AT_REQUEST, name);
  Nanos duration = lua_isnil(L, -1) ? NEVER : check_duration(L, -1, name);
  lua_pop(L, 1);
  return duration;
}

// The list's strings, with room for `extra` more before the NULL.
static char **push_strings(lua_State *L, const char *name, size_t extra, size_t *count) {
  *count = lua_getfield(L, AT_REQUEST, name) == LUA_TTABLE ? lua_rawlen(L, -1) : 0;
  size_t size = (*count + extra + 1) * sizeof(char *);
  char **strings = memset(lua_newuserdatauv(L, size, 0), 0, size);
  for (size_t i = 0; i < *count; i++) {
    luaL_argcheck(L, lua_rawgeti(L, -2, (lua_Integer)i + 1) == LUA_TSTRING, AT_REQUEST, name);
    strings[i] = (char *)lua_tostring(L, -1);
    lua_pop(L, 1);
  }
  return strings;
}

static bool is_changed(const char *variable, char **changes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    size_t length = strcspn(changes[i], "=");
    if (strncmp(variable, changes[i], length) == 0 && variable[length] == '=') return true;
  }
  return false;
}

// A change is "NAME=value", or "NAME" to remove it.
static char **push_environment(lua_State *L) {
  size_t inherited = 0;
  lua_getfield(L, AT_REQUEST, "clear_env");
  for (bool inherits = !lua_toboolean(L, -1); inherits && environ[inherited];)
    inherited++;
  size_t count = 0;
  char **variables = push_strings(L, "env", inherited, &count);
  size_t total = count;
  for (size_t i = 0; i < inherited && environ[i]; i++)
    if (!is_changed(environ[i], variables, count)) variables[total++] = environ[i];
  size_t kept = 0;
  for (size_t i = 0; i < total; i++)
    if (strchr(variables[i], '=')) variables[kept++] = variables[i];
  variables[kept] = NULL;
  return variables;
}

static void push_user(lua_State *L, SpawnRequest *request) {
  if (lua_getfield(L, AT_REQUEST, "groups") != LUA_TTABLE) return;
  request->group_count = lua_rawlen(L, -1);
  luaL_argcheck(L, request->group_count > 0, AT_REQUEST, "groups");
  request->groups = lua_newuserdatauv(L, request->group_count * sizeof(gid_t), 0);
  for (size_t i = 0; i < request->group_count; i++) {
    lua_rawgeti(L, -2, (lua_Integer)i + 1);
    request->groups[i] = (gid_t)luaL_checkinteger(L, -1);
    lua_pop(L, 1);
  }
  lua_getfield(L, AT_REQUEST, "uid");
  request->user = (uid_t)luaL_checkinteger(L, -1);
}

// Reads the value on top of the stack.
static Joint push_joint(lua_State *L, Loop *loop, int number, int *fd) {
  int at = lua_gettop(L);
  if (!lua_toboolean(L, at)) return (Joint){TO_FILE, .path = "/dev/null", .flags = O_RDWR};
  if (lua_istable(L, at)) {
    lua_getfield(L, at, "append");
    int for_writing = O_WRONLY | O_CREAT | (lua_toboolean(L, -1) ? O_APPEND : O_TRUNC);
    if (number == STDERR_FILENO) for_writing |= O_APPEND; // the stages of a pipeline share it
    lua_getfield(L, at, "file");
    return (Joint){TO_FILE, .path = luaL_checkstring(L, -1),
                   .flags = number == STDIN_FILENO ? O_RDONLY : for_writing};
  }
  if (lua_type(L, at) != LUA_TSTRING) {
    *fd = check_fd(L, loop, at);
    Stream *stream = stream_test(L, loop, at);
    return (Joint){stream ? TO_STREAM : TO_FD, .stream = stream};
  }
  if (strcmp(lua_tostring(L, at), "stdout") == 0) return (Joint){.kind = TO_STDOUT};
  Stream *stream = stream_new(L, loop);
  lua_setfield(L, AT_FIELDS, FD_NAMES[number]);
  return (Joint){TO_PIPE, .stream = stream};
}

static void make_blocking(int fd) {
  fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK);
}

static int open_pipe(Loop *loop, Joint *joint, int number, int *fd) {
  int ends[2];
  StreamType type = number == STDIN_FILENO ? STREAM_WRITE_END : STREAM_READ_END;
  if (number > STDERR_FILENO) type = STREAM_SOCKET;
  int made = type == STREAM_SOCKET ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)
                                   : pipe2(ends, O_CLOEXEC);
  if (made < 0) return errno;
  int ours = type == STREAM_WRITE_END;
  *fd = ends[!ours];
  joint->must_close = true;
  return stream_open(loop, joint->stream, ends[ours], type); // libuv makes it non-blocking
}

static int open_joint(Loop *loop, Joint *joint, int number, int *fds) {
  if (joint->kind == TO_PIPE) return open_pipe(loop, joint, number, &fds[number]);
  if (joint->kind == TO_STDOUT) fds[number] = fds[STDOUT_FILENO];
  if (joint->kind == TO_FILE) { // opening a FIFO could block
    fds[number] = open(joint->path, joint->flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
    if (fds[number] < 0) return errno;
    joint->must_close = true;
  }
  if (joint->kind == TO_FILE || joint->kind == TO_STREAM) make_blocking(fds[number]);
  return 0;
}

// Returns 0, or an errno and the file or folder that is to blame, if one is.
static int launch(Process *process, SpawnRequest *request, Joint *joints, Nanos timeout,
                  const char **culprit) {
  Loop *loop = process->loop;
  if (loop->is_hosted && loop->active_counts[KIND_PROCESS] > MANY_CHILDREN) socket_raise_fd_limit();
  Spawned spawned = {0};
  for (int i = 0; i < request->fd_count && !spawned.error; i++) {
    spawned.error = open_joint(loop, &joints[i], i, request->fds);
    if (spawned.error) *culprit = joints[i].path;
    // To write to /dev/stdout is to open the pipe again, which only its owner may.
    if (!spawned.error && joints[i].kind == TO_PIPE && request->groups)
      (void)!fchown(request->fds[i], request->user, request->groups[0]);
  }
  Child *child = spawned.error ? NULL : child_start(&loop->fds, request, timeout, &spawned);
  for (int i = 0; i < request->fd_count; i++) {
    if (joints[i].must_close) close(request->fds[i]);
    if (joints[i].kind == (child ? TO_STREAM : TO_PIPE)) stream_close(loop, joints[i].stream);
  }
  if (child) process_follow(process, child);
  if (spawned.step == SPAWN_FOLDER) *culprit = request->folder;
  if (spawned.step == SPAWN_USER) *culprit = "changing the user";
  return spawned.error;
}

static Process *push_process(lua_State *L, Loop *loop) {
  Process *process = (Process *)handle_new(L, loop, KIND_PROCESS, sizeof(Process), 1);
  process->loop = loop;
  list_init(&process->waiters);
  lua_createtable(L, 0, 4);
  lua_pushvalue(L, AT_FIELDS);
  lua_setiuservalue(L, AT_PROCESS, 1);
  process->patience = read_duration(L, "kill_after");
  lua_getfield(L, AT_REQUEST, "is_kept");
  process->is_kept = lua_toboolean(L, -1);
  return process;
}

int process_start(lua_State *L) {
  Loop *loop = loop_of(L);
  luaL_checktype(L, AT_REQUEST, LUA_TTABLE);
  lua_settop(L, AT_REQUEST);
  luaL_checkstack(L, 3 * LUA_MINSTACK, NULL);
  Process *process = push_process(L, loop);
  Nanos timeout = read_duration(L, "timeout");

  size_t count = 0;
  SpawnRequest request = {.arguments = push_strings(L, "argv", 0, &count)};
  luaL_argcheck(L, count > 0, AT_REQUEST, "argv");
  request.program = push_string(L, AT_REQUEST, "program");
  if (!request.program) request.program = request.arguments[0];
  request.folder = push_string(L, AT_REQUEST, "cwd");
  request.environment = push_environment(L);
  push_user(L, &request);
  Joint joints[SPAWN_MOST_FDS];
  for (int i = 0; i < SPAWN_MOST_FDS; i++) {
    if (lua_getfield(L, AT_REQUEST, FD_NAMES[i]) == LUA_TNIL && i > STDERR_FILENO) break;
    joints[request.fd_count++] = push_joint(L, loop, i, &request.fds[i]);
  }

  handle_start(L, loop, &process->handle, AT_PROCESS);
  lua_pushvalue(L, AT_PROCESS);
  process->self = anchor_add(&loop->anchors, L);
  const char *culprit = NULL;
  int error = launch(process, &request, joints, timeout, &culprit);
  if (error) {
    handle_stop(loop, &process->handle);
    anchor_drop(&loop->anchors, &process->self);
    return push_failure(L, culprit, error);
  }
  lua_pushinteger(L, process->child->pid);
  lua_setfield(L, AT_FIELDS, "pid");
  lua_settop(L, AT_PROCESS);
  return 1;
}
