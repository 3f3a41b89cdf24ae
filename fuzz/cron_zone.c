// Any bytes are refused, or are a zone file or a POSIX rule whose spans cover the whole calendar.
#include "core/cron/calendar.h"
#include "core/cron/zone_data.h"

#include <assert.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  struct zone zone = {0};
  struct scanner text = {data, data + size};
  if (!zone_read_file(&zone, text) && !zone_read_rule(&zone, text)) return 0;
  for (int64_t time = CALENDAR_FIRST; time <= CALENDAR_LAST; time += 9876543210) {
    struct zone_span span = zone_span_at(&zone, time);
    assert(span.start <= time && time < span.end);
    assert(span.end > CALENDAR_LAST || zone_span_at(&zone, span.end).start <= span.end);
  }
  free((void *)zone.spans);
  return 0;
}
