// A running child, as a handle. What ev.exec and ev.process make of it is in evhost.process.
#pragma once

#include "core/child.h"
#include "lua/state.h"

typedef struct {
  Handle handle; // its user value is a table of fields: pid, stdin and so on
  Loop *loop;
  Child *child; // NULL once it is over
  Anchor self;  // outlasts the handle's own while a cancelled child is dying
  Link waiters;
  Nanos patience;
  int code, signal;
  bool is_kept; // even after its exit, until it is released or cancelled
  bool is_departing, has_timed_out;
} Process;

void process_define(lua_State *L, Loop *loop);

// Makes a new, active process follow its child.
void process_follow(Process *process, Child *child);

// process_start.c: start_process(request) -> process | nil, message, code
int process_start(lua_State *L);

extern const luaL_Reg PROCESS_INTERNALS[];
