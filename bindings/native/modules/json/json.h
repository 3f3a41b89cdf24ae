// evhost.json: text to Lua values and back, each in one pass and with no tree between.
#pragma once

#include "scratch.h"

#include <lauxlib.h>
#include <stdbool.h>
#include <stddef.h>

// The first upvalue of the module's functions.
#define ARRAY_METATABLE lua_upvalueindex(1)

enum { MAX_DEPTH = 2048, MAX_INDENT = 31 };

// Pushes the value of `text`, which must be followed by a zero byte, or raises.
void decode_text(lua_State *L, Scratch *scratch, const char *text, size_t length);

typedef struct {
  bool replace_invalid;
  int indent;
} EncodeOptions;

// Pushes the text of the value on top of the stack, or raises.
void encode_top(lua_State *L, Scratch *scratch, EncodeOptions options);
