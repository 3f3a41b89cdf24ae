// Reads the kinds of argument that many calls take, and shapes their failures.
#pragma once

#include "native/loop/state.h"

// A duration in seconds. Raises, calling the argument `name`, if it is none.
double check_seconds(lua_State *L, int index, const char *name);

static inline Nanos check_duration(lua_State *L, int index, const char *name) {
  return nanos_from_seconds(check_seconds(L, index, name));
}

void refuse_more_arguments(lua_State *L, int last);

// Raises if anything but nil follows the argument `last`: it might be meant as a timeout.
static inline void check_no_more(lua_State *L, int last) {
  if (lua_gettop(L) > last) refuse_more_arguments(L, last);
}

// Anything callable.
void check_callback(lua_State *L, int index);

// An integer, a Lua file, a stream, or an object with :getfd() or :pollfd(). May run Lua.
int check_fd(lua_State *L, Loop *loop, int index);

// A name or a number.
int check_signal(lua_State *L, int index);

// Pushes nil, "what: reason" and the name of the errno. `what` may be NULL.
int push_failure(lua_State *L, const char *what, int error);

// duration(value) -> seconds | nil, message
int arguments_duration(lua_State *L);

int arguments_is_callable(lua_State *L);
