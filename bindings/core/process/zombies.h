// Orphans stay in their process group until init reaps them, which in a container may be never.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "core/loop/clock.h"

// What the last look at one group found. It starts as all zeros.
typedef struct {
  Nanos looked_at;
  int count;
} Zombies;

// True once two looks in a row have found the same number of zombies and nothing else, since one
// look can miss what a dying process has forked. Always false where there is no /proc.
bool zombies_are_all_that_is_left(Zombies *zombies, pid_t group);
