// The members of a child's session. Programs such as timeout(1), and shells with job control, make
// process groups of their own in it, and no system call signals a whole session. Where there is no
// /proc, only the child's own group is found.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "core/loop/clock.h"

// Signals the members that are not in the leader's group, by a list of processes from after
// `since`.
void session_signal_others(pid_t session, int number, Nanos since);

// How many members there are, if all are zombies, and otherwise 0. Orphans stay until init reaps
// them, which in a container may be never.
int session_count_zombies(pid_t session, Nanos since);
