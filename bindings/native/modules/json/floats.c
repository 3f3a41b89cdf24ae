// jansson prints every float with 17 digits, which turns 19.99 into 19.989999999999998.
#include "json.h"

#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// The digits and the scale are exact, so their quotient is rounded as strtod would round it.
bool float_is_short(double number) {
  double size = fabs(number), scale = 1;
  if (size < 1e-4 || size >= 1e14) return size == 0;
  while (size * scale < 1e14)
    scale *= 10;
  int64_t digits = (int64_t)(size * scale + 0.5);
  return (double)digits / scale == size;
}

static size_t string_length(const char *quoted) {
  size_t length = 1;
  while (quoted[length] != '"')
    length += 1 + (quoted[length] == '\\');
  return length + 1;
}

// Writes a shorter form of the number to `out`, which may overlap it. Returns its length, or 0.
static size_t shorten(const char *number, size_t length, char *out) {
  if (length <= DBL_DIG || !memchr(number, '.', length)) return 0;
  double value = strtod(number, NULL);
  for (int digits = DBL_DIG; digits < DBL_DECIMAL_DIG; digits++) {
    char brief[32];
    size_t size = (size_t)snprintf(brief, sizeof brief, "%.*g", digits, value);
    bool still_float = strpbrk(brief, ".e");
    if (size >= length || !still_float || strtod(brief, NULL) != value) continue;
    memcpy(out, brief, size);
    return size;
  }
  return 0;
}

void shorten_floats(char *text) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); // a script's may have a decimal comma
  if (!plain) return;
  locale_t previous = uselocale(plain);
  char *out = text;
  while (*text) {
    bool number = *text >= '0' && *text <= '9';
    size_t length = number ? strspn(text, "0123456789.e+-") : 1;
    if (*text == '"') length = string_length(text);
    size_t written = number ? shorten(text, length, out) : 0;
    if (!written) memmove(out, text, written = length);
    out += written;
    text += length;
  }
  *out = '\0';
  uselocale(previous);
  freelocale(plain);
}
