#include "core/http/url.h"

static int hex_value(char c) {
  if (c >= '0' && c <= '9') return c - '0';
  c = ascii_lower(c);
  return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

static bool is_escape(const char *at, const char *end) {
  return *at == '%' && end - at >= 3 && hex_value(at[1]) >= 0 && hex_value(at[2]) >= 0;
}

static inline char take_byte(const char **at, const char *end) {
  const char *start = (*at)++;
  if (!is_escape(start, end)) return *start;
  *at += 2;
  return (char)(hex_value(start[1]) * 16 + hex_value(start[2]));
}

size_t url_decode(Span text, bool is_form, char *into) {
  size_t length = 0;
  for (const char *at = text.bytes, *end = span_end(text); at < end;) {
    bool is_space = is_form && *at == '+';
    char byte = take_byte(&at, end);
    into[length++] = (char)(is_space ? ' ' : byte);
  }
  return length;
}

bool url_equals(Span escaped, Span plain) {
  const char *at = escaped.bytes;
  const char *end = span_end(escaped);
  for (size_t i = 0; i < plain.length; i++)
    if (at == end || take_byte(&at, end) != plain.bytes[i]) return false;
  return at == end;
}

static const char *check_path(Span path) {
  static const char CLIMBS[] = "the path has a '..' segment";
  int dots = 0; // in this segment, or -1 if it has anything else
  for (const char *at = path.bytes, *end = span_end(path); at < end;) {
    if (*at == '%' && !is_escape(at, end)) return "the path has a bad percent escape";
    char byte = take_byte(&at, end);
    if (byte == '\0') return "the path has a NUL";
    if (byte == '/' && dots == 2) return CLIMBS;
    dots = byte == '/' ? 0 : byte == '.' && dots >= 0 ? dots + 1 : -1;
  }
  return dots == 2 ? CLIMBS : NULL;
}

static bool skip_prefix(Span *text, Span prefix) {
  if (text->length < prefix.length || !span_is((Span){text->bytes, prefix.length}, prefix))
    return false;
  *text = span_between(text->bytes + prefix.length, span_end(*text));
  return true;
}

const char *url_split(Span target, Span *path, Span *query) {
  target = span_cut(&(Span){target.bytes, target.length}, '#');
  *query = target;
  *path = span_cut(query, '?');
  if (!query->bytes) *query = (Span){span_end(target), 0};
  if (path->length > 0 && path->bytes[0] == '/') return check_path(*path);
  if (span_equals(target, SPAN("*"))) return NULL;
  // A proxy's client sends a whole URL, which a server must take too.
  if (!skip_prefix(path, SPAN("http://")) && !skip_prefix(path, SPAN("https://")))
    return "the target must begin with '/'";
  const char *slash = memchr(path->bytes, '/', path->length);
  *path = slash ? span_between(slash, span_end(*path)) : (Span){path->bytes - 1, 1};
  return check_path(*path);
}
