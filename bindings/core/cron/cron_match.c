// Matching works on a wall clock that never jumps, one span of a zone at a time.
#include "core/cron/calendar.h"
#include "core/cron/cron.h"

enum { SUNDAY = 0, SATURDAY = 6, NONE = -1 };
enum { BEYOND_THE_CALENDAR = CALENDAR_LAST / SECONDS_A_DAY + 7 };

struct month {
  int year, number, length;
  int64_t eve; // the day before the first
};

static bool has(uint64_t set, int value) {
  return set >> value & 1;
}

static uint64_t from(uint64_t set, int value) {
  return set >> value << value;
}

static int lowest(uint64_t set) {
  return __builtin_ctzll(set);
}

static int count_below(uint64_t set, int value) {
  return __builtin_popcountll(set ^ from(set, value));
}

static int64_t later(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static struct month month_of(int64_t day) {
  struct date date = calendar_date(day);
  return (struct month){date.year, date.month, calendar_month_length(date.year, date.month),
                        day - date.day};
}

static void advance(struct month *month) {
  month->eve += month->length;
  month->year += month->number == 12;
  month->number = month->number % 12 + 1;
  month->length = calendar_month_length(month->year, month->number);
}

// The Monday to Friday nearest to `day`, without leaving the month.
static int nearest_workday(const struct month *month, int day) {
  int weekday = calendar_weekday(month->eve + day);
  if (weekday == SATURDAY) return day == 1 ? 3 : day - 1;
  if (weekday == SUNDAY) return day == month->length ? day - 2 : day + 1;
  return day;
}

// Turns each seven bits of `weeks` from weekdays into the days of a week that starts on `weekday`.
static uint64_t weeks_from(uint64_t weeks, int weekday) {
  const uint64_t each_week = 0x10204081; // bits 0, 7, 14, 21 and 28
  uint64_t earlier = weeks & ((UINT64_C(1) << weekday) - 1) * each_week;
  return (weeks ^ earlier) >> weekday | earlier << (7 - weekday);
}

static bool has_year(const struct cron *cron, int year) {
  int nth = year - CRON_FIRST_YEAR;
  return nth >= 0 && year <= CRON_LAST_YEAR && has(cron->years[nth / 64], nth % 64);
}

static uint64_t matching_days(const struct cron *cron, const struct month *month) {
  if (!has(cron->months, month->number)) return 0;
  if (cron->has_years && !has_year(cron, month->year)) return 0;
  int length = month->length;
  uint64_t all = (UINT64_C(2) << length) - 2;

  uint64_t by_date = cron->days | cron->last_days >> (31 - length);
  uint64_t near = (cron->nearest_workdays & all) | (uint64_t)cron->last_workday << length;
  for (; near; near &= near - 1)
    by_date |= UINT64_C(1) << nearest_workday(month, lowest(near));

  uint64_t by_weekday = weeks_from(cron->nth_weekdays, calendar_weekday(month->eve + 1)) << 1;
  if (cron->last_weekdays)
    by_weekday |= weeks_from(cron->last_weekdays, calendar_weekday(month->eve + length - 6))
                  << (length - 6);
  return (cron->both_days ? by_date & by_weekday : by_date | by_weekday) & all;
}

bool cron_has_dates(const struct cron *cron) {
  // Within 28 years every month starts on every weekday, a leap February too.
  int end = cron->has_years ? CRON_LAST_YEAR + 1 : 1970 + 28;
  for (struct month month = month_of(0); month.year < end; advance(&month))
    if (matching_days(cron, &month)) return true;
  return false;
}

// The first matching day from `day` on, or one beyond the calendar if its years are over. Without
// a year field it is at most 40 years away, as cron_has_dates holds.
static int64_t first_day(const struct cron *cron, int64_t day) {
  struct month month = month_of(day);
  uint64_t days = from(matching_days(cron, &month), (int)(day - month.eve));
  while (!days) {
    if (cron->has_years && month.year > CRON_LAST_YEAR) return BEYOND_THE_CALENDAR;
    advance(&month);
    days = matching_days(cron, &month);
  }
  return month.eve + lowest(days);
}

// The first matching second of a day from `start` on, or NONE.
static int first_time(const struct cron *cron, int start) {
  int hour = start / 3600, minute = start / 60 % 60, second = start % 60;
  if (has(cron->hours, hour)) {
    uint64_t seconds = from(cron->seconds, second), minutes = from(cron->minutes, minute + 1);
    if (seconds && has(cron->minutes, minute)) return start - second + lowest(seconds);
    if (minutes) return hour * 3600 + lowest(minutes) * 60 + lowest(cron->seconds);
  }
  uint64_t hours = from(cron->hours, hour + 1);
  return hours ? lowest(hours) * 3600 + lowest(cron->minutes) * 60 + lowest(cron->seconds) : NONE;
}

static int64_t first_local(const struct cron *cron, int64_t start) {
  int64_t today = calendar_day_of(start);
  int time = first_time(cron, (int)(start - today * SECONDS_A_DAY));
  int64_t day = first_day(cron, today + (time == NONE));
  return day * SECONDS_A_DAY + (day == today ? time : first_time(cron, 0));
}

// The first local second that can cause a run at `time` or later in its span. A job with a fixed
// time answers for each local second once: for all of a gap at its end, and for no second pass.
static int64_t first_owed(const struct cron *cron, const struct zone_span *span, int64_t time) {
  if (cron->every_instant) return time + span->clock.offset;
  return time == span->start ? span->unseen : later(time + span->clock.offset, span->unseen);
}

int64_t cron_next(const struct cron *cron, struct zone *zone, int64_t after) {
  int64_t searched = INT64_MAX, match = 0; // nothing in [searched, match) matches
  for (int64_t time = after + 1; time <= CALENDAR_LAST;) {
    struct zone_span span = zone_span_at(zone, time);
    int64_t owed = first_owed(cron, &span, time);
    if (owed < searched || owed > match) {
      searched = owed;
      match = first_local(cron, owed);
      if (cron->has_years && match >= (int64_t)BEYOND_THE_CALENDAR * SECONDS_A_DAY) break;
    }
    int64_t due = later(time, match - span.clock.offset);
    if (due < span.end) return due <= CALENDAR_LAST ? due : CRON_NEVER;
    time = span.end;
  }
  return CRON_NEVER;
}

// How many of a matching day's first `length` seconds match.
static int64_t count_times(const struct cron *cron, int length) {
  int hour = length / 3600, minute = length / 60 % 60, second = length % 60;
  int64_t minutes = (int64_t)count_below(cron->hours, hour) * count_below(cron->minutes, 60);
  int64_t seconds = 0;
  if (has(cron->hours, hour)) {
    minutes += count_below(cron->minutes, minute);
    if (has(cron->minutes, minute)) seconds = count_below(cron->seconds, second);
  }
  return minutes * count_below(cron->seconds, 60) + seconds;
}

// Matches from the start of `month` to just before the local second `end`.
static int64_t count_since(const struct cron *cron, struct month month, int64_t end) {
  int64_t last_day = calendar_day_of(end), whole_days = 0;
  for (; last_day > month.eve + month.length; advance(&month))
    whole_days += __builtin_popcountll(matching_days(cron, &month));
  uint64_t days = matching_days(cron, &month);
  int day = (int)(last_day - month.eve);
  whole_days += count_below(days, day);
  int64_t partial = has(days, day) ? count_times(cron, (int)(end - last_day * SECONDS_A_DAY)) : 0;
  return whole_days * count_times(cron, SECONDS_A_DAY) + partial;
}

// Matches among the local seconds [start, end).
static int64_t count_local(const struct cron *cron, int64_t start, int64_t end) {
  if (start >= end) return 0;
  struct month month = month_of(calendar_day_of(start));
  return count_since(cron, month, end) - count_since(cron, month, start);
}

int64_t cron_count(const struct cron *cron, struct zone *zone, int64_t after, int64_t upto) {
  int64_t count = 0;
  for (int64_t time = after + 1; time <= upto;) {
    struct zone_span span = zone_span_at(zone, time);
    int64_t end = span.end <= upto ? span.end : upto + 1;
    // The first instant is one run at most, however many matches a gap before it swallowed.
    count += count_local(cron, first_owed(cron, &span, time), time + 1 + span.clock.offset) > 0;
    count += count_local(cron, first_owed(cron, &span, time + 1), end + span.clock.offset);
    time = end;
  }
  return count;
}

int64_t cron_last(const struct cron *cron, struct zone *zone, int64_t after, int64_t upto) {
  // `last` is always an occurrence, and none lies after `upto` in the original range.
  int64_t last = cron_next(cron, zone, after);
  while (last < upto) {
    int64_t middle = last + (upto - last) / 2;
    int64_t next = cron_next(cron, zone, middle);
    if (next <= upto)
      last = next;
    else
      upto = middle;
  }
  return last;
}
