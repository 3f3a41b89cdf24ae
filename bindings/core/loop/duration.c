#include "core/loop/duration.h"

#include <math.h>
#include <string.h>
#include <strings.h>

typedef struct {
  const char *at, *end;
} Text;

static const struct {
  const char *name;
  double seconds;
} UNITS[] = {{"ms", 1e-3},  {"s", 1},     {"m", 60},    {"h", 3600}, {"d", 86400},
             {"w", 604800}, {"us", 1e-6}, {"ns", 1e-9}, {"min", 60}, {"sec", 1}};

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

static double read_unit(Text *text) {
  const char *name = text->at;
  while (text->at < text->end && (*text->at | 0x20) >= 'a' && (*text->at | 0x20) <= 'z')
    text->at++;
  size_t length = (size_t)(text->at - name);
  for (size_t i = 0; i < sizeof UNITS / sizeof *UNITS; i++)
    if (strlen(UNITS[i].name) == length && strncasecmp(UNITS[i].name, name, length) == 0)
      return UNITS[i].seconds;
  return NAN;
}

bool duration_parse(const char *bytes, size_t length, double *seconds) {
  Text text = {bytes, bytes + length};
  skip_blanks(&text);
  bool negative = text.at < text.end && *text.at == '-';
  text.at += negative;
  double total = 0;
  bool first = true;
  do {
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
