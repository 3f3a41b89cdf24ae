#include "place.h"
#include "text.h"

#include <lauxlib.h>
#include <stdarg.h>

enum { SHOWN_DEPTH = 12, SHOWN_KEY = 40, PATH_SIZE = (SHOWN_DEPTH + 1) * (SHOWN_KEY + 4) };

static char *write_key(char *out, const char *key) {
  size_t shown = text_valid_length(key, strnlen(key, SHOWN_KEY));
  *out++ = '.';
  for (size_t i = 0; i < shown; i++)
    *out++ = (unsigned char)key[i] < ' ' || key[i] == '\x7f' ? '?' : key[i];
  return stpcpy(out, key[shown] ? "..." : "");
}

static char *write_path(char *out, const Place *place) {
  if (!place->parent) return stpcpy(out, "value");
  out = write_path(out, place->parent);
  if (place->depth > SHOWN_DEPTH) return stpcpy(out, place->depth == SHOWN_DEPTH + 1 ? "..." : "");
  if (place->key) return write_key(out, place->key);
  return out + snprintf(out, SHOWN_KEY, "[" LUA_INTEGER_FMT "]", place->index);
}

static const Place *same_table_above(const Place *place) {
  const Place *outer = place->parent;
  while (outer && outer->table != place->table)
    outer = outer->parent;
  return outer;
}

void place_refuse(lua_State *L, const Place *place, const char *reason, ...) {
  char path[PATH_SIZE], text[2 * PATH_SIZE];
  va_list arguments;
  va_start(arguments, reason);
  vsnprintf(text, sizeof text, reason, arguments);
  va_end(arguments);
  for (const Place *inner = place; inner->parent; inner = inner->parent) {
    const Place *outer = same_table_above(inner);
    if (!outer) continue;
    write_path(stpcpy(text, "is a cycle: it leads back to "), outer);
    place = inner;
  }
  write_path(path, place);
  luaL_error(L, "json.encode: %s %s", path, text);
  __builtin_unreachable();
}
