#include "core/io/new_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

// Beside the target, since a rename cannot leave its file system.
static int create_temporary(NewFile *file, mode_t mode) {
  const char *slash = strrchr(file->target, '/');
  int folder_length = slash ? (int)(slash + 1 - file->target) : 0;
  uint64_t tag = 0;
  int error = -uv_random(NULL, NULL, &tag, sizeof tag, 0, NULL);
  if (error) return error;
  char *path = NULL;
  if (asprintf(&path, "%.*s.evhost-%016" PRIx64, folder_length, file->target, tag) < 0)
    return ENOMEM;
  file->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (file->fd < 0) {
    error = errno;
    free(path);
    return error;
  }
  file->temporary = path;
  return 0;
}

static void inherit_rights(const NewFile *file, const struct stat *old) {
  // A group that we cannot give it must not pass its rights to ours.
  bool has_group = fchown(file->fd, old->st_uid, old->st_gid) == 0 ||
                   fchown(file->fd, (uid_t)-1, old->st_gid) == 0;
  (void)fchmod(file->fd, old->st_mode & (has_group ? 0777 : 0707));
}

int new_file_open(NewFile *file, const char *path, int mode) {
  struct stat old;
  bool exists = stat(path, &old) == 0;
  if (!exists && errno != ENOENT) return errno;
  if (exists && S_ISCHR(old.st_mode)) {
    file->fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    return file->fd < 0 ? errno : 0;
  }
  if (exists && !S_ISREG(old.st_mode)) return S_ISDIR(old.st_mode) ? EISDIR : ESPIPE;
  file->target = exists ? realpath(path, NULL) : strdup(path);
  if (!file->target) return errno;
  bool has_mode = mode != NEW_FILE_USUAL_MODE;
  int error = create_temporary(file, exists || has_mode ? 0600 : 0666);
  if (error) return error;
  if (exists) inherit_rights(file, &old);
  return has_mode && fchmod(file->fd, (mode_t)mode) < 0 ? errno : 0;
}

int new_file_write(const NewFile *file, const char *bytes, size_t count) {
  for (const char *end = bytes + count; bytes < end;) {
    ssize_t written = write(file->fd, bytes, (size_t)(end - bytes));
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) bytes += written;
  }
  return 0;
}

int new_file_commit(NewFile *file) {
  int fd = file->fd;
  file->fd = -1;
  if (close(fd) < 0) return errno;
  if (file->temporary && rename(file->temporary, file->target) < 0) return errno;
  free(file->temporary);
  file->temporary = NULL;
  return 0;
}

void new_file_close(NewFile *file) {
  if (file->fd >= 0) close(file->fd);
  if (file->temporary) unlink(file->temporary);
  free(file->temporary);
  free(file->target);
  *file = (NewFile){.fd = -1};
}
