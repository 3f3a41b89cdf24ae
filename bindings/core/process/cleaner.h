// Kills the sessions of our children if this process dies. A lifeline reaches only one group, so a
// small shell waits for our end, and then looks for the rest. It starts with the first child.
#pragma once

#include <sys/types.h>

// Takes its two fds, so that a process's count of them does not change with its first child.
void cleaner_open(void);

// Call it before a child starts. Without /bin/sh and /proc there is no cleaner.
void cleaner_start(void);

// `slot` is a small number that no other session has now. A session of 0 empties it, and must
// come first. Any other takes no lock, so a child can list itself before its exec.
void cleaner_set(int slot, pid_t session);
