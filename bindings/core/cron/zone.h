// Time zones as tables of spans. A zone is loaded once and lasts as long as the process.
#ifndef EVHOST_ZONE_H
#define EVHOST_ZONE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct zone_clock {
  int32_t offset;        // local time is Unix time plus this
  char abbreviation[12]; // padded with zeros
};

// The Unix times from `start` to just before `end`, during which the clock is not changed.
struct zone_span {
  int64_t start, end;
  // The first local second that the wall clock had not shown before `start`. It lies below
  // start + offset after a gap, and above it while the clock repeats itself.
  int64_t unseen;
  struct zone_clock clock;
};

struct zone {
  const char *name;
  const struct zone_span *spans; // in order, covering the whole calendar
  size_t count;
  atomic_size_t recent; // the span last asked for, which is nearly always the next one asked for
  bool cyclic;          // the rules go on for ever, and so repeat the table's last 400 years
};

struct problem;

// The zone of an IANA name in any letter case, or NULL.
struct zone *zone_open(const char *name, size_t length, struct problem *problem);
// The zone that TZ names, or else the system's; or NULL.
struct zone *zone_open_local(struct problem *problem);

struct zone_span zone_span_at(struct zone *zone, int64_t time);
// When the wall clock first reaches `local`: a repeated time's first pass, or the end of a gap.
int64_t zone_resolve(struct zone *zone, int64_t local);

// As strftime, or with no `format` as 2027-03-28T03:00:00+02:00. Returns the length of the whole
// text, and writes it if that is less than `size`.
size_t zone_format(struct zone *zone, int64_t time, const char *format, char *text, size_t size);

#endif
