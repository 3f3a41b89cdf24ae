// evhost.terminal: what a command needs to behave like any other in a shell.
#include <lauxlib.h>
#include <signal.h>
#include <unistd.h>

static int is_output(lua_State *L) {
  lua_pushboolean(L, isatty(STDOUT_FILENO));
  return 1;
}

static int is_error(lua_State *L) {
  lua_pushboolean(L, isatty(STDERR_FILENO));
  return 1;
}

static int die_on_interrupt(lua_State *L) {
  (void)L;
  (void)signal(SIGINT, SIG_DFL);
  (void)signal(SIGTERM, SIG_DFL);
  return 0;
}

static const luaL_Reg functions[] = {{"is_output", is_output},
                                     {"is_error", is_error},
                                     {"die_on_interrupt", die_on_interrupt},
                                     {NULL, NULL}};

__attribute__((visibility("default"))) int luaopen_evhost_terminal(lua_State *L) {
  luaL_newlib(L, functions);
  return 1;
}
