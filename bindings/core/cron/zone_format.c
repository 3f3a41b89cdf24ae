// strftime knows only the process's own zone, so the conversions that need ours are made here.
#include "core/cron/calendar.h"
#include "core/cron/zone.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LONGEST_CONVERSION = 16, LONGEST_PIECE = 256 };

struct instant {
  int64_t time;
  struct zone_clock clock;
  struct tm fields;
};

static struct tm fields_of(int64_t local) {
  int64_t day = calendar_day_of(local);
  struct date date = calendar_date(day);
  int second = (int)(local - day * SECONDS_A_DAY);
  return (struct tm){.tm_year = date.year - 1900,
                     .tm_mon = date.month - 1,
                     .tm_mday = date.day,
                     .tm_hour = second / 3600,
                     .tm_min = second / 60 % 60,
                     .tm_sec = second % 60,
                     .tm_wday = calendar_weekday(day),
                     .tm_yday = (int)(day - calendar_day((struct date){date.year, 1, 1}))};
}

// Returns the end of what it wrote. snprintf would take most of the time of a default format.
static char *put(char *out, const char *before, int two_digits) {
  if (*before) *out++ = *before;
  *out++ = (char)('0' + two_digits / 10);
  *out++ = (char)('0' + two_digits % 10);
  return out;
}

static char *put_offset(char *out, int offset, const char *separator) {
  int minutes = abs(offset) / 60;
  return put(put(out, offset <= -60 ? "-" : "+", minutes / 60), separator, minutes % 60);
}

// `conversion` is a percent sign, any flags, and a letter.
static int convert(char *piece, const char *conversion, size_t length, const struct instant *at) {
  switch (conversion[length - 1]) {
  case 's':
    return snprintf(piece, LONGEST_PIECE, "%" PRId64, at->time);
  case 'Z':
    return snprintf(piece, LONGEST_PIECE, "%s", at->clock.abbreviation);
  case 'z':
    return (int)(put_offset(piece, at->clock.offset, strpbrk(conversion, ":E") ? ":" : "") - piece);
  default:
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    return (int)strftime(piece, LONGEST_PIECE, conversion, &at->fields);
#pragma GCC diagnostic pop
  }
}

static size_t write_default(const struct instant *at, char *text, size_t size) {
  const struct tm *tm = &at->fields;
  int year = tm->tm_year + 1900;
  char whole[sizeof "10000-01-01T00:00:00+00:00"], *out = whole;
  out = put(put(out, year > 9999 ? "1" : "", year / 100 % 100), "", year % 100);
  out = put(put(out, "-", tm->tm_mon + 1), "-", tm->tm_mday);
  out = put(put(put(out, "T", tm->tm_hour), ":", tm->tm_min), ":", tm->tm_sec);
  size_t length = (size_t)(put_offset(out, at->clock.offset, ":") - whole);
  if (length < size) memcpy(text, whole, length);
  return length;
}

size_t zone_format(struct zone *zone, int64_t time, const char *format, char *text, size_t size) {
  struct zone_clock clock = zone_span_at(zone, time).clock;
  struct instant at = {time, clock, fields_of(time + clock.offset)};
  if (!format) return write_default(&at, text, size);
  size_t total = 0;
  while (*format) {
    char piece[LONGEST_PIECE], conversion[LONGEST_CONVERSION] = "";
    size_t taken = *format == '%' ? 2 + strspn(format + 1, "_-^#:0123456789EO") : 1;
    size_t length = 1;
    if (taken > 1 && taken < sizeof conversion && format[taken - 1]) {
      length = (size_t)convert(piece, memcpy(conversion, format, taken), taken, &at);
    } else {
      piece[0] = *format;
      taken = 1;
    }
    if (total + length < size) memcpy(text + total, piece, length);
    total += length;
    format += taken;
  }
  return total;
}
