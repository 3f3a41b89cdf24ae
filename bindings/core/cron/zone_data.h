// The seam between our C and cctz, which reads the system's zone files.
#ifndef EVHOST_ZONE_DATA_H
#define EVHOST_ZONE_DATA_H

#ifdef __cplusplus
extern "C" {
#endif

#include "core/cron/zone.h"

// The source for a POSIX rule in TZ, such as "CET-1CEST", which only the C library reads.
#define ZONE_SOURCE_LIBC "libc:localtime"

// `source` is trusted: a path, "UTC" or ZONE_SOURCE_LIBC. Returns NULL if it holds no zone.
struct zone *zone_load(const char *source, const char *name);

// The same, but only if some thread has loaded it already. It needs no fd.
struct zone *zone_find(const char *source, const char *name);

// Returns the length of the whole text, and writes it if `size` holds it (with no terminator).
// Returns -1 when out of memory.
ptrdiff_t zone_format(const struct zone *zone, int64_t time, const char *format, char *text,
                      size_t size);

#ifdef __cplusplus
}
#endif

#endif
