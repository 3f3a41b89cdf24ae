// Follows a child until it has exited or, once it is being ended, until its whole session is dead.
//
// Only our own pids are waited for, so os.execute and io.popen keep their statuses. Times are real
// even under the virtual clock, which stands still while a child runs.
#pragma once

#include "core/io/fd_table.h"
#include "core/loop/clock.h"
#include "core/process/spawn.h"

typedef struct Child Child;

// Called when the child has exited, when its time is up, and when its ending is over. It may be
// called inside libuv, so it must run no Lua.
typedef void (*ChildNotify)(Child *child);

struct Child {
  pid_t pid;
  int code, signal;
  bool has_exited, is_reaped, is_ending, is_killed;
  bool is_overdue, has_survivors, has_told_others;
  Lifeline lifeline;
  FdListener exit; // on its pidfd, where there is one
  uv_timer_t timer;
  Nanos deadline;  // for it to exit, to obey SIGTERM, or to die of SIGKILL
  Nanos pause;     // between looks, where nothing tells us
  Nanos looked_at; // at its session, while it is being ended
  int zombie_count;
  ChildNotify notify;
  void *owner;
};

// NULL if it did not start, and then `spawned` says why.
Child *child_start(FdTable *table, const SpawnRequest *request, Nanos timeout, Spawned *spawned);

// Whether the session of a child that has exited has other members. If so, `notify` is soon called
// to ask again, since the number of one that has emptied can be given to a stranger.
bool child_watch_survivors(Child *child);

// Signals its whole session. Returns 0 or an errno.
int child_signal(const Child *child, int number);

// Sends its session SIGTERM, and SIGKILL if any of it is alive after `patience`.
void child_end(Child *child, Nanos patience);

// If the child has exited by itself, what it has left running lives on. Otherwise it is all killed.
void child_free(Child *child);
