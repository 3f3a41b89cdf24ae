// The zones that have been loaded. All threads share them, and they are never freed.
#ifndef EVHOST_ZONE_CACHE_H
#define EVHOST_ZONE_CACHE_H

#include "core/cron/zone.h"

// Each returns NULL with errno set if it could not read, and with errno 0 if there is no zone.
// `path` is trusted. A zone that is loaded already needs no fd.
struct zone *zone_from_file(const char *path, const char *name);
struct zone *zone_from_rule(const char *rule, const char *name);

#endif
