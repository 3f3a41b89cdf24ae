#include "core/cron/datetime.h"

#include "core/cron/calendar.h"

struct datetime {
  struct date date;
  int hour, minute, second;
  int offset_sign, offset_hours, offset_minutes; // the sign is 0 if no offset was given
};

static bool scan_date(struct scanner *text, struct date *date) {
  if (scan_digits(text, 4, &date->year) != 4) return false;
  char separator = scan_char(text, '/') ? '/' : '-';
  return (separator == '/' || scan_char(text, '-')) && scan_digits(text, 2, &date->month) &&
         scan_char(text, separator) && scan_digits(text, 2, &date->day);
}

static bool scan_clock(struct scanner *text, struct datetime *typed) {
  if (!scan_digits(text, 2, &typed->hour) || !scan_char(text, ':') ||
      scan_digits(text, 2, &typed->minute) != 2)
    return false;
  if (!scan_char(text, ':')) return true;
  if (scan_digits(text, 2, &typed->second) != 2) return false;
  int fraction;
  return !(scan_char(text, '.') || scan_char(text, ',')) || scan_digits(text, 9, &fraction);
}

static bool scan_offset(struct scanner *text, struct datetime *typed) {
  typed->offset_sign = 1;
  if (scan_char(text, 'z') || scan_word(text, "utc") || scan_word(text, "gmt")) return true;
  if (scan_char(text, '-'))
    typed->offset_sign = -1;
  else if (!scan_char(text, '+'))
    return false;
  if (scan_digits(text, 2, &typed->offset_hours) != 2) return false;
  bool colon = scan_char(text, ':');
  int digits = scan_digits(text, 2, &typed->offset_minutes);
  return digits == 2 || (digits == 0 && !colon);
}

static bool only_blanks_left(struct scanner *text) {
  scan_blanks(text);
  return scan_done(text);
}

static bool scan_datetime(struct scanner text, struct datetime *typed) {
  scan_blanks(&text);
  if (!scan_date(&text, &typed->date)) return false;
  bool spaced = scan_blanks(&text);
  if (scan_done(&text)) return true;
  if (!(spaced || scan_char(&text, 't')) || !scan_clock(&text, typed)) return false;
  return only_blanks_left(&text) || (scan_offset(&text, typed) && only_blanks_left(&text));
}

static const char *impossible_part(const struct datetime *typed) {
  struct date date = typed->date;
  if (date.year < 1) return "year";
  if (date.month < 1 || date.month > 12) return "month";
  if (date.day < 1 || date.day > calendar_month_length(date.year, date.month)) return "day";
  if (typed->hour > 23) return "hour";
  if (typed->minute > 59) return "minute";
  if (typed->second > 59) return "second";
  if (typed->offset_hours > 23 || typed->offset_minutes > 59) return "offset";
  return NULL;
}

bool datetime_parse(struct scanner text, struct zone *zone, int64_t *time,
                    struct problem *problem) {
  struct datetime typed = {0};
  if (!scan_datetime(text, &typed))
    return problem_set(problem,
                       "bad date-time '%s': expected a form such as 2027-03-28, 2027-03-28 14:30 "
                       "or 2027-03-28T14:30:00+02:00",
                       excerpt_of(text).text);
  const char *part = impossible_part(&typed);
  if (part)
    return problem_set(problem, "bad date-time '%s': there is no such %s", excerpt_of(text).text,
                       part);

  int clock = typed.hour * 3600 + typed.minute * 60 + typed.second;
  int offset = typed.offset_sign * (typed.offset_hours * 3600 + typed.offset_minutes * 60);
  int64_t local = calendar_day(typed.date) * SECONDS_A_DAY + clock;
  *time = typed.offset_sign ? local - offset : zone_resolve(zone, local);
  return (*time >= CALENDAR_FIRST && *time <= CALENDAR_LAST) ||
         problem_set(problem, "bad date-time '%s': it lies outside the years 1 to 9999 in UTC",
                     excerpt_of(text).text);
}
