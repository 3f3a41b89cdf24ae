// Watches a path, and not the file that it names today: every folder and link on the way to it is
// watched for the one name that matters, so a rename or a new link anywhere is seen.
#pragma once

#include <sys/types.h>
#include <uv.h>

#include "core/loop/list.h"

typedef struct Trail Trail;

struct Trail {
  uv_loop_t *uv;
  Link steps;
  // The target changed, or with a name, that entry of it. Called inside libuv.
  void (*on_change)(Trail *trail, const char *entry);
  // The way may have changed: call trail_follow. Called inside libuv.
  void (*on_stale)(Trail *trail);
  dev_t device; // these are 0 while the path leads nowhere
  ino_t inode;
};

// Watches the way as it is now, and calls on_change if it ends at another file than before.
// Returns 0 or an errno, after which the old watches stay.
int trail_follow(Trail *trail, const char *path);

// Harmless twice.
void trail_close(Trail *trail);
