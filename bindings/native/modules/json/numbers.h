// Numbers to and from decimal text: exact, and the same in every locale.
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { NUMBER_TEXT_SIZE = 32 };

// Returns the end.
char *integer_write(char *out, long long integer);

// Writes the fewest digits that read back as the same finite number, always with a point or an
// exponent. Returns the end.
char *float_write(char *out, double number);

// Reads a well-formed number. False if it is very large or very close to zero.
bool float_read(const char *start, const char *end, double *number);

#ifdef __cplusplus
}
#endif
