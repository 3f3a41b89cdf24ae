// From a typed name, or TZ, to the file that holds a zone.
#include "core/cron/scanner.h"
#include "core/cron/zone_cache.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define SYSTEM_ZONE "/etc/localtime"
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"
#define LONGEST_NAME 127

static const char *database(void) {
  const char *folder = getenv("TZDIR");
  return folder && *folder ? folder : "/usr/share/zoneinfo";
}

// With no dot and no leading slash, a name cannot leave the database.
static bool is_plain_name(const char *name) {
  size_t length = strspn(name, LETTERS DIGITS "/_+-");
  return !name[length] && length <= LONGEST_NAME && strspn(name, LETTERS) && !strstr(name, "//");
}

static struct zone *load_utc(void) {
  return zone_from_rule("UTC0", "UTC");
}

// A file that is a link into the database, as the system's zone usually is, has that name.
static struct zone *load_path(const char *path, const char *unnamed) {
  char target[PATH_MAX] = "";
  const char *named = readlink(path, target, sizeof target - 1) > 0 ? target : path;
  const char *inside = strstr(named, "/zoneinfo/");
  return zone_from_file(path, inside ? inside + strlen("/zoneinfo/") : unnamed);
}

static struct zone *load_system_zone(void) {
  struct zone *zone = load_path(SYSTEM_ZONE, "localtime");
  return !zone && errno == ENOENT ? load_utc() : zone;
}

static struct zone *load_name(const char *name) {
  if (strcasecmp(name, "UTC") == 0) return load_utc();
  if (strcmp(name, "localtime") == 0) return load_system_zone();
  errno = 0;
  if (!is_plain_name(name)) return NULL;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", database(), name);
  return zone_from_file(path, name);
}

// Rewrites each part of `name` as the database spells it, as far as it is found there.
static void respell(char *name) {
  for (char *part = name; *part;) {
    size_t length = strcspn(part, "/");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%.*s", database(), (int)(part - name), name);
    DIR *folder = opendir(path);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));)
      if (strlen(entry->d_name) == length && strncasecmp(entry->d_name, part, length) == 0)
        memcpy(part, entry->d_name, length);
    closedir(folder);
    part += length + (part[length] == '/');
  }
}

static bool is_absence(int error) {
  return !error || error == ENOENT || error == ENOTDIR;
}

// Takes any letter case, blanks around the name, and a space for an underscore.
static struct zone *load_typed_name(const char *typed) {
  struct zone *zone = load_name(typed);
  if (zone || !is_absence(errno)) return zone;
  char name[LONGEST_NAME + 2] = "";
  struct scanner rest = scanner_of(typed);
  for (struct scanner word; word = scan_token(&rest), !scan_done(&word);) {
    size_t used = strlen(name);
    snprintf(name + used, sizeof name - used, "%s%.*s", used ? "_" : "", (int)(word.end - word.at),
             word.at);
  }
  if (is_plain_name(name)) respell(name);
  return load_name(name);
}

// Explains the failure that left errno as it is.
static void explain(const char *name, size_t length, const char *where, struct problem *problem) {
  int cause = errno;
  struct excerpt typed = excerpt_of((struct scanner){name, name + length});
  if (!is_absence(cause))
    problem_set(problem, "cannot read time zone '%s'%s: %s", typed.text, where, strerror(cause));
  else
    problem_set(problem, "unknown time zone '%s'%s (%s)", typed.text, where,
                access(database(), F_OK) == 0 ? "expected an IANA name such as 'Europe/Berlin'"
                                              : "there is no zone database: install tzdata");
}

struct zone *zone_open_local(struct problem *problem) {
  const char *setting = getenv("TZ");
  const char *name = setting ? setting + (*setting == ':') : "localtime";
  if (!*name) name = "UTC";
  if (strcmp(name, SYSTEM_ZONE) == 0) name = "localtime";
  struct zone *zone = *name == '/' ? load_path(name, name) : load_typed_name(name);
  if (!zone && is_absence(errno)) zone = zone_from_rule(name, name);
  if (!zone) explain(name, strlen(name), setting ? " in TZ" : " in " SYSTEM_ZONE, problem);
  return zone;
}

struct zone *zone_open(const char *name, size_t length, struct problem *problem) {
  errno = 0;
  struct zone *zone = strlen(name) == length ? load_typed_name(name) : NULL;
  if (zone) return zone;
  explain(name, length, "", problem);
  // Whatever the local zone calls itself, that name opens it again.
  struct problem ignored;
  zone = zone_open_local(&ignored);
  return zone && strlen(name) == length && strcmp(zone->name, name) == 0 ? zone : NULL;
}
