// Any text is refused with a message, or is a cron whose next, count and last agree.
#include "core/cron/cron.h"
#include "core/cron/calendar.h"

#include <assert.h>
#include <string.h>

static const char *const ZONES[] = {"UTC", "Europe/Dublin", "Australia/Lord_Howe", "Pacific/Apia"};

static void check_occurrences(const struct cron *cron, struct zone *zone, int64_t start) {
  int64_t previous = start;
  for (int count = 1; count <= 3; count++) {
    int64_t next = cron_next(cron, zone, previous);
    if (next == CRON_NEVER) return;
    assert(next > previous);
    assert(cron_count(cron, zone, start, next - 1) == count - 1);
    assert(cron_count(cron, zone, start, next) == count);
    assert(cron_last(cron, zone, start, next) == next);
    previous = next;
  }
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  struct cron cron;
  struct problem problem = {""};
  if (cron_parse(&cron, (struct scanner){data, data + size}, &problem) != CRON_GOOD) {
    assert(problem.message[0]);
    return 0;
  }
  uint32_t hash = 0; // picks the zone and the time, so that inputs stay plain text
  for (size_t i = 0; i < size; i++)
    hash = (hash + (unsigned char)data[i]) * 0x9E3779B1;
  const char *name = ZONES[hash >> 30];
  struct zone *zone = zone_open(name, strlen(name), &problem);
  assert(zone);
  int64_t change = zone_span_at(zone, hash).end;
  check_occurrences(&cron, zone, change < CALENDAR_LAST ? change - 1 - hash % 4000 : hash);
  check_occurrences(&cron, zone, CALENDAR_FIRST - 1);
  check_occurrences(&cron, zone, CALENDAR_LAST - hash % 100000);
  return 0;
}
