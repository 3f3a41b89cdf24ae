// SQLite guards a database with POSIX locks, and a process loses those when it closes any
// descriptor of the file. A job that reads or uploads the state's folder does just that, and other
// processes then delete or overwrite the write-ahead log under the host. So on the files of a state
// SQLite is given open-file-description locks instead, which end only with its own descriptor.
// Other processes see no difference, and other databases of this process keep POSIX locks.
#pragma once

#include <stdbool.h>

// Applies that to the database at `path`, which has no links in it, and to the files beside it.
bool locks_protect(const char *path);
