// Any text is refused, or is a number of seconds that a minus sign negates and blanks don't change.
#include "core/loop/duration.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  double seconds = 0;
  if (!duration_parse(data, size, &seconds)) return 0;
  assert(!isnan(seconds));
  char *wrapped = malloc(size + 2);
  assert(wrapped);
  bool takes_sign = data[0] >= '0' && data[0] <= '9';
  wrapped[0] = takes_sign ? '-' : '\t';
  memcpy(wrapped + 1, data, size);
  wrapped[size + 1] = '\r';
  double again = 0;
  bool readable = duration_parse(wrapped, size + 2, &again);
  free(wrapped);
  assert(readable && again == (takes_sign ? -seconds : seconds));
  return 0;
}
