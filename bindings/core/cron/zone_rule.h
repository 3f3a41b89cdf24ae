// A POSIX zone rule, such as "CET-1CEST,M3.5.0,M10.5.0/3". It is found in TZ, and at the end of a
// zone file, where it governs all times after the last listed change.
#ifndef EVHOST_ZONE_RULE_H
#define EVHOST_ZONE_RULE_H

#include "core/cron/scanner.h"
#include "core/cron/zone.h"

// When in each year the clock changes.
struct rule_moment {
  enum { BY_WEEKDAY, BY_DAY_FROM_0, BY_DAY_WITHOUT_LEAP } kind;
  int month, week, day;
  int seconds; // after that day's midnight; it may be negative, or several days
};

struct zone_rule {
  struct zone_clock standard, summer;
  bool has_summer;
  struct rule_moment summer_start, summer_end;
};

bool zone_rule_parse(struct zone_rule *rule, struct scanner text);

// The Unix time of `moment` in a year, where the clock shows `before` until then.
int64_t zone_rule_time(const struct rule_moment *moment, int year, const struct zone_clock *before);

#endif
