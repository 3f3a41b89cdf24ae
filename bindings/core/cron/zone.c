#include "core/cron/zone.h"

#include "core/cron/calendar.h"

static const int64_t CYCLE = (int64_t)DAYS_IN_400_YEARS * SECONDS_A_DAY;

static size_t search(const struct zone *zone, int64_t time) {
  size_t low = 0, high = zone->count - 1;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (time < zone->spans[middle].end)
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

struct zone_span zone_span_at(struct zone *zone, int64_t time) {
  // Read once, as another thread may be asking about another time.
  size_t recent = atomic_load_explicit(&zone->recent, memory_order_relaxed);
  struct zone_span span = zone->spans[recent];
  if (span.start <= time && time < span.end) return span;

  int64_t beyond = time - zone->spans[zone->count - 1].start;
  int64_t shift = zone->cyclic && beyond >= 0 ? (beyond / CYCLE + 1) * CYCLE : 0;
  bool walking = time == span.end && shift == 0;
  recent = walking ? recent + 1 : search(zone, time - shift);
  atomic_store_explicit(&zone->recent, recent, memory_order_relaxed);
  span = zone->spans[recent];
  return (struct zone_span){span.start + shift, span.end + shift, span.unseen + shift, span.clock};
}

int64_t zone_resolve(struct zone *zone, int64_t local) {
  struct zone_span span = zone_span_at(zone, local - 2LL * SECONDS_A_DAY); // beyond any offset
  while (local - span.clock.offset >= span.end)
    span = zone_span_at(zone, span.end);
  return local - span.clock.offset < span.start ? span.start : local - span.clock.offset;
}
