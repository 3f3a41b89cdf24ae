#include "core/loop/duration.h"

#include <math.h>
#include <string.h>
#include <strings.h>

typedef struct {
  const char *at, *end;
} Text;

// The first of each is its symbol. The longer names also take an s.
static const struct {
  const char *names[4];
  double seconds;
} UNITS[] = {
    {{"ms", "msec", "milli", "millisecond"}, 1e-3},
    {{"s", "sec", "second"}, 1},
    {{"m", "min", "minute"}, 60},
    {{"h", "hr", "hour"}, 3600},
    {{"d", "day"}, 86400},
    {{"w", "wk", "week"}, 604800},
    {{"us", "usec", "micro", "microsecond"}, 1e-6},
    {{"ns", "nsec", "nano", "nanosecond"}, 1e-9},
};
enum { MOST_NAMES = sizeof UNITS->names / sizeof *UNITS->names };

static void skip_blanks(Text *text) {
  while (text->at < text->end && (*text->at == ' ' || (*text->at >= '\t' && *text->at <= '\r')))
    text->at++;
}

// Not strtod, which follows the locale and takes "inf", hex and exponents.
static double read_number(Text *text) {
  double digits = 0;
  double scale = 1;
  bool has_digit = false;
  bool has_point = false;
  for (; text->at < text->end; text->at++) {
    if (*text->at == '.' && !has_point) {
      has_point = true;
    } else if (*text->at >= '0' && *text->at <= '9') {
      has_digit = true;
      digits = digits * 10 + (*text->at - '0');
      scale *= has_point ? 10 : 1;
    } else {
      break;
    }
  }
  return has_digit ? digits / scale : NAN;
}

static Text read_word(Text *text) {
  const char *start = text->at;
  while (text->at < text->end && (*text->at | 0x20) >= 'a' && (*text->at | 0x20) <= 'z')
    text->at++;
  return (Text){start, text->at};
}

static bool is_word(Text word, const char *name) {
  size_t length = (size_t)(word.end - word.at);
  return strlen(name) == length && strncasecmp(name, word.at, length) == 0;
}

static double read_unit(Text *text) {
  enum { UNIT_COUNT = sizeof UNITS / sizeof *UNITS };
  Text word = read_word(text);
  for (size_t i = 0; i < UNIT_COUNT; i++)
    if (is_word(word, UNITS[i].names[0])) return UNITS[i].seconds;
  if (word.end > word.at && (word.end[-1] | 0x20) == 's') word.end--;
  for (size_t i = 0; i < UNIT_COUNT; i++)
    for (size_t j = 1; j < MOST_NAMES && UNITS[i].names[j]; j++)
      if (is_word(word, UNITS[i].names[j])) return UNITS[i].seconds;
  return NAN;
}

// What stands between the parts of "1 day, 2 hours and 5 minutes".
static void skip_joint(Text *text) {
  text->at += text->at < text->end && *text->at == ',';
  skip_blanks(text);
  Text ahead = *text;
  if (is_word(read_word(&ahead), "and")) *text = ahead;
  skip_blanks(text);
}

bool duration_parse(const char *bytes, size_t length, double *seconds) {
  Text text = {bytes, bytes + length};
  skip_blanks(&text);
  bool negative = text.at < text.end && *text.at == '-';
  text.at += negative;
  double total = 0;
  bool first = true;
  do {
    if (!first) skip_joint(&text);
    double number = read_number(&text);
    skip_blanks(&text);
    // A bare number is seconds only when it stands alone: "1h30" could mean either.
    double unit = first && text.at == text.end ? 1 : read_unit(&text);
    total += unit < 1 ? number / round(1 / unit) : number * unit; // so that "70ms" equals 0.07
    skip_blanks(&text);
    first = false;
  } while (text.at < text.end && !isnan(total));
  *seconds = negative ? -total : total;
  return !isnan(total);
}
