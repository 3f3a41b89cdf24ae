// What the parsers of schedules share: a cursor over typed text, and messages that quote it.
#ifndef EVHOST_SCANNER_H
#define EVHOST_SCANNER_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

struct scanner {
  const char *at, *end;
};

struct problem {
  char message[512];
};

struct excerpt {
  char text[96];
};

static inline struct scanner scanner_of(const char *text) {
  return (struct scanner){text, text + strlen(text)};
}

static inline bool scan_done(const struct scanner *text) {
  return text->at == text->end;
}

// Each of these moves past what it finds, and stays put otherwise. Letter case never matters.
bool scan_char(struct scanner *text, char lower_case);
bool scan_word(struct scanner *text, const char *lower_case);
bool scan_blanks(struct scanner *text);
// Returns how many digits it read, `most` (up to 9) at most.
int scan_digits(struct scanner *text, int most, int *value);
// The next run of non-blanks, which is empty at the end.
struct scanner scan_token(struct scanner *text);

// The start of `text` in printable ASCII, so that look-alikes show and controls do no harm.
struct excerpt excerpt_of(struct scanner text);

// Returns false, so that a parser can end with it.
__attribute__((format(printf, 2, 3))) bool problem_set(struct problem *problem, const char *format,
                                                       ...);

#endif
