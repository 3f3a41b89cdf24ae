// Tables with fixed fields, as bytes that can be stored: the same on every machine and in every
// release. An integer is a varint; a string is its size as one of those, and its bytes.
#pragma once

#include <lua.h>

// layout(integer_names, string_names) -> encode, decode
//   encode(table, suffix, unit) -> the fields, then `suffix`, then zeros up to a multiple of `unit`
//   decode(bytes, offset, table) -> the offset after the fields, or nil if they are cut short
int layout_new(lua_State *L);
