// Date-times as people type them. The year comes first, so nothing is guessed.
#ifndef EVHOST_DATETIME_H
#define EVHOST_DATETIME_H

#include "core/cron/scanner.h"
#include "core/cron/zone.h"

// Text with no offset is read in `zone`. A fraction of a second is dropped.
bool datetime_parse(struct scanner text, struct zone *zone, int64_t *time, struct problem *problem);

#endif
