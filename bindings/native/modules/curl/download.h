// A file that takes the place of another only when it is complete. Calls return 0 or an errno.
#pragma once

#include <stddef.h>

typedef struct {
  int fd;                   // -1 when there is none
  char *target, *temporary; // the second is NULL for a device, which is written in place
} Download;

// Call download_close even if it fails.
int download_open(Download *download, const char *path);
int download_write(const Download *download, const char *bytes, size_t count);
int download_commit(Download *download);

// Throws away what was not committed. Harmless twice.
void download_close(Download *download);
