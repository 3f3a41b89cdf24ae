// Gregorian arithmetic. Days and "local seconds" count from 1970-01-01 00:00 on a wall clock.
#ifndef EVHOST_CALENDAR_H
#define EVHOST_CALENDAR_H

#include <stdbool.h>
#include <stdint.h>

#define SECONDS_A_DAY 86400
#define DAYS_IN_400_YEARS 146097

// The years 1 to 9999, which is all that four digits can show.
#define CALENDAR_FIRST (-62135596800LL)
#define CALENDAR_LAST 253402300799LL

// Years are counted from March inside, so that a leap day comes last. This is 1970-01-01.
#define DAYS_BEFORE_1970 719468

struct date {
  int year, month, day;
};

static inline int calendar_month_length(int year, int month) {
  if (month != 2) return 30 + ((month + month / 8) & 1);
  bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
  return leap ? 29 : 28;
}

// Sunday is 0.
static inline int calendar_weekday(int64_t day) {
  return (int)((uint32_t)(day + DAYS_BEFORE_1970 + 3) % 7);
}

static inline int64_t calendar_day_of(int64_t local) {
  uint64_t since_year_0 = (uint64_t)(local + (int64_t)DAYS_BEFORE_1970 * SECONDS_A_DAY);
  return (int64_t)(since_year_0 / SECONDS_A_DAY) - DAYS_BEFORE_1970;
}

static inline int64_t calendar_day(struct date date) {
  int year = date.year - (date.month < 3);
  int day_of_year = (153 * ((date.month + 9) % 12) + 2) / 5 + date.day - 1;
  return 365LL * year + year / 4 - year / 100 + year / 400 + day_of_year - DAYS_BEFORE_1970;
}

static inline struct date calendar_date(int64_t day) {
  // Counting quarter days makes centuries, and then years, equally long.
  uint32_t quarters = 4 * (uint32_t)(day + DAYS_BEFORE_1970) + 3;
  uint32_t in_century = quarters % DAYS_IN_400_YEARS | 3;
  int year = (int)(quarters / DAYS_IN_400_YEARS * 100 + in_century / 1461);
  int day_of_year = (int)(in_century % 1461 / 4);
  int since_march = (5 * day_of_year + 2) / 153;
  struct date date = {year + (since_march >= 10), (since_march + 2) % 12 + 1,
                      day_of_year - (153 * since_march + 2) / 5 + 1};
  return date;
}

#endif
