// Makes a zone's table of spans, from a zone file (RFC 8536) or from a POSIX rule.
#ifndef EVHOST_ZONE_DATA_H
#define EVHOST_ZONE_DATA_H

#include "core/cron/scanner.h"
#include "core/cron/zone.h"

// Each fills in all but the name, with spans from malloc. False if the text is not what it should
// be, or there is no memory.
bool zone_read_file(struct zone *zone, struct scanner contents);
bool zone_read_rule(struct zone *zone, struct scanner rule);

#endif
