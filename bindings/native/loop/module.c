#include "native/loop/module.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "native/io/path_watcher.h"
#include "native/io/stream.h"
#include "native/io/watch.h"
#include "native/loop/arguments.h"
#include "native/loop/debug_hooks.h"
#include "native/loop/defer.h"
#include "native/loop/dispatch.h"
#include "native/loop/extension.h"
#include "native/loop/handle.h"
#include "native/loop/log.h"
#include "native/loop/shutdown.h"
#include "native/loop/signal.h"
#include "native/loop/stats.h"
#include "native/loop/timer.h"
#include "native/loop/virtual_clock.h"
#include "native/net/connection.h"
#include "native/net/server.h"
#include "native/net/socket.h"
#include "native/process/process.h"
#include "native/process/service.h"
#include "native/tasks/boundary.h"
#include "native/tasks/channel.h"
#include "native/tasks/coroutines.h"
#include "native/tasks/group.h"
#include "native/tasks/inspect.h"
#include "native/tasks/scope.h"
#include "native/tasks/semaphore.h"
#include "native/tasks/suspend.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

// Fields of `ev` that are written in Lua. Each module is loaded when its field is first used.
static const struct {
  const char *field, *module;
} LAZY_FIELDS[] = {
    {"exec", "evhost.process"},     //
    {"process", "evhost.process"},  //
    {"job", "evhost.jobs"},         //
    {"jobs", "evhost.jobs"},        //
    {"on_job", "evhost.jobs"},      //
    {"store", "evhost.jobs"},       //
    {"configure", "evhost.jobs"},   //
    {"enqueue", "evhost.jobs"},     //
    {"alert", "evhost.jobs"},       //
    {"crontab", "evhost.crontab"},  //
    {"udp", "evhost.udp"},          //
    {"offload", "evhost.offload"},  //
    {"publish", "evhost.pubsub"},   //
    {"subscribe", "evhost.pubsub"}, //
    {"listen", "evhost.net"},       //
    {"connect", "evhost.net"},      //
    {"follow", "evhost.follow"},    //
    {"worker", "evhost.service"},   //
};

static const HandleClass *const CLASSES[] = {
    &TIMER_CLASS,  &WATCHER_CLASS, &SIGNAL_CLASS,       &TASK_CLASS,
    &GROUP_CLASS,  &CHANNEL_CLASS, &SEMAPHORE_CLASS,    &GUARD_CLASS,
    &STREAM_CLASS, &SERVER_CLASS,  &PATH_WATCHER_CLASS,
};

static const luaL_Reg *const FUNCTIONS[] = {
    CLOCK_FUNCTIONS,   TIMER_FUNCTIONS,     DEFER_FUNCTIONS,        WATCH_FUNCTIONS,
    SIGNAL_FUNCTIONS,  DISPATCH_FUNCTIONS,  SHUTDOWN_FUNCTIONS,     ERROR_FUNCTIONS,
    STATS_FUNCTIONS,   TASK_FUNCTIONS,      SCOPE_FUNCTIONS,        STREAM_FUNCTIONS,
    CHANNEL_FUNCTIONS, SEMAPHORE_FUNCTIONS, PATH_WATCHER_FUNCTIONS, LOG_FUNCTIONS,
};

static const char PUBLIC_KEY[] = "evhost.public";
static const char INTERNAL_KEY[] = "evhost.internal";

// check_mode(what) raises, at the line that called the caller, under a command that only reads.
// It returns true while an isolated run reads the top level again, which must then change nothing.
static int l_check_mode(lua_State *L) {
  const char *what = luaL_checkstring(L, 1);
  lua_getfield(L, LUA_REGISTRYINDEX, PUBLIC_KEY);
  const char *mode = lua_getfield(L, -1, "mode") == LUA_TSTRING ? lua_tostring(L, -1) : "";
  if (strcmp(mode, "check") != 0 && strcmp(mode, "next") != 0) {
    lua_getfield(L, LUA_REGISTRYINDEX, INTERNAL_KEY);
    return lua_getfield(L, -1, "is_rereading") != LUA_TNIL;
  }
  luaL_where(L, 2);
  lua_pushfstring(L,
                  "%s%s is refused under 'evhost %s', which only reads the script: move it into "
                  "a job, or test for ev.mode == \"script\"",
                  lua_tostring(L, -1), what, mode);
  return lua_error(L);
}

static const luaL_Reg HELPERS[] = {{"check_mode", l_check_mode},
                                   {"is_callable", arguments_is_callable},
                                   {"duration", arguments_duration},
                                   {"hide", handle_hide},
                                   {NULL, NULL}};

static const luaL_Reg *const INTERNALS[] = {
    HELPERS,           CLOCK_INTERNALS,   DISPATCH_INTERNALS,  SHUTDOWN_INTERNALS,
    SOCKET_INTERNALS,  SERVER_INTERNALS,  EXTENSION_INTERNALS, PATH_WATCHER_INTERNALS,
    PROCESS_INTERNALS, SERVICE_INTERNALS, BOUNDARY_INTERNALS,  CONNECTION_INTERNALS,
    INSPECT_INTERNALS, SUSPEND_INTERNALS, LOG_INTERNALS,       TASK_INTERNALS,
};

static bool push_lazy_field(lua_State *L, const char *field) {
  if (strcmp(field, "stdin") == 0) {
    loop_push_function(L, loop_of(L), stream_from_fd);
    lua_pushinteger(L, 0);
    lua_call(L, 1, 2);
    if (lua_isnil(L, -2)) luaL_error(L, "cannot open standard input: %s", lua_tostring(L, -1));
    lua_pop(L, 1);
    return true;
  }
  for (size_t i = 0; i < COUNT(LAZY_FIELDS); i++) {
    if (strcmp(field, LAZY_FIELDS[i].field) != 0) continue;
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_pushstring(L, LAZY_FIELDS[i].module);
    lua_call(L, 1, 1);
    lua_getfield(L, -1, field);
    return true;
  }
  return false;
}

static int l_index(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  if (lua_type(L, 2) != LUA_TSTRING || !push_lazy_field(L, lua_tostring(L, 2))) return 0;
  lua_pushvalue(L, 2);
  lua_pushvalue(L, -2);
  lua_rawset(L, 1);
  return 1;
}

static void push_public(lua_State *L, Loop *loop) {
  lua_createtable(L, 0, 64);
  for (size_t i = 0; i < COUNT(FUNCTIONS); i++)
    loop_set_functions(L, loop, FUNCTIONS[i]);
  lua_pushliteral(L, "script");
  lua_setfield(L, -2, "mode");
  lua_pushliteral(L, EVHOST_VERSION);
  lua_setfield(L, -2, "version");
  lua_createtable(L, 0, 1);
  lua_pushlightuserdata(L, loop);
  lua_getglobal(L, "require");
  lua_pushcclosure(L, l_index, 2);
  lua_setfield(L, -2, "__index");
  lua_setmetatable(L, -2);
}

static void push_internal(lua_State *L, Loop *loop) {
  lua_createtable(L, 0, 32);
  for (size_t i = 0; i < COUNT(INTERNALS); i++)
    loop_set_functions(L, loop, INTERNALS[i]);
  lua_newtable(L);
  lua_setfield(L, -2, "settings");
}

// So that the host, which has these linked in, never loads a second copy.
static void preload(lua_State *L) {
  static const luaL_Reg OPENERS[] = {{"evhost", luaopen_evhost},
                                     {"evhost.internal", luaopen_evhost_internal},
                                     {"evhost.log", luaopen_evhost_log},
                                     {NULL, NULL}};
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  luaL_setfuncs(L, OPENERS, 0);
  lua_pop(L, 1);
}

// Lua takes a module that it has no fd to open for one that doesn't exist.
static int l_search_last(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  if (strncmp(name, "evhost.", strlen("evhost.")) != 0) return 0;
  int fd = open("/", O_RDONLY | O_CLOEXEC);
  if (fd >= 0) close(fd);
  if (fd >= 0 || (errno != EMFILE && errno != ENFILE)) return 0;
  return luaL_error(L, "cannot load %s: too many open files", name);
}

static void add_searcher(lua_State *L) {
  int top = lua_gettop(L);
  if (lua_getglobal(L, "package") == LUA_TTABLE && lua_getfield(L, -1, "searchers") == LUA_TTABLE) {
    lua_pushcfunction(L, l_search_last);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  }
  lua_settop(L, top);
}

// busted clears package.loaded between files, so the tables are kept in the registry.
static int push_module(lua_State *L, const char *key) {
  if (lua_getfield(L, LUA_REGISTRYINDEX, key) != LUA_TNIL) return 1;
  luaL_checkversion(L);
  Loop *loop = loop_open(L);
  errors_open(L, loop);
  for (size_t i = 0; i < COUNT(CLASSES); i++)
    handle_define(L, loop, CLASSES[i]);
  process_define(L, loop);
  push_public(L, loop);
  push_internal(L, loop);
  group_set_functions(L, loop, lua_gettop(L) - 1, lua_gettop(L));
  lua_setfield(L, LUA_REGISTRYINDEX, INTERNAL_KEY);
  lua_setfield(L, LUA_REGISTRYINDEX, PUBLIC_KEY);
  signal_set_defaults(loop);
  coroutines_install(L, loop);
  debug_hooks_install(L, loop);
  preload(L);
  add_searcher(L);
  lua_getfield(L, LUA_REGISTRYINDEX, key);
  return 1;
}

int luaopen_evhost(lua_State *L) {
  return push_module(L, PUBLIC_KEY);
}

int luaopen_evhost_internal(lua_State *L) {
  return push_module(L, INTERNAL_KEY);
}

int luaopen_evhost_log(lua_State *L) {
  return log_open(L);
}
