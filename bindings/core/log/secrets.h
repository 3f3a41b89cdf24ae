// Texts that must not be shown. They are the whole process's, and are never forgotten.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core/io/buffer.h"

// Output is often logged line by line, so the lines of a secret are secrets too. False if memory
// ran out.
bool secrets_add(const char *text, size_t length);

// False if the text holds no secret. Otherwise it is added to `masked`, with *** in place of each.
bool secrets_mask(const char *text, size_t length, Buffer *masked);
