// The C library cannot list a zone's changes, and cctz 2.3 misreads files made by `zic -b slim`.
#include "core/cron/zone_data.h"

#include "core/cron/calendar.h"
#include "core/cron/zone_rule.h"

#include <stdlib.h>
#include <string.h>

#define FOREVER (INT64_C(1) << 50)

// A rule is spelled out for one whole cycle of the calendar, with a margin at both ends.
enum { RULE_YEARS = 404, FIRST_RULE_YEAR = 1970 };
enum { HEADER_SIZE = 44, COUNTS_AT = 20, TYPE_SIZE = 6, LARGEST_OFFSET = 26 * 3600 };

// The counts in a file's header, in their order.
enum { UT_FLAGS, STANDARD_FLAGS, LEAP_SECONDS, CHANGES, TYPES, LETTERS, COUNTS };

struct block {
  size_t counts[COUNTS], time_size;
  const unsigned char *times, *type_numbers, *types;
  const char *letters;
};

struct table {
  struct zone_span *spans;
  size_t count;
};

static bool begin_table(struct table *table, size_t changes, struct zone_clock clock) {
  table->spans = calloc(1 + changes + (size_t)2 * RULE_YEARS, sizeof *table->spans);
  if (!table->spans) return false;
  table->spans[0] = (struct zone_span){.start = -FOREVER, .unseen = -FOREVER, .clock = clock};
  table->count = 1;
  return true;
}

// A change that is no later than the last replaces it, as in a summer time that lasts all year.
static void add_change(struct table *table, int64_t time, struct zone_clock clock) {
  while (table->count > 1 && table->spans[table->count - 1].start >= time)
    table->count--;
  struct zone_span *last = &table->spans[table->count - 1];
  if (time <= CALENDAR_FIRST) last->clock = clock;
  if (memcmp(&last->clock, &clock, sizeof clock) == 0) return;
  int64_t shown = time + last->clock.offset;
  table->spans[table->count++] = (struct zone_span){
      .start = time, .unseen = shown > last->unseen ? shown : last->unseen, .clock = clock};
}

static void add_year(struct table *table, const struct zone_rule *rule, int year, int64_t after) {
  int64_t start = zone_rule_time(&rule->summer_start, year, &rule->standard);
  int64_t end = zone_rule_time(&rule->summer_end, year, &rule->summer);
  if (end < start && end > after) add_change(table, end, rule->standard);
  if (start > after) add_change(table, start, rule->summer);
  if (end >= start && end > after) add_change(table, end, rule->standard);
}

// `rule` governs what comes later than `after`.
static void end_table(struct zone *zone, struct table *table, const struct zone_rule *rule,
                      int64_t after) {
  size_t listed = table->count;
  if (rule->has_summer) {
    int first = after > CALENDAR_FIRST + 400LL * SECONDS_A_DAY
                    ? calendar_date(calendar_day_of(after)).year
                    : FIRST_RULE_YEAR;
    for (int year = first; year < first + RULE_YEARS; year++)
      add_year(table, rule, year, after);
  }
  for (size_t i = 0; i + 1 < table->count; i++)
    table->spans[i].end = table->spans[i + 1].start;
  zone->cyclic = table->count > listed;
  // In a cyclic zone the last span only marks where the cycle starts again.
  struct zone_span *last = &table->spans[table->count - 1];
  last->end = zone->cyclic ? last->start : FOREVER;
  struct zone_span *fitted = realloc(table->spans, table->count * sizeof *fitted);
  zone->spans = fitted ? fitted : table->spans;
  zone->count = table->count;
}

bool zone_read_rule(struct zone *zone, struct scanner text) {
  struct zone_rule rule;
  struct table table;
  if (!zone_rule_parse(&rule, text) || !begin_table(&table, 0, rule.standard)) return false;
  end_table(zone, &table, &rule, -FOREVER);
  return true;
}

// Big-endian and signed.
static int64_t number_at(const unsigned char *bytes, size_t size) {
  uint64_t value = bytes[0] & 0x80 ? UINT64_MAX : 0;
  for (size_t i = 0; i < size; i++)
    value = value << 8 | bytes[i];
  return (int64_t)value;
}

static bool scan_block(struct scanner *file, size_t time_size, struct block *block) {
  const unsigned char *header = (const unsigned char *)file->at;
  int64_t left = file->end - file->at;
  if (left < HEADER_SIZE || memcmp(header, "TZif", 4) != 0) return false;
  size_t *counts = block->counts;
  for (size_t i = 0; i < COUNTS; i++) {
    int64_t count = number_at(header + COUNTS_AT + 4 * i, 4);
    if (count < 0 || count > left) return false;
    counts[i] = (size_t)count;
  }
  size_t size = HEADER_SIZE + counts[CHANGES] * (time_size + 1) + counts[TYPES] * TYPE_SIZE +
                counts[LETTERS] + counts[LEAP_SECONDS] * (time_size + 4) + counts[UT_FLAGS] +
                counts[STANDARD_FLAGS];
  if (size > (size_t)left) return false;
  block->time_size = time_size;
  block->times = header + HEADER_SIZE;
  block->type_numbers = block->times + counts[CHANGES] * time_size;
  block->types = block->type_numbers + counts[CHANGES];
  block->letters = (const char *)block->types + counts[TYPES] * TYPE_SIZE;
  file->at += size;
  return true;
}

static bool read_type(const struct block *block, size_t number, struct zone_clock *clock) {
  if (number >= block->counts[TYPES]) return false;
  const unsigned char *type = block->types + number * TYPE_SIZE;
  *clock = (struct zone_clock){.offset = (int32_t)number_at(type, 4)};
  const char *letters = block->letters + type[TYPE_SIZE - 1];
  const char *end = block->letters + block->counts[LETTERS];
  for (size_t i = 0; i < sizeof clock->abbreviation - 1 && letters + i < end && letters[i]; i++)
    clock->abbreviation[i] = letters[i];
  return clock->offset > -LARGEST_OFFSET && clock->offset < LARGEST_OFFSET;
}

// Leaves the time of the last change in `latest`.
static bool add_listed(struct table *table, const struct block *block, int64_t *latest) {
  for (size_t i = 0; i < block->counts[CHANGES]; i++) {
    int64_t time = number_at(block->times + i * block->time_size, block->time_size);
    struct zone_clock clock;
    if (!read_type(block, block->type_numbers[i], &clock) || (i > 0 && time <= *latest))
      return false;
    if (time > CALENDAR_LAST) break;
    add_change(table, time, clock);
    *latest = time;
  }
  return true;
}

// The rule stands on a line of its own, which may be empty.
static bool read_footer(struct scanner rest, struct zone_rule *rule) {
  if (!scan_char(&rest, '\n')) return false;
  rest.end = memchr(rest.at, '\n', (size_t)(rest.end - rest.at));
  return rest.end && (scan_done(&rest) || zone_rule_parse(rule, rest));
}

bool zone_read_file(struct zone *zone, struct scanner contents) {
  struct block block;
  struct zone_rule rule = {0};
  struct scanner rest = contents;
  if (!scan_block(&rest, 4, &block)) return false;
  bool has_long_times = contents.at[4] != '\0'; // from version 2 on, they follow the short ones
  if (has_long_times && !(scan_block(&rest, 8, &block) && read_footer(rest, &rule))) return false;

  struct zone_clock first;
  struct table table;
  if (block.counts[LEAP_SECONDS] > 0) return false; // its times are not Unix times
  if (!read_type(&block, 0, &first) || !begin_table(&table, block.counts[CHANGES], first))
    return false;
  int64_t latest = -FOREVER;
  if (!add_listed(&table, &block, &latest)) {
    free(table.spans);
    return false;
  }
  end_table(zone, &table, &rule, latest);
  return true;
}
