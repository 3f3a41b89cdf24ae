#include "core/cron/zone_rule.h"

#include "core/cron/calendar.h"

enum { HOUR = 3600, SHORTEST_ABBREVIATION = 3, MOST_OFFSET_HOURS = 24, MOST_MOMENT_HOURS = 167 };

// What the C library assumes of a rule that gives no dates: those of the United States.
static const char DEFAULT_DATES[] = ",M3.2.0,M11.1.0";

static bool is_in_abbreviation(char c, bool is_quoted) {
  if ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') return true;
  return is_quoted && ((c >= '0' && c <= '9') || c == '+' || c == '-');
}

static bool scan_abbreviation(struct scanner *text, struct zone_clock *clock) {
  bool is_quoted = scan_char(text, '<');
  size_t length = 0;
  while (!scan_done(text) && is_in_abbreviation(*text->at, is_quoted)) {
    if (length < sizeof clock->abbreviation - 1) clock->abbreviation[length++] = *text->at;
    text->at++;
  }
  return length >= SHORTEST_ABBREVIATION && (!is_quoted || scan_char(text, '>'));
}

static bool scan_between(struct scanner *text, int least, int most, int *value) {
  return scan_digits(text, 3, value) && *value >= least && *value <= most;
}

// [+-]hours[:minutes[:seconds]]
static bool scan_seconds(struct scanner *text, int most_hours, int *total) {
  bool is_negative = !scan_char(text, '+') && scan_char(text, '-');
  int hours = 0, minutes = 0, seconds = 0;
  if (!scan_between(text, 0, most_hours, &hours)) return false;
  if (scan_char(text, ':') && !scan_between(text, 0, 59, &minutes)) return false;
  if (scan_char(text, ':') && !scan_between(text, 0, 59, &seconds)) return false;
  *total = (is_negative ? -1 : 1) * (hours * HOUR + minutes * 60 + seconds);
  return true;
}

// A rule counts westwards.
static bool scan_offset(struct scanner *text, struct zone_clock *clock) {
  int west = 0;
  if (!scan_seconds(text, MOST_OFFSET_HOURS, &west)) return false;
  clock->offset = -west;
  return true;
}

static bool scan_day(struct scanner *text, struct rule_moment *moment) {
  if (scan_char(text, 'm')) {
    moment->kind = BY_WEEKDAY;
    return scan_between(text, 1, 12, &moment->month) && scan_char(text, '.') &&
           scan_between(text, 1, 5, &moment->week) && scan_char(text, '.') &&
           scan_between(text, 0, 6, &moment->day);
  }
  moment->kind = scan_char(text, 'j') ? BY_DAY_WITHOUT_LEAP : BY_DAY_FROM_0;
  return scan_between(text, moment->kind == BY_DAY_FROM_0 ? 0 : 1, 365, &moment->day);
}

static bool scan_moment(struct scanner *text, struct rule_moment *moment) {
  moment->seconds = 2 * HOUR;
  return scan_char(text, ',') && scan_day(text, moment) &&
         (!scan_char(text, '/') || scan_seconds(text, MOST_MOMENT_HOURS, &moment->seconds));
}

bool zone_rule_parse(struct zone_rule *rule, struct scanner text) {
  *rule = (struct zone_rule){0};
  if (!scan_abbreviation(&text, &rule->standard) || !scan_offset(&text, &rule->standard))
    return false;
  if (scan_done(&text)) return true;
  rule->has_summer = true;
  rule->summer.offset = rule->standard.offset + HOUR;
  if (!scan_abbreviation(&text, &rule->summer)) return false;
  if (!scan_done(&text) && *text.at != ',' && !scan_offset(&text, &rule->summer)) return false;
  if (scan_done(&text)) text = scanner_of(DEFAULT_DATES);
  return scan_moment(&text, &rule->summer_start) && scan_moment(&text, &rule->summer_end) &&
         scan_done(&text);
}

static int64_t day_of(const struct rule_moment *moment, int year) {
  enum { FIRST_OF_MARCH = 60 };
  if (moment->kind == BY_DAY_FROM_0) return calendar_day((struct date){year, 1, 1}) + moment->day;
  if (moment->kind == BY_DAY_WITHOUT_LEAP)
    return moment->day < FIRST_OF_MARCH
               ? calendar_day((struct date){year, 1, moment->day})
               : calendar_day((struct date){year, 3, 1}) + moment->day - FIRST_OF_MARCH;
  int64_t first = calendar_day((struct date){year, moment->month, 1});
  int later = (moment->day - calendar_weekday(first) + 7) % 7 + 7 * (moment->week - 1);
  return first + (later < calendar_month_length(year, moment->month) ? later : later - 7);
}

int64_t zone_rule_time(const struct rule_moment *moment, int year,
                       const struct zone_clock *before) {
  return day_of(moment, year) * SECONDS_A_DAY + moment->seconds - before->offset;
}
