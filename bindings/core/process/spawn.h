// Starts a program in a session, and so a process group, of its own. The cost does not depend on
// the size of this process, and the program inherits only the fds that it is given.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum { SPAWN_MOST_FDS = 4 };

typedef struct {
  const char *program; // looked for in the PATH of `environment`, unless it has a slash
  char **arguments, **environment;
  const char *folder; // may be NULL
  int fds[SPAWN_MOST_FDS], fd_count;
  uid_t user;
  gid_t *groups; // the primary one first; NULL to stay the same user
  size_t group_count;
  // May be NULL. It is called with 0 first, then in the child with its session, before the program
  // can run, and with 0 again if that fails. `slot` is the lifeline's first end.
  void (*list_session)(int slot, pid_t session);
} SpawnRequest;

// While this is held, the death of this process, however it comes, kills the child's group.
typedef struct {
  int ends[2];
} Lifeline;

typedef enum { SPAWN_PREPARE, SPAWN_USER, SPAWN_FOLDER, SPAWN_PROGRAM } SpawnStep;

typedef struct {
  pid_t pid;
  Lifeline lifeline;
  int error; // 0, or the errno that `step` met
  SpawnStep step;
} Spawned;

Spawned spawn(const SpawnRequest *request);

// Whether the child's session has any member, even a zombie. Off Linux, whether its group has.
bool lifeline_finds_session(const Lifeline *lifeline, pid_t session);

// Lets the group live on. Harmless twice.
void lifeline_release(Lifeline *lifeline);
