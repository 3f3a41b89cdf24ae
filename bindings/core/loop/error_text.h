// The name of an errno, and words for it. libuv has most, but calls a few that we meet unknown.
#pragma once

#include <errno.h>
#include <uv.h>

typedef struct {
  char code[48], reason[128];
} ErrorText;

static inline ErrorText error_text(int error) {
  if (error == ENOEXEC) return (ErrorText){"ENOEXEC", "not a program, nor a script with a #! line"};
  if (error == EDQUOT) return (ErrorText){"EDQUOT", "disk quota exceeded"};
  if (error == ESTALE) return (ErrorText){"ESTALE", "stale file handle"};
  ErrorText text;
  uv_err_name_r(-error, text.code, sizeof text.code);
  uv_strerror_r(-error, text.reason, sizeof text.reason);
  return text;
}
