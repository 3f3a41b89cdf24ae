// Cron expressions: cron_parse.c turns text into sets, and cron_match.c finds their times.
#ifndef EVHOST_CRON_H
#define EVHOST_CRON_H

#include "core/cron/scanner.h"
#include "core/cron/zone.h"

#define CRON_NEVER INT64_MAX

// The years that a year field can name.
enum { CRON_FIRST_YEAR = 1970, CRON_LAST_YEAR = 2099 };

// In each set, bit n stands for the value n. Sunday is 0.
struct cron {
  uint64_t seconds, minutes;
  uint64_t nth_weekdays; // 2#3: seven bits for each of a month's five weeks
  uint64_t years[3];     // counted from CRON_FIRST_YEAR, and used only with `has_years`
  uint32_t hours, days;
  uint32_t last_days;        // L and L-2, as the dates that they are in a month of 31 days
  uint32_t nearest_workdays; // 15W
  uint16_t months;
  uint8_t last_weekdays; // 5L
  bool has_years : 1;
  bool last_workday : 1;  // LW
  bool both_days : 1;     // day of month AND day of week, rather than OR
  bool every_instant : 1; // runs in both passes of a repeated hour, and not for a gap
};

enum cron_verdict { CRON_GOOD, CRON_MALFORMED, CRON_NO_DATES };

// Only a good one may be given to the functions that find times.
enum cron_verdict cron_parse(struct cron *cron, struct scanner text, struct problem *problem);

// Whether any date of any year matches.
bool cron_has_dates(const struct cron *cron);

// Times below are Unix times, from CALENDAR_FIRST to CALENDAR_LAST.

// The first occurrence later than `after`, or CRON_NEVER.
int64_t cron_next(const struct cron *cron, struct zone *zone, int64_t after);
// How many occurrences lie in (after, upto], at a cost that grows with the months between.
int64_t cron_count(const struct cron *cron, struct zone *zone, int64_t after, int64_t upto);
// The last occurrence in (after, upto], which must hold one.
int64_t cron_last(const struct cron *cron, struct zone *zone, int64_t after, int64_t upto);

#endif
