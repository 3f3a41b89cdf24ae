// Any text is refused with a message, or is a time that is printed as text for the same time.
#include "core/cron/datetime.h"
#include "core/cron/zone.h"

#include <assert.h>
#include <string.h>

static struct zone *open_zone(const char *name) {
  struct problem problem;
  struct zone *zone = zone_open(name, strlen(name), &problem);
  assert(zone);
  return zone;
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  static struct zone *zone;
  if (!zone) zone = open_zone("Australia/Lord_Howe");
  struct problem problem = {""};
  int64_t time, again;
  if (!datetime_parse((struct scanner){data, data + size}, zone, &time, &problem)) {
    assert(problem.message[0]);
    return 0;
  }
  char text[64];
  size_t length = zone_format(open_zone("UTC"), time, NULL, text, sizeof text);
  bool readable = datetime_parse((struct scanner){text, text + length}, zone, &again, &problem);
  assert(readable && again == time);
  return 0;
}
