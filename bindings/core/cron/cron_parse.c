#include "core/cron/cron.h"

#include <string.h>

enum field { SECOND, MINUTE, HOUR, DAY, MONTH, WEEKDAY, YEAR, FIELDS };
enum { SATURDAY = 6, LATE_SUNDAY = 7, WEEKS = 5, NAME_LENGTH = 3, MOST_DIGITS = 9 };

static const char *const MONTH_NAMES[] = {"january",  "february", "march",  "april",     "may",
                                          "june",     "july",     "august", "september", "october",
                                          "november", "december", NULL};
static const char *const DAY_NAMES[] = {"sunday",   "monday", "tuesday",  "wednesday",
                                        "thursday", "friday", "saturday", NULL};

static const struct rule {
  const char *title;
  int least, most;
  const char *const *names;
  const char *also; // what else the field takes, for messages
} RULES[FIELDS] = {
    {"second", 0, 59, NULL, ""},
    {"minute", 0, 59, NULL, ""},
    {"hour", 0, 23, NULL, ""},
    {"day of month", 1, 31, NULL, ", L, L-2 or LW"},
    {"month", 1, 12, MONTH_NAMES, " or a name such as JAN"},
    {"day of week", 0, LATE_SUNDAY, DAY_NAMES, " or a name such as MON"},
    {"year", CRON_FIRST_YEAR, CRON_LAST_YEAR, NULL, ""},
};

static const struct {
  const char *name, *expression;
} NICKNAMES[] = {
    {"@yearly", "0 0 1 1 *"}, {"@annually", "0 0 1 1 *"}, {"@monthly", "0 0 1 * *"},
    {"@weekly", "0 0 * * 0"}, {"@daily", "0 0 * * *"},    {"@midnight", "0 0 * * *"},
    {"@hourly", "0 * * * *"},
};

// A star, a value or a range. It wraps if `last` is below `first`.
struct range {
  int first, last, step;
};

struct parser {
  struct cron *cron;
  enum field field;
  struct scanner whole, rest; // of the field
  struct problem *problem;
};

static bool refuse(const struct parser *parser, const char *reason) {
  return problem_set(parser->problem, "bad %s field '%s': %s", RULES[parser->field].title,
                     excerpt_of(parser->whole).text, reason);
}

static bool scan_name(struct scanner *text, const char *name) {
  char brief[NAME_LENGTH + 1] = "";
  memcpy(brief, name, NAME_LENGTH);
  return scan_word(text, name) || scan_word(text, brief);
}

static bool parse_value(struct parser *parser, int *value) {
  const struct rule *rule = &RULES[parser->field];
  if (scan_digits(&parser->rest, MOST_DIGITS, value)) {
    if (*value >= rule->least && *value <= rule->most) return true;
  } else {
    for (int i = 0; rule->names && rule->names[i]; i++) {
      *value = rule->least + i;
      if (scan_name(&parser->rest, rule->names[i])) return true;
    }
  }
  struct problem reason;
  problem_set(&reason, "expected %d to %d%s", rule->least, rule->most, rule->also);
  return refuse(parser, reason.message);
}

static bool scan_star(struct scanner *text) {
  return scan_char(text, '*') || scan_char(text, '?');
}

static bool begins_with_star(struct scanner text) {
  return scan_star(&text);
}

static bool parse_range(struct parser *parser, struct range *range) {
  const struct rule *rule = &RULES[parser->field];
  *range = (struct range){rule->least, parser->field == WEEKDAY ? SATURDAY : rule->most, 1};
  bool single = false;
  if (!scan_star(&parser->rest)) {
    if (!parse_value(parser, &range->first)) return false;
    single = !scan_char(&parser->rest, '-');
    if (!single && !parse_value(parser, &range->last)) return false;
  }
  if (scan_char(&parser->rest, '/')) {
    if (!scan_digits(&parser->rest, MOST_DIGITS, &range->step) || range->step == 0)
      return refuse(parser, "a step must be a number above 0");
  } else if (single) {
    range->last = range->first;
  }
  return true;
}

static uint64_t set_of(enum field field, struct range range) {
  int least = RULES[field].least;
  int size = field == WEEKDAY ? 7 : RULES[field].most - least + 1; // 7 is Sunday again
  if (range.last < range.first) range.last += size;
  uint64_t set = 0;
  for (int value = range.first; value <= range.last; value += range.step)
    set |= UINT64_C(1) << (value < least + size ? value : value - size);
  return set;
}

static bool add_years(struct parser *parser, struct range range) {
  if (range.last < range.first) return refuse(parser, "the range runs backwards");
  for (int year = range.first; year <= range.last; year += range.step) {
    int nth = year - CRON_FIRST_YEAR;
    parser->cron->years[nth / 64] |= UINT64_C(1) << nth % 64;
  }
  return true;
}

// What follows the L of L, LW or L-2.
static bool parse_last_day(struct parser *parser) {
  int before = 0;
  if (scan_char(&parser->rest, 'w')) {
    parser->cron->last_workday = true;
    return true;
  }
  if (scan_char(&parser->rest, '-') &&
      (!scan_digits(&parser->rest, MOST_DIGITS, &before) || before > 30))
    return refuse(parser, "expected 0 to 30 after 'L-'");
  parser->cron->last_days |= UINT32_C(1) << (31 - before);
  return true;
}

// Weekdays are kept by week of the month: a plain one is in all five.
static bool parse_weeks(struct parser *parser, uint64_t weekdays) {
  int first = 1, last = WEEKS;
  if (scan_char(&parser->rest, 'l') || scan_word(&parser->rest, "#l")) {
    parser->cron->last_weekdays |= (uint8_t)weekdays;
    return true;
  }
  if (scan_char(&parser->rest, '#')) {
    if (!scan_digits(&parser->rest, MOST_DIGITS, &first) || first < 1 || first > WEEKS)
      return refuse(parser, "expected 1 to 5 or L after '#'");
    last = first;
  }
  for (int week = first; week <= last; week++)
    parser->cron->nth_weekdays |= weekdays << (7 * (week - 1));
  return true;
}

// One item of a list. What is not a plain value goes straight into the cron.
static bool parse_item(struct parser *parser, uint64_t *values) {
  struct cron *cron = parser->cron;
  if (parser->field == DAY && scan_char(&parser->rest, 'l')) return parse_last_day(parser);
  struct range range;
  if (!parse_range(parser, &range)) return false;
  if (parser->field == YEAR) return add_years(parser, range);
  uint64_t set = set_of(parser->field, range);
  if (parser->field == WEEKDAY) return parse_weeks(parser, set);
  if (parser->field == DAY && scan_char(&parser->rest, 'w')) {
    cron->nearest_workdays |= (uint32_t)set;
    return __builtin_popcountll(set) == 1 || refuse(parser, "W follows a single day, as in 15W");
  }
  *values |= set;
  return true;
}

static bool parse_field(struct parser *parser, uint64_t *values) {
  do {
    if (!parse_item(parser, values)) return false;
  } while (scan_char(&parser->rest, ','));
  if (scan_done(&parser->rest)) return true;
  struct problem reason;
  problem_set(&reason, "unexpected '%s'", excerpt_of(parser->rest).text);
  return refuse(parser, reason.message);
}

static enum cron_verdict parse_fields(struct cron *cron, const struct scanner *fields,
                                      struct problem *problem) {
  struct scanner years = fields[YEAR];
  *cron = (struct cron){.has_years = !(scan_star(&years) && scan_done(&years))};
  uint64_t values[FIELDS] = {0};
  for (enum field field = SECOND; field < (cron->has_years ? FIELDS : YEAR); field++) {
    struct parser parser = {cron, field, fields[field], fields[field], problem};
    if (!parse_field(&parser, &values[field])) return CRON_MALFORMED;
  }
  cron->seconds = values[SECOND];
  cron->minutes = values[MINUTE];
  cron->hours = (uint32_t)values[HOUR];
  cron->days = (uint32_t)values[DAY];
  cron->months = (uint16_t)values[MONTH];
  cron->both_days = begins_with_star(fields[DAY]) || begins_with_star(fields[WEEKDAY]);
  cron->every_instant = begins_with_star(fields[MINUTE]) || begins_with_star(fields[HOUR]);
  if (cron_has_dates(cron)) return CRON_GOOD;
  problem_set(
      problem,
      "bad day of month field '%s': it never matches with month '%s' and day of week '%s'%s",
      excerpt_of(fields[DAY]).text, excerpt_of(fields[MONTH]).text,
      excerpt_of(fields[WEEKDAY]).text, cron->has_years ? " in those years" : "");
  return CRON_NO_DATES;
}

// Replaces a nickname in `text` by the expression that it stands for.
static bool expand_nickname(struct scanner *text, struct problem *problem) {
  scan_blanks(text);
  if (scan_done(text) || *text->at != '@') return true;
  for (size_t i = 0; i < sizeof NICKNAMES / sizeof *NICKNAMES; i++) {
    struct scanner rest = *text;
    if (!scan_word(&rest, NICKNAMES[i].name)) continue;
    scan_blanks(&rest);
    if (!scan_done(&rest)) continue;
    *text = scanner_of(NICKNAMES[i].expression);
    return true;
  }
  return problem_set(problem,
                     "'%s' names no times (expected @hourly, @daily, @midnight, @weekly, "
                     "@monthly, @yearly or @annually)",
                     excerpt_of(*text).text);
}

enum cron_verdict cron_parse(struct cron *cron, struct scanner text, struct problem *problem) {
  enum { USUAL_FIELDS = 5 };
  if (!expand_nickname(&text, problem)) return CRON_MALFORMED;
  struct scanner fields[1 + FIELDS] = {scanner_of("0")}; // the second, unless one is given
  struct scanner rest = text;
  size_t count = 0;
  for (struct scanner token; token = scan_token(&rest), !scan_done(&token);)
    if (++count <= FIELDS) fields[count] = token;
  if (count < USUAL_FIELDS || count > FIELDS) {
    problem_set(problem,
                "expected 5 fields (minute, hour, day of month, month, day of week), 6 with "
                "seconds first, or 7 with the year last; got %zu in '%s'",
                count, excerpt_of(text).text);
    return CRON_MALFORMED;
  }
  if (count < FIELDS) fields[count + 1] = scanner_of("*");
  return parse_fields(cron, count == USUAL_FIELDS ? fields : fields + 1, problem);
}
