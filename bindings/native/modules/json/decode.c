// From text to Lua values. Each read_ function pushes one value and returns where it ended. The
// zero byte after the text stops every scan, so only strings look at the length.
#include "json.h"
#include "key_cache.h"
#include "numbers.h"
#include "text.h"

#include <float.h>
#include <math.h>

// A container's first values wait on the Lua stack, so that most tables are made at their final
// size. MAX_DEPTH times this much must fit on a stack.
enum { WAITING_VALUES = 256, STACK_STEP = 16, STACK_SPARE = 8, SHOWN_TOKEN = 20 };

// Calls for each key and each value would be a good part of the work.
#define ALWAYS_INLINE inline __attribute__((always_inline))

// Below this length, few keys repeat, and a cache of them costs more than it saves.
enum { SHORT_TEXT = 512 };

typedef struct {
  lua_State *L;
  Scratch *scratch;
  const char *start, *end;
  KeyCache *keys; // NULL for a short text
} Decoder;

static bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

static bool is_word(char c) {
  return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '.' || c == '-' ||
         c == '+';
}

// Raises about the bytes from `token` up to `stop`. The position is that of the last of them.
static _Noreturn void fail(const Decoder *decoder, const char *token, const char *stop,
                           const char *reason) {
  if (stop > decoder->end) stop = decoder->end;
  lua_Integer line = 1, column = 0;
  for (const char *at = decoder->start; at < stop; at++) {
    bool ends_line = *at == '\n' && (at + 1 < stop || token == stop);
    line += ends_line;
    column = ends_line ? 0 : column + ((*at & 0xC0) != 0x80);
  }
  char shown[SHOWN_TOKEN + 1] = "";
  if (stop - token > SHOWN_TOKEN) token = stop - SHOWN_TOKEN;
  for (int i = 0; token + i < stop; i++)
    shown[i] = token[i] < ' ' || token[i] > '~' ? '?' : token[i];
  luaL_error(decoder->L,
             shown[0] ? "json.decode: line %I, column %I: %s near '%s'"
                      : "json.decode: line %I, column %I: %s near end of file",
             line, column, reason, shown);
  __builtin_unreachable();
}

// Raises about the word or the character at `at`.
static _Noreturn void fail_at(const Decoder *decoder, const char *at, const char *reason) {
  const char *stop = at + 1;
  while (is_word(*at) && is_word(*stop))
    stop++;
  if ((signed char)*at < 0 && text_skip_plain_mixed(at, decoder->end) == at)
    reason = "text is not UTF-8";
  fail(decoder, at, stop, reason);
}

static inline const char *skip_space(const char *at) {
  while ((unsigned char)*at <= ' ' && (*at == ' ' || *at == '\n' || *at == '\t' || *at == '\r'))
    at++;
  return at;
}

// The value of the "\uXXXX" at `escape`.
static unsigned read_code_unit(const Decoder *decoder, const char *escape) {
  unsigned unit = 0;
  for (const char *at = escape + 2; at < escape + 6; at++) {
    unsigned letter = (unsigned)(*at | 0x20) - 'a';
    if (!is_digit(*at) && letter > 5) fail(decoder, escape, at + 1, "invalid escape");
    unit = unit << 4 | (is_digit(*at) ? (unsigned)*at - '0' : letter + 10);
  }
  return unit;
}

static char *put_utf8(char *out, unsigned point) {
  static const unsigned char LEADS[] = {0x00, 0xC0, 0xE0, 0xF0};
  int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  *out++ = (char)(LEADS[more] | point >> 6 * more);
  while (more-- > 0)
    *out++ = (char)(0x80 | (point >> 6 * more & 0x3F));
  return out;
}

// Writes the character of the escape at `at` to `*out`, and returns the end of the escape.
static const char *unescape(const Decoder *decoder, const char *at, char **out, bool is_key) {
  static const char MEANINGS[256] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                     ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
  char meaning = MEANINGS[(unsigned char)at[1]];
  if (meaning) {
    *(*out)++ = meaning;
    return at + 2;
  }
  if (at[1] != 'u') fail(decoder, at, at + 2, "invalid escape");
  unsigned point = read_code_unit(decoder, at);
  const char *next = at + 6;
  if (point == 0 && is_key) fail(decoder, at, next, "a key has a zero byte");
  if (point >= 0xD800 && point <= 0xDFFF) {
    unsigned low = next[0] == '\\' && next[1] == 'u' ? read_code_unit(decoder, next) : 0;
    if (point >= 0xDC00 || low < 0xDC00 || low > 0xDFFF)
      fail(decoder, at, next, "invalid Unicode: half of a surrogate pair");
    point = 0x10000 + ((point - 0xD800) << 10 | (low - 0xDC00));
    next += 6;
  }
  *out = put_utf8(*out, point);
  return next;
}

// Goes on with a string that is plain from `plain` up to `at`.
static const char *read_escaped(const Decoder *decoder, const char *plain, const char *at,
                                bool is_key) {
  Scratch *scratch = decoder->scratch;
  scratch_reset(scratch); // after an error
  for (const char *end = decoder->end;; at = text_skip_plain(plain, end)) {
    char *out = scratch_reserve(decoder->L, scratch, at - plain + TEXT_COPY_SPARE);
    out = text_copy(out, plain, at, end);
    bool is_escape = *at == '\\';
    if (is_escape) plain = unescape(decoder, at, &out, is_key);
    scratch->next = out;
    if (!is_escape) break;
  }
  if (at == decoder->end) fail_at(decoder, at, "unfinished string");
  if (*at != '"') fail_at(decoder, at, "control character in a string");
  scratch_push_text(decoder->L, scratch);
  return at + 1;
}

static inline const char *read_string(const Decoder *decoder, const char *quote) {
  const char *first = quote + 1, *at = text_skip_plain(first, decoder->end);
  if (*at != '"') return read_escaped(decoder, first, at, false);
  lua_pushlstring(decoder->L, first, at - first);
  return at + 1;
}

// The keys of one object so far. Those with different hashes are surely different.
typedef struct {
  uint64_t hashes; // a bit for each
  bool may_repeat;
} KeysSeen;

static ALWAYS_INLINE const char *read_key(const Decoder *decoder, const char *quote,
                                          KeysSeen *seen) {
  const char *first = quote + 1, *at = text_skip_plain(first, decoder->end);
  if (*at != '"') {
    seen->may_repeat = true;
    return read_escaped(decoder, first, at, true);
  }
  size_t length = at - first;
  unsigned hash = key_hash(first, length);
  seen->may_repeat |= seen->hashes >> hash & 1;
  seen->hashes |= (uint64_t)1 << hash;
  if (decoder->keys)
    key_cache_push(decoder->L, decoder->keys, hash, first, length, decoder->end);
  else
    lua_pushlstring(decoder->L, first, length);
  return at + 1;
}

// Steps over one digit or more, and appends them to `*value`, which may wrap around.
static inline const char *take_digits(const Decoder *decoder, const char *number, const char *at,
                                      uint64_t *value) {
  if (!is_digit(*at)) fail_at(decoder, number, "invalid number");
  for (; is_digit(*at); at++)
    *value = *value * 10 + (*at - '0');
  return at;
}

static void push_float(const Decoder *decoder, const char *number, const char *end) {
  lua_State *L = decoder->L;
  double value;
  if (!float_read(number, end, &value)) {
    // Lua's slower conversion tells what is too large from what rounds to zero.
    lua_pushlstring(L, number, end - number);
    int is_number;
    value = lua_tonumberx(L, -1, &is_number);
    lua_pop(L, 1);
    if (!is_number || isinf(value)) fail(decoder, number, end, "number beyond a float's range");
  }
  lua_pushnumber(L, value);
}

static ALWAYS_INLINE const char *read_number(const Decoder *decoder, const char *number) {
  enum { MOST_DIGITS = 19 }; // that cannot wrap around
  static const double POWERS_OF_TEN[DBL_DIG] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6, 1e7,
                                                1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
  bool is_negative = *number == '-';
  uint64_t value = 0;
  const char *digits = number + is_negative, *at = take_digits(decoder, number, digits, &value);
  if (*digits == '0' && at - digits > 1) fail_at(decoder, number, "invalid number");
  if (*at != '.' && (*at | 0x20) != 'e') {
    if (at - digits > MOST_DIGITS || value > (uint64_t)INT64_MAX + is_negative)
      fail(decoder, number, at, "too big integer");
    lua_pushinteger(decoder->L, (lua_Integer)(is_negative ? 0 - value : value));
    return at;
  }
  if (*at == '.') {
    const char *fraction = at + 1;
    at = take_digits(decoder, number, fraction, &value);
    if (at - digits - 1 <= DBL_DIG && (*at | 0x20) != 'e' && FLT_EVAL_METHOD == 0) {
      // Both are exact, so their quotient is rounded as it should be.
      double size = (double)(int64_t)value / POWERS_OF_TEN[at - fraction];
      lua_pushnumber(decoder->L, is_negative ? -size : size);
      return at;
    }
  }
  if ((*at | 0x20) == 'e')
    at = take_digits(decoder, number, at + 1 + (at[1] == '+' || at[1] == '-'), &value);
  push_float(decoder, number, at);
  return at;
}

static ALWAYS_INLINE const char *read_value(const Decoder *decoder, const char *at, int depth);

// Makes sure of the stack for the next few items, when `count` of them have been read.
static inline void reserve_stack(const Decoder *decoder, lua_Integer count) {
  if (count % STACK_STEP == 0)
    luaL_checkstack(decoder->L, 2 * STACK_STEP + STACK_SPARE, "json.decode");
}

// Steps over what follows an item: a comma, or the `closer`, which sets `*is_last`.
static inline const char *end_item(const Decoder *decoder, const char *at, char closer,
                                   bool *is_last) {
  at = skip_space(at);
  *is_last = *at == closer;
  if (*is_last) return at + 1;
  if (*at != ',')
    fail_at(decoder, at, closer == ']' ? "',' or ']' expected" : "',' or '}' expected");
  return skip_space(at + 1);
}

static const char *read_array(const Decoder *decoder, const char *at, int depth) {
  lua_State *L = decoder->L;
  bool is_last = *at == ']';
  at += is_last;
  int waiting = 0;
  lua_pushnil(L); // the table's place
  for (; !is_last && waiting < WAITING_VALUES; waiting++) {
    reserve_stack(decoder, waiting);
    at = end_item(decoder, read_value(decoder, at, depth), ']', &is_last);
  }
  lua_createtable(L, waiting, 0);
  lua_copy(L, -1, -waiting - 2);
  lua_pop(L, 1);
  for (int index = waiting; index > 0; index--)
    lua_rawseti(L, -index - 1, index);
  for (lua_Integer index = waiting + 1; !is_last; index++) {
    at = end_item(decoder, read_value(decoder, at, depth), ']', &is_last);
    lua_rawseti(L, -2, index);
  }
  lua_pushvalue(L, ARRAY_METATABLE);
  lua_setmetatable(L, -2);
  return at;
}

// Pushes a key and its value.
static ALWAYS_INLINE const char *read_member(const Decoder *decoder, const char *at, int depth,
                                             KeysSeen *seen, bool *is_last) {
  if (*at != '"') fail_at(decoder, at, "a key in double quotes expected");
  at = skip_space(read_key(decoder, at, seen));
  if (*at != ':') fail_at(decoder, at, "':' expected");
  return end_item(decoder, read_value(decoder, skip_space(at + 1), depth), '}', is_last);
}

static const char *read_object(const Decoder *decoder, const char *at, int depth) {
  lua_State *L = decoder->L;
  bool is_last = *at == '}';
  at += is_last;
  int waiting = 0;
  KeysSeen seen = {0};
  lua_pushnil(L); // the table's place
  for (; !is_last && waiting < WAITING_VALUES / 2; waiting++) {
    reserve_stack(decoder, waiting);
    at = read_member(decoder, at, depth, &seen, &is_last);
  }
  int table = lua_gettop(L) - 2 * waiting;
  lua_createtable(L, 0, waiting);
  lua_replace(L, table);
  if (seen.may_repeat) { // in the text's order, so that the last of them counts
    for (int key = table + 1; key < table + 2 * waiting; key += 2) {
      lua_pushvalue(L, key);
      lua_pushvalue(L, key + 1);
      lua_rawset(L, table);
    }
    lua_settop(L, table);
  } else {
    for (; waiting > 0; waiting--)
      lua_rawset(L, table);
  }
  while (!is_last) {
    at = read_member(decoder, at, depth, &seen, &is_last);
    lua_rawset(L, table);
  }
  return at;
}

static inline const char *skip_word(const Decoder *decoder, const char *at, const char *word) {
  size_t length = strlen(word);
  if ((size_t)(decoder->end - at) < length || memcmp(at, word, length) != 0)
    fail_at(decoder, at, "a value expected");
  return at + length;
}

static ALWAYS_INLINE const char *read_value(const Decoder *decoder, const char *at, int depth) {
  if (depth == MAX_DEPTH) fail_at(decoder, at, "maximum parsing depth reached");
  switch (*at) {
  case '"':
    return read_string(decoder, at);
  case '{':
    return read_object(decoder, skip_space(at + 1), depth + 1);
  case '[':
    return read_array(decoder, skip_space(at + 1), depth + 1);
  case 't':
    lua_pushboolean(decoder->L, true);
    return skip_word(decoder, at, "true");
  case 'f':
    lua_pushboolean(decoder->L, false);
    return skip_word(decoder, at, "false");
  case 'n':
    lua_pushlightuserdata(decoder->L, NULL);
    return skip_word(decoder, at, "null");
  default:
    if (*at != '-' && !is_digit(*at)) fail_at(decoder, at, "a value expected");
    return read_number(decoder, at);
  }
}

void decode_text(lua_State *L, Scratch *scratch, const char *text, size_t length) {
  static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";
  size_t mark = strlen(BYTE_ORDER_MARK);
  bool has_mark = length >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0;
  KeyCache keys;
  const Decoder decoder = {L, scratch, text + (has_mark ? mark : 0), text + length,
                           length < SHORT_TEXT ? NULL : key_cache_open(L, &keys)};
  const char *at = skip_space(read_value(&decoder, skip_space(decoder.start), 0));
  if (at != decoder.end) fail_at(&decoder, at, "end of file expected");
}
