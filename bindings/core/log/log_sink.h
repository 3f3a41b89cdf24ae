// Writes whole lines to standard error, in order, without ever waiting for its reader.
#pragma once

#include <stddef.h>

// Returns how many earlier lines had to be dropped and are not yet reported, if this one was kept.
size_t log_sink_write(const char *line, size_t length);

// Waits until all is written, or the reader has taken nothing for two seconds.
void log_sink_flush(void);
