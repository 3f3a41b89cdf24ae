// Boundaries: where an uncaught error stops, in place of ending the process. A connection, a job's
// hook and a detached task each have one, for all that they start. Unlike a group, a boundary owns
// nothing, so what was started inside it can outlive it.
//
// A callback that is made inside a boundary is wrapped, and takes its fiber into that boundary when
// it is called. Code that is inside none pays only a test.
#pragma once

#include "native/loop/errors.h"

// Scripts never see one. A connection's has its stream and its peer's address as user values.
typedef struct {
  Task *task;         // the connection's, until that ends
  Handle *stream;     // NULL unless it is a connection's
  int working;        // a count that connection.c makes afresh
  const void *outlet; // what a streamed reply or a WebSocket sends through; else NULL
  int outlet_error;   // the errno with which that last failed
  bool has_started_any, has_peer_left, has_peer_reset;
} Boundary;

enum { BOUNDARY_STREAM = 1, BOUNDARY_PEER };

// Pushes a new one.
Boundary *boundary_new(lua_State *L);

// Pops a boundary, or nil for none, which the running fiber is inside from now on.
void boundary_enter(lua_State *L, Loop *loop);

// Pops the same, and wraps the function at `index` so that it enters that.
void boundary_wrap(lua_State *L, Loop *loop, int index);

// Takes the running fiber into a new one, for a handler that sends through `outlet`. Pops the value
// that keeps the outlet's memory.
void boundary_enter_for(lua_State *L, Loop *loop, const void *outlet);

// Returns the failure of a call on an outlet, as push_failure does. Such a call never raises, as
// any task may make it. So a heartbeat of the outlet's own handler is ended here, if it tries
// again.
int boundary_push_failure(lua_State *L, Loop *loop, const void *outlet, const char *what,
                          int error);

// Whether the error on top of the stack is only that failure, by way of `assert`.
bool boundary_explains_error(lua_State *L, const Boundary *boundary);

// NULL if the fiber is inside none.
Boundary *boundary_of(const Fiber *fiber);

// Makes the function at `index` a callback of the running fiber's boundary, if there is one.
static inline void boundary_pass_on(lua_State *L, Loop *loop, int index) {
  if (!loop->current->boundary) return;
  boundary_of(loop->current)->has_started_any = true;
  anchor_push(&loop->anchors, loop->current->boundary, L);
  boundary_wrap(L, loop, index);
}

// The error that ended the fiber is on top of the dispatcher's stack. This ends the handle whose
// callback failed, and the connection. It leaves the error unhandled only for on_error to take.
void boundary_take_error(Loop *loop, Fiber *fiber, Ending *ending);

extern const luaL_Reg BOUNDARY_INTERNALS[];
