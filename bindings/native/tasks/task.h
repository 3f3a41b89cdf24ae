// A task: a function that will run on a fiber, and afterwards how that ended.
#pragma once

#include "native/loop/errors.h"
#include "native/loop/state.h"

typedef enum { TASK_QUEUED, TASK_RUNNING, TASK_DONE, TASK_FAILED, TASK_CANCELLED } TaskStatus;

struct Task {
  Handle handle;
  union {
    Runnable runnable; // while it is queued
    Fiber *fiber;      // while it runs
    int result_count;  // once it is done; more than one are kept in a table
  };
  Link joiners;
};

// Only tasks of a group pay for the links.
typedef struct {
  Task task;
  Group *group;
  Link member;
} GroupTask;

extern const HandleClass TASK_CLASS;
extern const luaL_Reg TASK_FUNCTIONS[], TASK_INTERNALS[];

// A task runs once, so its status takes the place of the count.
static inline TaskStatus task_status(const Task *task) {
  return (TaskStatus)task->handle.runs;
}

// NULL if it is in none.
Group *task_group(Task *task);

// Pushes a task for the function at `index` and all that follows it. `group` may be NULL.
Task *task_spawn(lua_State *L, Loop *loop, Group *group, int index);

// True for the body of a run or a test.
bool task_is_call(const Task *task);

// Lets a queued task run next, and its joiner right after it ends, in the order of a plain call.
void task_run_as_call(Loop *loop, Task *task);

// The task is at `index`, and its results above it.
void task_keep_results(lua_State *L, Task *task, int index);

// The fiber has ended. Clears `ending->is_unhandled` if a joiner or a group takes the error.
void task_finish(Loop *loop, Task *task, Ending *ending);

// Waits for the task at index 1.
int task_join(lua_State *L, Loop *loop, Fiber *fiber);
