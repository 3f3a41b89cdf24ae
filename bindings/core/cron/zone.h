// Time zones as tables of spans. A zone is loaded once and lasts as long as the process.
#ifndef EVHOST_ZONE_H
#define EVHOST_ZONE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The Unix times from `start` to just before `end`, during which local time is time + `offset`.
struct zone_span {
  int64_t start, end, offset;
  // The first local second that the wall clock had not shown before `start`. It lies below
  // start + offset after a gap, and above it while the clock repeats itself.
  int64_t unseen;
};

struct zone {
  const char *name;
  const struct zone_span *spans; // in order, covering the whole calendar
  size_t count;
  size_t recent; // the span last asked for, which is nearly always the next one asked for
  bool cyclic;   // the rules go on for ever, and so repeat the table's last 400 years
};

struct problem;

// The zone of an IANA name, or NULL.
struct zone *zone_open(const char *name, size_t length, struct problem *problem);
// The zone that TZ names, or else the system's; or NULL.
struct zone *zone_open_local(struct problem *problem);

struct zone_span zone_span_at(struct zone *zone, int64_t time);
// When the wall clock first reaches `local`: a repeated time's first pass, or the end of a gap.
int64_t zone_resolve(struct zone *zone, int64_t local);

#endif
