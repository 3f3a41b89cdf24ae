// From Lua values to text. Nothing here lets Lua collect garbage or call a metamethod before the
// text is complete. So no table changes, its strings stay put, and the scratch has a single user.
#include "json.h"
#include "numbers.h"
#include "place.h"
#include "text.h"

#include <math.h>
#include <stdlib.h>

enum { STACK_NEEDED = 8, FEW_MEMBERS = 16 };

// All that is needed to write a value, unless it is a table.
typedef struct {
  enum { IS_NULL, IS_FALSE, IS_TRUE, IS_INTEGER, IS_FLOAT, IS_STRING, IS_TABLE, IS_OTHER } kind;
  union {
    lua_Integer integer;
    lua_Number number;
    const char *text; // a string, or the name of another type
  };
  size_t length;
} Value;

typedef struct {
  const char *key;
  const char *name; // the key, or a repaired copy
  size_t length;    // of the name
  Value value;
} Member;

typedef struct {
  lua_State *L;
  Scratch *scratch;
  EncodeOptions options;
  size_t member_count; // of all the objects that are being written, the innermost last
  bool has_repaired_keys;
} Encoder;

static inline char *reserve(Encoder *encoder, size_t room) {
  return scratch_reserve(encoder->L, encoder->scratch, room);
}

static inline Member *member_at(const Encoder *encoder, size_t index) {
  return (Member *)encoder->scratch->members + index;
}

static inline void put(Encoder *encoder, const char *bytes, size_t length) {
  memcpy(reserve(encoder, length), bytes, length);
  encoder->scratch->next += length;
}

static inline void put_char(Encoder *encoder, char c) {
  put(encoder, &c, 1);
}

static inline void put_line_break(Encoder *encoder, int depth) {
  if (!encoder->options.indent) return;
  size_t spaces = (size_t)depth * encoder->options.indent;
  put_char(encoder, '\n');
  memset(reserve(encoder, spaces), ' ', spaces);
  encoder->scratch->next += spaces;
}

static void put_escape(Encoder *encoder, unsigned char c) {
  static const char LETTERS[128] = {['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
                                    ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'};
  static const char HEX[] = "0123456789ABCDEF";
  if (LETTERS[c])
    put(encoder, (char[]){'\\', LETTERS[c]}, 2);
  else
    put(encoder, (char[]){'\\', 'u', '0', '0', HEX[c >> 4], HEX[c & 15]}, 6);
}

static _Noreturn void refuse_bad_text(Encoder *encoder, const Place *place, const char *subject,
                                      size_t valid) {
  place_refuse(encoder->L, place,
               "%s not UTF-8 at byte %zu (invalid_utf8 = \"replace\" accepts it)", subject,
               valid + 1);
}

static void put_any_string(Encoder *encoder, const char *text, size_t length, const Place *place) {
  put_char(encoder, '"');
  for (const char *at = text, *end = text + length;;) {
    const char *special = text_skip_plain(at, end);
    encoder->scratch->next =
        text_copy(reserve(encoder, special - at + TEXT_COPY_SPARE), at, special, end);
    if (special == end) break;
    if ((signed char)*special >= 0) {
      put_escape(encoder, *special);
      at = special + 1;
    } else {
      if (!encoder->options.replace_invalid) refuse_bad_text(encoder, place, "is", special - text);
      put(encoder, TEXT_REPLACEMENT, strlen(TEXT_REPLACEMENT));
      at = special + text_broken_length(special, end);
    }
  }
  put_char(encoder, '"');
}

// Most strings are short and plain, and are quickest checked as they are copied.
static inline void put_string(Encoder *encoder, const char *text, size_t length,
                              const Place *place) {
  enum { SHORT = 16 };
  if (length < SHORT) {
    char *out = reserve(encoder, SHORT + 2);
    const char *at = text;
    for (*out++ = '"'; !TEXT_IS_SPECIAL((signed char)*at); at++) // it ends in a zero byte
      *out++ = *at;
    if (at == text + length) {
      *out = '"';
      encoder->scratch->next = out + 1;
      return;
    }
  }
  put_any_string(encoder, text, length, place);
}

// Reads the value on top of the stack.
static inline void read_value(lua_State *L, Value *value) {
  int type = lua_type(L, -1);
  if (type == LUA_TSTRING) {
    value->kind = IS_STRING;
    value->text = lua_tolstring(L, -1, &value->length);
  } else if (type == LUA_TNUMBER && lua_isinteger(L, -1)) {
    *value = (Value){IS_INTEGER, .integer = lua_tointeger(L, -1)};
  } else if (type == LUA_TNUMBER) {
    *value = (Value){IS_FLOAT, .number = lua_tonumber(L, -1)};
  } else if (type == LUA_TTABLE) {
    value->kind = IS_TABLE;
  } else if (type == LUA_TBOOLEAN) {
    value->kind = lua_toboolean(L, -1) ? IS_TRUE : IS_FALSE;
  } else if (type == LUA_TNIL || (type == LUA_TLIGHTUSERDATA && !lua_touserdata(L, -1))) {
    value->kind = IS_NULL;
  } else {
    *value = (Value){IS_OTHER, .text = lua_typename(L, type)};
  }
}

static void put_table(Encoder *encoder, Place *place);

// A table must be on top of the stack.
static void put_value(Encoder *encoder, const Value *value, Place *place) {
  lua_State *L = encoder->L;
  if (place->depth == MAX_DEPTH) // so that whatever is written can be read
    place_refuse(L, place, "is nested over %d levels deep", MAX_DEPTH);
  switch (value->kind) {
  case IS_NULL:
    put(encoder, "null", 4);
    break;
  case IS_FALSE:
    put(encoder, "false", 5);
    break;
  case IS_TRUE:
    put(encoder, "true", 4);
    break;
  case IS_INTEGER:
    encoder->scratch->next = integer_write(reserve(encoder, NUMBER_TEXT_SIZE), value->integer);
    break;
  case IS_FLOAT:
    if (!isfinite(value->number))
      place_refuse(L, place, "is %s, which JSON cannot hold",
                   isnan(value->number) ? "NaN" : "infinite");
    encoder->scratch->next = float_write(reserve(encoder, NUMBER_TEXT_SIZE), value->number);
    break;
  case IS_STRING:
    put_string(encoder, value->text, value->length, place);
    break;
  case IS_TABLE:
    put_table(encoder, place);
    break;
  case IS_OTHER:
    place_refuse(L, place, "is a %s, which JSON cannot hold", value->text);
  }
}

static _Noreturn void refuse_mixed(lua_State *L, const Place *place) {
  place_refuse(L, place, "is a mixed table: an array with string keys");
}

// The key under the top value, which must be an index.
static lua_Integer check_index(lua_State *L, const Place *place) {
  static const char WRONG[] = "has a key that is neither a string nor an index from 1";
  if (lua_isinteger(L, -2)) {
    lua_Integer index = lua_tointeger(L, -2);
    if (index < 1) place_refuse(L, place, "%s (" LUA_INTEGER_FMT ")", WRONG, index);
    return index;
  }
  if (lua_type(L, -2) == LUA_TSTRING) refuse_mixed(L, place);
  if (lua_type(L, -2) == LUA_TNUMBER)
    place_refuse(L, place, "%s (" LUA_NUMBER_FMT ")", WRONG, lua_tonumber(L, -2));
  place_refuse(L, place, "%s (%s)", WRONG, luaL_typename(L, -2));
}

// Writes and pops the top value, as the next item.
static inline void put_item(Encoder *encoder, Place *item) {
  Value value;
  read_value(encoder->L, &value);
  put_char(encoder, item->index++ ? ',' : '[');
  put_line_break(encoder, item->depth);
  item->table = NULL;
  put_value(encoder, &value, item);
  lua_pop(encoder->L, 1);
}

// The stack has the table, its first key and that key's value. Only the table stays.
static void put_array(Encoder *encoder, const Place *place) {
  lua_State *L = encoder->L;
  Place item = {.parent = place, .depth = place->depth + 1};
  lua_Integer count = 0;
  // Keys usually come in order, and then one pass both checks and writes them.
  do {
    if (check_index(L, place) == ++count && item.index + 1 == count)
      put_item(encoder, &item);
    else
      lua_pop(L, 1);
  } while (lua_next(L, -2));
  while (item.index < count) {
    if (lua_rawgeti(L, -1, item.index + 1) == LUA_TNIL)
      place_refuse(L, place,
                   "is a sparse array: index " LUA_INTEGER_FMT " is nil (json.null fills a hole)",
                   item.index + 1);
    put_item(encoder, &item);
  }
  put_line_break(encoder, place->depth);
  put_char(encoder, ']');
}

// For a key that is not all plain.
static void check_key(Encoder *encoder, Member *member, const Place *place) {
  if (strlen(member->key) != member->length)
    place_refuse(encoder->L, place, "has a key with a zero byte");
  size_t valid = text_valid_length(member->key, member->length);
  if (valid == member->length) return;
  if (!encoder->options.replace_invalid)
    refuse_bad_text(encoder, place, "has a key that is", valid);
  char *name = scratch_allocate(encoder->L, encoder->scratch, 3 * member->length + 1);
  member->length = text_repair(name, member->key, member->length);
  name[member->length] = '\0';
  member->name = name;
  encoder->has_repaired_keys = true;
}

// Notes the key and the value on top of the stack, and pops the value.
static void add_member(Encoder *encoder, const Place *place) {
  lua_State *L = encoder->L;
  if ((encoder->member_count + 1) * sizeof(Member) > encoder->scratch->members_size)
    scratch_grow_members(L, encoder->scratch);
  Member *member = member_at(encoder, encoder->member_count++);
  member->name = member->key = lua_tolstring(L, -2, &member->length);
  const char *end = member->key + member->length;
  if (text_skip_plain(member->key, end) != end) check_key(encoder, member, place);
  read_value(L, &member->value);
  lua_pop(L, 1);
}

static int compare_members(const void *a, const void *b) {
  const char *first = ((const Member *)a)->name, *second = ((const Member *)b)->name;
  int order = (unsigned char)*first - (unsigned char)*second;
  return order ? order : strcmp(first, second);
}

static void sort_members(Member *members, size_t count) {
  if (count > FEW_MEMBERS) {
    qsort(members, count, sizeof *members, compare_members);
    return;
  }
  for (size_t i = 1; i < count; i++) {
    Member moved = members[i];
    size_t at = i;
    for (; at > 0 && compare_members(&members[at - 1], &moved) > 0; at--)
      members[at] = members[at - 1];
    members[at] = moved;
  }
}

// The stack is as for put_array.
static void put_object(Encoder *encoder, const Place *place) {
  lua_State *L = encoder->L;
  size_t first = encoder->member_count;
  do {
    if (lua_type(L, -2) != LUA_TSTRING) {
      check_index(L, place);
      refuse_mixed(L, place);
    }
    add_member(encoder, place);
  } while (lua_next(L, -2));
  size_t end = encoder->member_count;
  sort_members(member_at(encoder, first), end - first);
  for (size_t i = first; i < end; i++) {
    const Member *member = member_at(encoder, i); // until a table inside it moves them
    if (encoder->has_repaired_keys && i > first && compare_members(member - 1, member) == 0)
      place_refuse(L, place, "has two keys that are the same once their bad UTF-8 is replaced");
    Place inner = {.parent = place, .key = member->name, .depth = place->depth + 1};
    put_char(encoder, i == first ? '{' : ',');
    put_line_break(encoder, inner.depth);
    put_string(encoder, member->name, member->length, place);
    put_char(encoder, ':');
    if (encoder->options.indent) put_char(encoder, ' ');
    bool is_table = member->value.kind == IS_TABLE;
    if (is_table) lua_getfield(L, -1, member->key); // it is there, so __index is not asked
    put_value(encoder, &member->value, &inner);
    if (is_table) lua_pop(L, 1);
  }
  encoder->member_count = first;
  put_line_break(encoder, place->depth);
  put_char(encoder, '}');
}

static bool is_marked_as_array(lua_State *L, int index) {
  if (!lua_getmetatable(L, index)) return false;
  bool is_marked = lua_rawequal(L, -1, ARRAY_METATABLE);
  lua_pop(L, 1);
  return is_marked;
}

static void put_table(Encoder *encoder, Place *place) {
  lua_State *L = encoder->L;
  // A cycle soon comes back to a landmark, so no table is compared with all those above it.
  place->table = lua_topointer(L, -1);
  if (place->parent && place->parent->landmark == place->table)
    place_refuse(L, place, "is a cycle");
  bool is_landmark = !place->parent || (place->depth & (place->depth - 1)) == 0;
  place->landmark = is_landmark ? place->table : place->parent->landmark;

  luaL_checkstack(L, STACK_NEEDED, "json.encode");
  lua_pushnil(L);
  if (!lua_next(L, -2))
    put(encoder, is_marked_as_array(L, -1) ? "[]" : "{}", 2);
  else if (lua_type(L, -2) != LUA_TSTRING || is_marked_as_array(L, -3))
    put_array(encoder, place);
  else
    put_object(encoder, place);
}

void encode_top(lua_State *L, Scratch *scratch, EncodeOptions options) {
  Encoder encoder = {.L = L, .scratch = scratch, .options = options};
  scratch_reset(scratch); // after an error
  Value value;
  read_value(L, &value);
  put_value(&encoder, &value, &(Place){0});
  scratch_push_text(L, scratch);
}
