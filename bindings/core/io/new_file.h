// A file that takes the place of another only when it is complete. Calls return 0 or an errno.
#pragma once

#include <stddef.h>

typedef struct {
  int fd;                   // -1 when there is none
  char *target, *temporary; // the second is NULL for a device, which is written in place
} NewFile;

enum { NEW_FILE_USUAL_MODE = -1 }; // that of the old file, or else what the umask leaves

// Call new_file_close even if it fails.
int new_file_open(NewFile *file, const char *path, int mode);
int new_file_write(const NewFile *file, const char *bytes, size_t count);
int new_file_commit(NewFile *file);

// Throws away what was not committed. Harmless twice.
void new_file_close(NewFile *file);
