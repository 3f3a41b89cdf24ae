#include "locks.h"

#include <fcntl.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

// The path of a state, or a descriptor that SQLite has open on one of its files.
typedef struct Entry {
  struct Entry *next;
  int fd; // -1 in an entry for a path
  char path[];
} Entry;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Entry *paths, *descriptors;
static int (*plain_open)(const char *, int, int), (*plain_close)(int),
    (*plain_fcntl)(int, int, ...);

static bool add(Entry **list, int fd, const char *path) {
  size_t size = strlen(path) + 1;
  Entry *entry = malloc(sizeof *entry + size);
  if (!entry) return false;
  *entry = (Entry){.next = *list, .fd = fd};
  memcpy(entry->path, path, size);
  *list = entry;
  return true;
}

static bool is_protected(const char *path) {
  for (const Entry *entry = paths; entry; entry = entry->next) {
    size_t size = strlen(entry->path);
    if (strncmp(path, entry->path, size) == 0 && (!path[size] || strcmp(path + size, "-shm") == 0))
      return true;
  }
  return false;
}

static Entry **find(int fd) {
  Entry **link = &descriptors;
  while (*link && (*link)->fd != fd)
    link = &(*link)->next;
  return link;
}

static int open_file(const char *path, int flags, int mode) {
  int fd = plain_open(path, flags, mode);
  if (fd < 0) return fd;
  pthread_mutex_lock(&mutex);
  bool is_usable = !is_protected(path) || add(&descriptors, fd, "");
  pthread_mutex_unlock(&mutex);
  if (!is_usable) plain_close(fd);
  return is_usable ? fd : -1;
}

static int close_file(int fd) {
  pthread_mutex_lock(&mutex);
  Entry **link = find(fd), *entry = *link;
  if (entry) *link = entry->next;
  pthread_mutex_unlock(&mutex);
  free(entry);
  return plain_close(fd);
}

static int control_file(int fd, int command, ...) {
  va_list arguments;
  va_start(arguments, command);
  void *argument = va_arg(arguments, void *);
  va_end(arguments);
  if (command != F_SETLK && command != F_GETLK) return plain_fcntl(fd, command, argument);
  pthread_mutex_lock(&mutex);
  bool is_ours = *find(fd) != NULL;
  pthread_mutex_unlock(&mutex);
  if (!is_ours) return plain_fcntl(fd, command, argument);
  ((struct flock *)argument)->l_pid = 0;
  return plain_fcntl(fd, command == F_SETLK ? F_OFD_SETLK : F_OFD_GETLK, argument);
}

static void install(void) {
  sqlite3_vfs *system = sqlite3_vfs_find("unix");
  plain_open = (int (*)(const char *, int, int))system->xGetSystemCall(system, "open");
  plain_close = (int (*)(int))system->xGetSystemCall(system, "close");
  plain_fcntl = (int (*)(int, int, ...))system->xGetSystemCall(system, "fcntl");
  system->xSetSystemCall(system, "close", (sqlite3_syscall_ptr)close_file);
  system->xSetSystemCall(system, "fcntl", (sqlite3_syscall_ptr)control_file);
  system->xSetSystemCall(system, "open", (sqlite3_syscall_ptr)open_file);
}

bool locks_protect(const char *path) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install);
  pthread_mutex_lock(&mutex);
  bool is_done = is_protected(path) || add(&paths, -1, path);
  pthread_mutex_unlock(&mutex);
  return is_done;
}
