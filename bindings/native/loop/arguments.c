#include "native/loop/arguments.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "core/loop/duration.h"
#include "core/loop/error_text.h"
#include "core/loop/signals.h"
#include "native/io/stream.h"
#include "native/loop/handle.h"

static bool to_seconds(lua_State *L, int index, double *seconds) {
  int type = lua_type(L, index);
  if (type == LUA_TNUMBER) {
    *seconds = lua_tonumber(L, index);
    return !isnan(*seconds);
  }
  size_t length = 0;
  const char *text = type == LUA_TSTRING ? lua_tolstring(L, index, &length) : NULL;
  return text && duration_parse(text, length, seconds);
}

static const char *push_duration_problem(lua_State *L, int index) {
  int type = lua_type(L, index);
  const char *got = type == LUA_TNUMBER ? "NaN" : luaL_typename(L, index);
  if (type == LUA_TSTRING) got = lua_pushfstring(L, "'%s'", lua_tostring(L, index));
  return lua_pushfstring(L, "must be a duration, as seconds or as '250ms' or '1h30m'; got %s", got);
}

double check_seconds(lua_State *L, int index, const char *name) {
  double seconds = 0;
  if (!to_seconds(L, index, &seconds))
    luaL_argerror(L, index, lua_pushfstring(L, "%s %s", name, push_duration_problem(L, index)));
  return seconds;
}

int arguments_duration(lua_State *L) {
  double seconds = 0;
  if (to_seconds(L, 1, &seconds)) {
    lua_pushnumber(L, seconds);
    return 1;
  }
  push_duration_problem(L, 1);
  lua_pushnil(L);
  lua_insert(L, -2);
  return 2;
}

void refuse_more_arguments(lua_State *L, int last) {
  for (int i = last + 1; i <= lua_gettop(L); i++)
    luaL_argcheck(L, lua_isnil(L, i), i, "too many arguments; to limit a wait, use ev.timeout");
  lua_settop(L, last);
}

static bool is_callable(lua_State *L, int index) {
  if (lua_type(L, index) == LUA_TFUNCTION) return true;
  if (lua_isnone(L, index) || luaL_getmetafield(L, index, "__call") == LUA_TNIL) return false;
  lua_pop(L, 1);
  return true;
}

void check_callback(lua_State *L, int index) {
  if (!is_callable(L, index)) luaL_typeerror(L, index, "function");
}

int arguments_is_callable(lua_State *L) {
  lua_pushboolean(L, is_callable(L, 1));
  return 1;
}

static bool push_method(lua_State *L, int index, const char *name) {
  if (!lua_istable(L, index)) {
    if (!lua_isuserdata(L, index) || luaL_getmetafield(L, index, "__index") == LUA_TNIL)
      return false;
    lua_pop(L, 1);
  }
  if (lua_getfield(L, index, name) == LUA_TFUNCTION) return true;
  lua_pop(L, 1);
  return false;
}

int check_fd(lua_State *L, Loop *loop, int index) {
  Stream *stream = stream_test(L, loop, index);
  if (stream) return stream_check_open(L, stream, index)->fd;
  luaL_Stream *file = luaL_testudata(L, index, LUA_FILEHANDLE);
  if (file) {
    luaL_argcheck(L, file->closef, index, "the file is closed");
    return fileno(file->f);
  }
  if (lua_type(L, index) == LUA_TNUMBER) {
    lua_pushvalue(L, index);
  } else if (push_method(L, index, "getfd") || push_method(L, index, "pollfd")) {
    lua_pushvalue(L, index);
    lua_call(L, 1, 1);
  } else {
    luaL_typeerror(L, index, "fd, file, stream or object with :getfd()");
  }
  int is_integer = 0;
  lua_Integer fd = lua_tointegerx(L, -1, &is_integer);
  if (!is_integer || fd < 0 || fd > INT_MAX)
    luaL_argerror(L, index,
                  lua_pushfstring(L, "fd %s is closed or invalid", luaL_tolstring(L, -1, NULL)));
  lua_pop(L, 1);
  return (int)fd;
}

int check_signal(lua_State *L, int index) {
  int type = lua_type(L, index);
  if (type != LUA_TNUMBER && type != LUA_TSTRING) luaL_typeerror(L, index, "signal name or number");
  if (type == LUA_TNUMBER) {
    lua_Integer number = luaL_checkinteger(L, index);
    if (number >= 0 && number < NSIG) return (int)number;
  } else {
    int number = signal_from_name(lua_tostring(L, index));
    if (number && strlen(lua_tostring(L, index)) == lua_rawlen(L, index)) return number;
  }
  return luaL_argerror(L, index, lua_pushfstring(L, "unknown signal '%s'", lua_tostring(L, index)));
}

int push_failure(lua_State *L, const char *what, int error) {
  ErrorText text = error_text(error);
  lua_pushnil(L);
  lua_pushfstring(L, "%s%s%s", what ? what : "", what ? ": " : "", text.reason);
  lua_pushstring(L, text.code);
  return 3;
}
