#include "core/cron/zone_data.h"

#include <algorithm>
#include <cctz/time_zone.h>
#include <map>
#include <mutex>
#include <new>
#include <vector>

namespace {

const int64_t FOREVER = INT64_C(1) << 50;
const cctz::civil_second EPOCH(1970);
// cctz spells out 400 years of a rule that never ends, so only such a rule reaches this year.
const int64_t CYCLIC_FROM = cctz::civil_second(2400) - EPOCH;

struct loaded_zone : zone {
  cctz::time_zone rules;
  std::string stored_name;
  std::vector<zone_span> stored_spans;
};

cctz::time_point<cctz::seconds> point(int64_t time) {
  return cctz::time_point<cctz::seconds>(cctz::seconds(time));
}

int64_t offset_at(const cctz::time_zone &rules, int64_t time) {
  return rules.lookup(point(time)).offset;
}

int64_t listed_end(const cctz::time_zone &rules, const zone_span &span) {
  cctz::time_zone::civil_transition change;
  if (!rules.next_transition(point(span.start), &change)) return FOREVER;
  return change.from - EPOCH - span.offset;
}

// The C library lists no changes. It applies a rule from 1970 on, twice a year at most.
int64_t probed_end(const cctz::time_zone &rules, const zone_span &span) {
  const int64_t week = INT64_C(7) * 86400;
  int64_t same = std::max<int64_t>(span.start, 0);
  const int64_t give_up = same + 106 * week;
  if (same > CYCLIC_FROM) return FOREVER;
  for (; offset_at(rules, same + week) == span.offset; same += week)
    if (same > give_up) return FOREVER;
  for (int64_t step = INT64_C(1) << 19; step > 0; step /= 2)
    if (offset_at(rules, same + step) == span.offset) same += step;
  return same + 1;
}

std::vector<zone_span> list_spans(const cctz::time_zone &rules, bool from_libc) {
  std::vector<zone_span> spans;
  zone_span span = {-FOREVER, 0, offset_at(rules, from_libc ? 0 : -FOREVER), -FOREVER};
  for (;;) {
    span.end = from_libc ? probed_end(rules, span) : listed_end(rules, span);
    spans.push_back(span);
    if (span.end == FOREVER) return spans;
    span = {span.end, 0, offset_at(rules, span.end), std::max(span.unseen, span.end + span.offset)};
  }
}

bool fill(loaded_zone &loaded, const std::string &source, const char *name) {
  if (!cctz::load_time_zone(source, &loaded.rules)) return false;
  loaded.stored_name = name;
  loaded.stored_spans = list_spans(loaded.rules, source == ZONE_SOURCE_LIBC);
  zone_span &last = loaded.stored_spans.back();
  loaded.cyclic = last.start > CYCLIC_FROM;
  if (loaded.cyclic) last.end = last.start; // it only marks where the cycle starts again
  loaded.name = loaded.stored_name.c_str();
  loaded.count = loaded.stored_spans.size();
  loaded.spans = loaded.stored_spans.data();
  return true;
}

zone *look_up(const char *source, const char *name, bool may_load) try {
  // Never destroyed: finalizers may use a zone while the process exits.
  static auto *zones = new std::map<std::pair<std::string, std::string>, loaded_zone>;
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  loaded_zone &loaded = (*zones)[{source, name}];
  return loaded.spans || (may_load && fill(loaded, source, name)) ? &loaded : nullptr;
} catch (const std::bad_alloc &) {
  return nullptr;
}

} // namespace

zone *zone_load(const char *source, const char *name) {
  return look_up(source, name, true);
}

zone *zone_find(const char *source, const char *name) {
  return look_up(source, name, false);
}

ptrdiff_t zone_format(const zone *zone, int64_t time, const char *format, char *text,
                      size_t size) try {
  const cctz::time_zone &rules = static_cast<const loaded_zone *>(zone)->rules;
  const std::string whole = cctz::format(format, point(time), rules);
  if (whole.size() <= size) whole.copy(text, size);
  return static_cast<ptrdiff_t>(whole.size());
} catch (const std::bad_alloc &) {
  return -1;
}
