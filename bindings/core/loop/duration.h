#pragma once

#include <stdbool.h>
#include <stddef.h>

// Reads text such as "250ms", "1h30m", "2 days" or "1.5" as seconds. False if it is none of these.
bool duration_parse(const char *text, size_t length, double *seconds);
