// A running child, as a handle. What ev.exec and ev.process make of it is in evhost.process.
#pragma once

#include "core/process/child.h"
#include "native/loop/state.h"

typedef struct {
  Handle handle; // its user value is a table of fields: pid, stdin and so on
  Loop *loop;
  Child *child; // NULL once it is over
  Anchor self;  // outlasts the handle's own while a cancelled child is dying
  Link waiters;
  Link sibling; // in the processes of the fiber that started it
  Scope *scope; // the innermost one around its start that is still open
  Group *run;   // the job's run that it is part of
  Nanos patience;
  int code, signal;
  bool is_kept; // even after its exit, until it is released or cancelled
  bool is_departing, has_timed_out;
} Process;

void process_define(lua_State *L, Loop *loop);

// Makes a new, active process follow its child.
void process_follow(Process *process, Child *child);

// A process ends with the task or scope that started it, if that was cancelled. This comes after
// the unwinding, so that clean-up code can still talk to it.
void processes_leave_scope(Loop *loop, const Scope *scope);
void processes_leave_fiber(Loop *loop, Fiber *fiber);

// process_start.c: start_process(request) -> process | nil, message, code
int process_start(lua_State *L);

extern const luaL_Reg PROCESS_INTERNALS[];
