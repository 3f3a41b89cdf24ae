// evhost.json: Lua values to and from jansson's trees.
#ifndef EVHOST_JSON_H
#define EVHOST_JSON_H

#include <jansson.h>
#include <lauxlib.h>
#include <stdbool.h>
#include <stddef.h>

// Upvalues of encode and decode.
#define ARRAY_METATABLE lua_upvalueindex(1)
#define SCRATCH_METATABLE lua_upvalueindex(2)

struct arena {
  struct block *newest;
};

void arena_install(void);
// Until it is called with NULL, jansson allocates there and frees nothing. Call no Lua meanwhile.
void arena_use(struct arena *arena);
void arena_free(struct arena *arena);

// What one call holds outside Lua. It is a to-be-closed value, so an error frees it too.
struct scratch {
  struct arena arena;
  json_t *tree; // in the arena
  char *text;
};

// Builds `scratch->tree` from the value at `index`, or raises. Returns whether it holds a
// float that is not short.
bool build_tree(lua_State *L, int index, struct scratch *scratch, bool replace_invalid);

// True only if DBL_DIG digits, with no exponent, give the number back.
bool float_is_short(double number);

// Cuts each float of jansson's output, in place, to the fewest digits that keep its value.
void shorten_floats(char *text);

// How many bytes at the start of `text` are UTF-8.
size_t utf8_valid_length(const char *text, size_t length);
// Pushes and returns `text` with U+FFFD for each broken sequence.
const char *utf8_push_repaired(lua_State *L, const char *text, size_t *length);

#endif
