#include "numbers.h"

#include <algorithm>
#include <cfloat>
#include <charconv>
#include <cmath>

char *integer_write(char *out, long long integer) {
  return std::to_chars(out, out + NUMBER_TEXT_SIZE, integer).ptr;
}

// Turns "1e+20" and "1e-07" into "1e20" and "1e-7".
static char *trim_exponent(char *start, char *end) {
  char *sign = std::find(start, end, 'e') + 1;
  char *digits = sign + 1 + (sign[1] == '0');
  return std::copy(digits, end, sign + (*sign == '-'));
}

// Prices and most measures have few decimals. No two numbers of up to 15 digits read as the same
// float, so digits that read back are the fewest. Returns null if there are none.
static char *write_thousandths(char *out, double number) {
  double size = std::fabs(number);
  if (size >= 1e12 || FLT_EVAL_METHOD != 0) return nullptr;
  long long thousandths = static_cast<long long>(size * 1000 + 0.25);
  if (static_cast<double>(thousandths) / 1000 != size) return nullptr;
  if (std::signbit(number)) *out++ = '-';
  out = std::to_chars(out, out + DBL_DIG, thousandths / 1000).ptr;
  *out++ = '.';
  unsigned rest = thousandths % 1000;
  do {
    *out++ = static_cast<char>('0' + rest / 100);
    rest = rest % 100 * 10;
  } while (rest);
  return out;
}

char *float_write(char *out, double number) {
  if (char *end = write_thousandths(out, number)) return end;
  double size = std::fabs(number);
  bool is_fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  auto format = is_fixed ? std::chars_format::fixed : std::chars_format::scientific;
  char *end = std::to_chars(out, out + NUMBER_TEXT_SIZE, number, format).ptr;
  if (!is_fixed) return trim_exponent(out, end);
  bool is_whole = size == static_cast<double>(static_cast<long long>(size));
  return is_whole ? std::copy_n(".0", 2, end) : end;
}

bool float_read(const char *start, const char *end, double *number) {
  return std::from_chars(start, end, *number).ec == std::errc();
}
