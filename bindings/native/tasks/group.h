// Groups: a scope that ends only when its tasks have, and fails when one of them does.
//
// ev.group has just the tasks spawned through it. An owner, which is what a job's run and a test
// are, also has every task, deferred call and handle that is made by code running inside it.
#pragma once

#include "native/loop/errors.h"
#include "native/tasks/task.h"

struct Group {
  Handle handle; // its user values are its first error, the handles that it owns, its subject
  Scope *scope;  // NULL once it is closed
  Group *outer_owner;
  Link tasks, callbacks, waiters;
  size_t unfinished; // tasks and deferred calls
  size_t pointers;   // how many others point to it, which keeps it alive after it is closed
  Anchor self, traceback;
  Anchor timed_out_at;   // the traceback of its oldest task as its time ran out
  size_t deferred_calls; // those that have not started
  Runnable idle_check;   // see suspend.h
  const char *outcome;   // what contain returns, if it was ended from within
  Nanos stop_at;         // when code that spins is stopped
  bool is_owner, is_cancelled, has_error, has_timed_out, was_interrupted, owns_handles,
      has_handle_set, may_suspend;
  bool is_lenient; // an owner with no scope and no end, which only logs the errors of its tasks
};

extern const HandleClass GROUP_CLASS;

void group_set_functions(lua_State *L, Loop *loop, int public_table, int internal_table);

static inline bool group_is_owner(const Group *group) {
  return group->is_owner;
}

static inline bool group_is_cancelled(const Group *group) {
  return group->is_cancelled;
}

static inline Group *group_owner_of_tasks(Group *group) {
  return group->is_owner ? group : group->outer_owner;
}

// The owner of an active handle, or NULL.
Group *group_owner_of(Loop *loop, const Handle *handle);

// Work that the group waits for.
void group_hold(Group *group);
void group_release(Loop *loop, Group *group);

void group_add_task(Group *group, GroupTask *task);
void group_remove_task(Loop *loop, GroupTask *task);

// A fiber starts, or ends, under this owner.
void group_enter(Group *owner, Fiber *fiber);
void group_leave(Loop *loop, Group *owner, Fiber *fiber);

// Preparing may run finalizers, and so comes before the handle starts; adopting runs none. If
// adopting raises, the handle has been stopped.
void group_prepare_to_adopt(lua_State *L, Loop *loop, Group *owner);
void group_adopt(lua_State *L, Loop *loop, Group *owner, Handle *handle);
void group_disown(Loop *loop, Handle *handle);

// The error is on top of the dispatcher's stack. Clears `ending->is_unhandled` if it is taken.
void group_take_error(Loop *loop, Group *group, Ending *ending);

// Cancels it, and notes where it was. That uses the stack of L, and may raise.
void group_time_out(lua_State *L, Loop *loop, Group *group);

// The step that waits for the members of the group at index 1.
int group_await_members(lua_State *L, Loop *loop, Fiber *fiber);

// Cancels what is left without waiting for it, and leaves the scope.
void group_close(Loop *loop, Group *group);

// Pushes a group that has no scope.
Group *group_new(lua_State *L, Loop *loop, bool is_owner);

// Pushes a group, and enters its scope.
Group *group_open(lua_State *L, Loop *loop, bool is_owner);

// Cancels its tasks and callbacks, and ends its handles.
void group_cancel_members(Loop *loop, Group *group);

// That, and its body too.
void group_cancel(Loop *loop, Handle *handle);

// Makes the error on top of the stack the group's. False if it has one already.
bool group_keep_error(lua_State *L, Loop *loop, Group *group, Anchor *traceback);

// An owner's subject is the first argument of its body, such as a job's `run`. This pops it.
void group_set_subject(lua_State *L, int index);
void group_push_subject(lua_State *L, const Loop *loop, const Group *group);

// Pushes the error of the group at `index`.
void group_push_error(lua_State *L, int index);
