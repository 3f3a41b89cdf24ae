// The evhost executable: runs the script or a command, then the loop, then the shutdown.
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "init.h"
#include "memory.h"
#include "native/loop/dispatch.h"
#include "native/loop/errors.h"
#include "native/loop/module.h"
#include "native/loop/overrun.h"
#include "native/loop/shutdown.h"
#include "script.h"
#include "stop_signals.h"

// No option or command looks like this, so the usual start needs no parser.
static bool is_plain_script(const char *word) {
  return word && word[0] != '-' && strpbrk(word, "./");
}

static void push_required(lua_State *L, const char *name) {
  lua_getglobal(L, "require");
  lua_pushstring(L, name);
  lua_call(L, 1, 1);
}

// Takes what loading returned: a chunk, or nil and the problem. The words after `position` are
// the chunk's arguments.
static int run_loaded(lua_State *L, const char *path, int position) {
  if (lua_isnil(L, -2)) {
    push_required(L, "evhost.cli.source");
    lua_getfield(L, -1, "refuse");
    lua_pushstring(L, path);
    lua_pushvalue(L, -4);
    lua_call(L, 2, 0);
    return 0;
  }
  lua_pop(L, 1);
  int last = (int)lua_rawlen(L, 1);
  luaL_checkstack(L, last, "too many arguments");
  for (int i = position + 1; i <= last; i++)
    lua_rawgeti(L, 1, i);
  lua_call(L, last - position, 0);
  return 0;
}

static void call_script_load(lua_State *L, const char *path, int position) {
  lua_pushcfunction(L, script_load);
  lua_pushstring(L, path);
  lua_pushvalue(L, 1);
  lua_pushinteger(L, position);
  lua_call(L, 3, 2);
}

static int run_plain_script(lua_State *L, const char *path) {
  call_script_load(L, path, 1);
  return run_loaded(L, path, 1);
}

// All that follows `evhost -e CODE` belongs to the code, so this needs no parser either.
static int run_plain_code(lua_State *L, const char *code) {
  lua_pushstring(L, code);
  script_set_setting(L, "code");
  call_script_load(L, NULL, 2);
  lua_getglobal(L, "load");
  lua_pushstring(L, code);
  lua_pushliteral(L, "=(command line)");
  lua_call(L, 2, 2);
  return run_loaded(L, "", 2);
}

// evhost.cli reads these, and takes the tokens away so that no child inherits them.
static bool has_settings_in_environment(void) {
  return getenv("NOTIFY_SOCKET") || getenv("EVHOST_TOKEN") || getenv("EVHOST_READ_TOKEN");
}

// Takes the command line, as a table from 0.
static int run_command_line(lua_State *L) {
  lua_pushvalue(L, 1);
  script_set_setting(L, "words");
  lua_rawgeti(L, 1, 1);
  lua_rawgeti(L, 1, 2);
  const char *first = lua_tostring(L, -2);
  const char *second = lua_tostring(L, -1);
  if (!has_settings_in_environment()) {
    if (is_plain_script(first)) return run_plain_script(L, first);
    if (second && strcmp(first, "-e") == 0) return run_plain_code(L, second);
  }
  push_required(L, "evhost.cli");
  lua_pushvalue(L, 1);
  lua_pushcfunction(L, script_load);
  lua_call(L, 2, 0);
  return 0;
}

// Calls the function below its arguments. An error in it is an uncaught error.
static void call_as_script(lua_State *L, Loop *loop, int argument_count) {
  int handler = lua_gettop(L) - argument_count;
  lua_pushcfunction(L, errors_trace);
  lua_insert(L, handler);
  if (lua_pcall(L, argument_count, 0, handler) != LUA_OK && !errors_is_cancellation(L, loop, -1)) {
    errors_push_traceback(L, loop, &loop->root.traceback);
    errors_fail(L, loop);
  }
  lua_settop(L, handler - 1);
}

static int host(lua_State *L) {
  char **words = lua_touserdata(L, 1);
  luaL_openlibs(L);
  luaL_requiref(L, "evhost", luaopen_evhost, 0);
  Loop *loop = loop_find(L);
  loop->is_hosted = true;
  script_use_own_modules(L);
  stop_signals_install(L, loop);
  overrun_open(L, loop);
  overrun_after_poll(loop);

  lua_pushcfunction(L, run_command_line);
  lua_newtable(L);
  for (int i = 0; words[i]; i++) {
    lua_pushstring(L, words[i]);
    lua_rawseti(L, -2, i);
  }
  call_as_script(L, loop, 1);
  stop_signals_heed(loop);
  if (loop->exit_phase == EXIT_NONE) {
    lua_pushcfunction(L, dispatch_run_to_end);
    call_as_script(L, loop, 0);
  }
  stop_signals_heed(loop);
  return shutdown_finish(L);
}

int main(int argc, char **argv) {
  (void)argc;
  init_stay_behind();
  lua_State *L = memory_new_state();
  if (L) {
    lua_pushcfunction(L, host);
    lua_pushlightuserdata(L, argv);
    lua_pcall(L, 1, 0, 0); // returns only if the host could not start
  }
  (void)fprintf(stderr, "evhost: %s\n", L ? lua_tostring(L, -1) : "not enough memory");
  if (L) lua_close(L);
  return EXIT_FAILURE;
}
