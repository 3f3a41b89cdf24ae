#include "tree.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *tree_next_name(DIR *folder) {
  for (;;) {
    errno = 0;
    const struct dirent *entry = readdir(folder);
    if (!entry) return NULL;
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) return entry->d_name;
  }
}

static int make_one(const char *path) {
  if (mkdir(path, 0777) == 0) return 0;
  int error = errno;
  struct stat found;
  return stat(path, &found) == 0 && S_ISDIR(found.st_mode) ? 0 : error;
}

int tree_make(char *path) {
  int error = make_one(path);
  char *slash = strrchr(path, '/');
  if (error != ENOENT || !slash || slash == path) return error;
  *slash = '\0';
  error = tree_make(path);
  *slash = '/';
  return error ? error : make_one(path);
}

// Each level holds an fd and some stack.
enum { MAX_DEPTH = 2048 };

static int remove_at(int parent, const char *name, int depth) {
  int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (fd < 0) {
    int error = errno;
    if (error == ENOTDIR || error == ELOOP) return unlinkat(parent, name, 0) < 0 ? errno : 0;
    return unlinkat(parent, name, AT_REMOVEDIR) < 0 ? error : 0; // unreadable, but perhaps empty
  }
  DIR *folder = depth < MAX_DEPTH ? fdopendir(fd) : NULL;
  if (!folder) {
    close(fd);
    return depth < MAX_DEPTH ? ENOMEM : ENAMETOOLONG;
  }
  int error = 0;
  for (const char *entry; (!error || error == ENOENT) && (entry = tree_next_name(folder));)
    error = remove_at(fd, entry, depth + 1);
  closedir(folder);
  if (error && error != ENOENT) return error;
  return unlinkat(parent, name, AT_REMOVEDIR) < 0 ? errno : 0;
}

int tree_remove(const char *path) {
  return remove_at(AT_FDCWD, path, 0);
}
