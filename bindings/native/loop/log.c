#include "native/loop/log.h"

#include <lauxlib.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/log/log_line.h"
#include "core/log/secrets.h"
#include "native/loop/arguments.h"

enum { AT_MESSAGE = 1, AT_FIELDS, MOST_FIELDS = 32 };

typedef struct {
  LogText name, value;
  bool is_bare;
} Field;

// The text stays on the stack.
static LogText push_text(lua_State *L, int index) {
  LogText text;
  text.bytes = luaL_tolstring(L, index, &text.length);
  return text;
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const Field *)a)->name.bytes, ((const Field *)b)->name.bytes);
}

static size_t read_fields(lua_State *L, Field *fields) {
  if (lua_isnil(L, AT_FIELDS)) return 0;
  luaL_checktype(L, AT_FIELDS, LUA_TTABLE);
  luaL_checkstack(L, 4 * MOST_FIELDS + LUA_MINSTACK, NULL);
  size_t count = 0;
  for (lua_pushnil(L); lua_next(L, AT_FIELDS); lua_pushvalue(L, -4)) {
    luaL_argcheck(L, count < MOST_FIELDS, AT_FIELDS, "too many fields");
    Field *field = &fields[count++];
    field->is_bare =
        lua_isboolean(L, -1) || (lua_type(L, -1) == LUA_TNUMBER && isfinite(lua_tonumber(L, -1)));
    int value = lua_gettop(L);
    field->name = push_text(L, value - 1);
    field->value = push_text(L, value);
  }
  qsort(fields, count, sizeof *fields, by_name);
  return count;
}

// Takes a field out of the list. Its bytes are NULL if it wasn't there.
static LogText extract(Field *fields, size_t *count, const char *name) {
  for (size_t i = 0; i < *count; i++) {
    if (strcmp(fields[i].name.bytes, name) != 0) continue;
    LogText value = fields[i].value;
    memmove(&fields[i], &fields[i + 1], (--*count - i) * sizeof *fields);
    return value;
  }
  return (LogText){0};
}

// All that can raise comes before the line is begun.
static int l_write(lua_State *L) {
  luaL_checkany(L, AT_MESSAGE);
  check_no_more(L, AT_FIELDS);
  lua_settop(L, AT_FIELDS);
  LogText message = push_text(L, AT_MESSAGE);
  Field fields[MOST_FIELDS];
  size_t count = read_fields(L, fields);
  LogText job = extract(fields, &count, "job");
  LogText traceback = extract(fields, &count, "traceback");
  LogLine line = log_begin(lua_tostring(L, lua_upvalueindex(1)), job, message);
  for (size_t i = 0; i < count; i++)
    log_add_field(&line, fields[i].name, fields[i].value, fields[i].is_bare);
  if (traceback.length) log_add_block(&line, "traceback", traceback);
  log_end(&line);
  return 0;
}

static int l_escape(lua_State *L) {
  LogText text;
  text.bytes = luaL_checklstring(L, 1, &text.length);
  check_no_more(L, 1);
  enum { LONGEST_ESCAPE = 4 }; // for each byte
  luaL_Buffer result;
  Buffer escaped = {.capacity = LONGEST_ESCAPE * text.length};
  escaped.bytes = luaL_buffinitsize(L, &result, escaped.capacity);
  log_escape(&escaped, text, false);
  luaL_pushresultsize(&result, escaped.end);
  return 1;
}

static int l_set_format(lua_State *L) {
  static const char *const FORMATS[] = {"text", "json", NULL};
  check_no_more(L, 1);
  log_use_json(luaL_checkoption(L, 1, NULL, FORMATS) == 1);
  return 0;
}

static int l_secret(lua_State *L) {
  size_t length = 0;
  luaL_checktype(L, 1, LUA_TSTRING);
  const char *text = lua_tolstring(L, 1, &length);
  check_no_more(L, 1);
  if (!secrets_add(text, length)) raise_out_of_memory(L);
  return 1;
}

static int l_mask(lua_State *L) {
  size_t length = 0;
  const char *text = luaL_checklstring(L, 1, &length);
  lua_settop(L, 1);
  Buffer masked = {0};
  if (!secrets_mask(text, length, &masked)) return 1;
  lua_pushlstring(L, buffer_front(&masked), buffer_length(&masked));
  buffer_free(&masked);
  return 1;
}

const luaL_Reg LOG_FUNCTIONS[] = {{"secret", l_secret}, {NULL, NULL}};
const luaL_Reg LOG_INTERNALS[] = {{"mask", l_mask}, {NULL, NULL}};

int log_open(lua_State *L) {
  static const luaL_Reg FUNCTIONS[] = {
      {"escape", l_escape}, {"set_format", l_set_format}, {NULL, NULL}};
  static const char *const LEVELS[] = {"info", "warn", "error"};
  luaL_getsubtable(L, LUA_REGISTRYINDEX,
                   "evhost.log"); // the same table, however often it is opened
  luaL_setfuncs(L, FUNCTIONS, 0);
  for (size_t i = 0; i < sizeof LEVELS / sizeof *LEVELS; i++) {
    lua_pushstring(L, LEVELS[i]);
    lua_pushcclosure(L, l_write, 1);
    lua_setfield(L, -2, LEVELS[i]);
  }
  return 1;
}
