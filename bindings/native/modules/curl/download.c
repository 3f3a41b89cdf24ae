#include "native/modules/curl/download.h"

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
static int create_temporary(Download *download, mode_t mode) {
  const char *slash = strrchr(download->target, '/');
  int folder_length = slash ? (int)(slash + 1 - download->target) : 0;
  uint64_t tag = 0;
  int error = -uv_random(NULL, NULL, &tag, sizeof tag, 0, NULL);
  if (error) return error;
  char *path = NULL;
  if (asprintf(&path, "%.*s.download-%016" PRIx64, folder_length, download->target, tag) < 0)
    return ENOMEM;
  download->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (download->fd < 0) {
    error = errno;
    free(path);
    return error;
  }
  download->temporary = path;
  return 0;
}

int download_open(Download *download, const char *path) {
  struct stat old;
  bool exists = stat(path, &old) == 0;
  if (!exists && errno != ENOENT) return errno;
  if (exists && S_ISCHR(old.st_mode)) {
    download->fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    return download->fd < 0 ? errno : 0;
  }
  if (exists && !S_ISREG(old.st_mode)) return S_ISDIR(old.st_mode) ? EISDIR : ESPIPE;
  download->target = exists ? realpath(path, NULL) : strdup(path);
  if (!download->target) return errno;
  int error = create_temporary(download, exists ? 0600 : 0666);
  if (error || !exists) return error;
  // A group that we cannot give it must not pass its rights to ours.
  bool has_group = fchown(download->fd, old.st_uid, old.st_gid) == 0 ||
                   fchown(download->fd, (uid_t)-1, old.st_gid) == 0;
  (void)fchmod(download->fd, old.st_mode & (has_group ? 0777 : 0707));
  return 0;
}

int download_write(const Download *download, const char *bytes, size_t count) {
  for (const char *end = bytes + count; bytes < end;) {
    ssize_t written = write(download->fd, bytes, (size_t)(end - bytes));
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) bytes += written;
  }
  return 0;
}

int download_commit(Download *download) {
  int fd = download->fd;
  download->fd = -1;
  if (close(fd) < 0) return errno;
  if (download->temporary && rename(download->temporary, download->target) < 0) return errno;
  free(download->temporary);
  download->temporary = NULL;
  return 0;
}

void download_close(Download *download) {
  if (download->fd >= 0) close(download->fd);
  if (download->temporary) unlink(download->temporary);
  free(download->temporary);
  free(download->target);
  *download = (Download){.fd = -1};
}
