#include "core/cron/zone_cache.h"

#include "core/cron/zone_data.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { LARGEST_FILE = 1 << 20 }; // real ones have a few KiB

struct entry {
  struct zone zone;
  struct entry *next;
  char source[]; // the zone's name follows it
};

static struct entry *entries;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

typedef bool Reader(struct zone *zone, const char *source);

static bool read_rule(struct zone *zone, const char *rule) {
  errno = 0;
  return zone_read_rule(zone, scanner_of(rule));
}

static bool read_file(struct zone *zone, const char *path) {
  struct stat status;
  if (stat(path, &status) != 0) return false;
  errno = 0;
  if (!S_ISREG(status.st_mode) || status.st_size > LARGEST_FILE) return false;
  char *bytes = malloc((size_t)status.st_size + 1);
  FILE *file = bytes ? fopen(path, "re") : NULL;
  bool is_read = false;
  if (file) {
    size_t size = fread(bytes, 1, (size_t)status.st_size, file);
    fclose(file);
    errno = 0;
    is_read = zone_read_file(zone, (struct scanner){bytes, bytes + size});
  }
  free(bytes);
  return is_read;
}

static struct zone *find_or_add(const char *source, const char *name, Reader *read) {
  for (struct entry *entry = entries; entry; entry = entry->next)
    if (strcmp(entry->source, source) == 0 && strcmp(entry->zone.name, name) == 0)
      return &entry->zone;
  size_t source_size = strlen(source) + 1, name_size = strlen(name) + 1;
  struct entry *entry = calloc(1, sizeof *entry + source_size + name_size);
  if (!entry || !read(&entry->zone, source)) {
    free(entry);
    return NULL;
  }
  memcpy(entry->source, source, source_size);
  entry->zone.name = memcpy(entry->source + source_size, name, name_size);
  entry->next = entries;
  entries = entry;
  return &entry->zone;
}

static struct zone *load(const char *source, const char *name, Reader *read) {
  pthread_mutex_lock(&mutex);
  struct zone *zone = find_or_add(source, name, read);
  pthread_mutex_unlock(&mutex);
  return zone;
}

struct zone *zone_from_file(const char *path, const char *name) {
  return load(path, name, read_file);
}

struct zone *zone_from_rule(const char *rule, const char *name) {
  return load(rule, name, read_rule);
}
