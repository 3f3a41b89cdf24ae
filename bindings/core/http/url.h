// The target of a request: its path, its query, and their percent escapes.
#pragma once

#include "core/http/span.h"

// Splits a target into its path and query, both still escaped. Returns NULL, or what is wrong.
// No path passes that has a NUL or a ".." segment, escaped or not.
const char *url_split(Span target, Span *path, Span *query);

// Writes at most `text.length` bytes, and returns how many. A "%" that starts no escape stays. In a
// form or query, "+" is a space.
size_t url_decode(Span text, bool is_form, char *into);

// Whether a path's segment decodes to `plain`.
bool url_equals(Span escaped, Span plain);
