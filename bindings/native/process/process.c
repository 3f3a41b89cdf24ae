#include "native/process/process.h"

#include <errno.h>
#include <signal.h>

#include "core/loop/signals.h"
#include "core/process/cleaner.h"
#include "native/io/stream.h"
#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/tasks/group.h"
#include "native/tasks/scope.h"
#include "native/tasks/wait.h"

static void finish(Loop *loop, Process *process) {
  child_free(process->child);
  process->child = NULL;
  list_remove(&process->sibling);
  loop->clock_holds--;
  loop->departures -= process->is_departing;
  loop->references -= process->is_departing;
  if (process->run && process->is_departing) group_release(loop, process->run);
  handle_stop(loop, &process->handle);
  anchor_drop(&loop->anchors, &process->self);
}

// The loop runs, and the host and the job's run stay, until the session is dead.
static void end_session(Loop *loop, Process *process) {
  if (process->is_departing) return;
  process->is_departing = true;
  loop->departures++;
  loop->references++;
  if (process->run) group_hold(process->run);
  child_end(process->child, process->patience);
}

static bool has_result(const Process *process) {
  return !process->child || (process->child->has_exited && !process->child->is_ending);
}

// The program has exited. What it has left running lives on, but no longer than a job's run.
static void let_go(Loop *loop, Process *process) {
  process->is_kept = false;
  if (!process->run || !child_watch_survivors(process->child)) finish(loop, process);
}

static void on_change(Child *child) {
  Process *process = child->owner;
  Loop *loop = process->loop;
  if (child->is_overdue && !process->is_departing) {
    process->has_timed_out = true;
    end_session(loop, process);
  }
  if (!has_result(process)) return;
  process->code = child->code;
  process->signal = child->signal;
  wait_wake_all(loop, &process->waiters);
  if (process->is_departing)
    finish(loop, process);
  else if (!process->is_kept)
    let_go(loop, process);
}

void process_follow(Process *process, Child *child) {
  process->child = child;
  child->owner = process;
  child->notify = on_change;
  process->loop->clock_holds++;
  Fiber *starter = process->loop->current;
  list_append(&starter->processes, &process->sibling);
  process->scope = starter->scope;
  Group *owner = group_owner_of(process->loop, &process->handle);
  process->run = owner == process->loop->test ? NULL : owner;
}

static void cancel(Loop *loop, Handle *handle) {
  Process *process = (Process *)handle;
  if (process->child) end_session(loop, process);
  handle_stop(loop, handle);
}

void processes_leave_scope(Loop *loop, const Scope *scope) {
  Link *all = &scope->fiber->processes;
  for (Link *at = all->prev, *previous; at != all; at = previous) {
    previous = at->prev;
    Process *process = CONTAINER(at, Process, sibling);
    if (process->scope != scope) return;
    process->scope = scope->outer;
    if (scope->is_cancelled || scope->is_shield) list_remove(at);
    if (scope->is_cancelled) cancel(loop, &process->handle);
  }
}

void processes_leave_fiber(Loop *loop, Fiber *fiber) {
  while (!list_is_empty(&fiber->processes)) {
    Process *process = CONTAINER(fiber->processes.next, Process, sibling);
    list_remove(&process->sibling);
    if (fiber->is_cancelled) cancel(loop, &process->handle);
  }
}

static int wait_step(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)loop;
  enum { TIMED_OUT = 124 }; // as from timeout(1)
  Process *process = lua_touserdata(L, 1);
  if (!has_result(process))
    return wait_in_line(L, fiber, WAIT_FOR_EVENT, &process->waiters, wait_step);
  lua_createtable(L, 0, 4);
  lua_pushinteger(L, process->has_timed_out && process->code == 0 ? TIMED_OUT : process->code);
  lua_setfield(L, -2, "code");
  if (process->signal) {
    char name[SIGNAL_NAME_SIZE];
    lua_pushstring(L, signal_to_name(process->signal, name));
    lua_setfield(L, -2, "signal");
  }
  if (process->has_timed_out) {
    lua_pushboolean(L, true);
    lua_setfield(L, -2, "timed_out");
  }
  return 1;
}

static int l_wait(lua_State *L) {
  Loop *loop = loop_of(L);
  handle_check(L, loop, 1, KIND_PROCESS);
  check_no_more(L, 1);
  return wait_perform(L, loop, wait_step);
}

static int l_kill(lua_State *L) {
  const Process *process = handle_check(L, loop_of(L), 1, KIND_PROCESS);
  int number = lua_isnoneornil(L, 2) ? SIGTERM : check_signal(L, 2);
  check_no_more(L, 2);
  if (!process->child) return push_failure(L, "kill", ESRCH);
  int error = child_signal(process->child, number);
  if (error) return push_failure(L, "kill", error);
  lua_pushboolean(L, true);
  return 1;
}

static int l_close(lua_State *L) {
  Loop *loop = loop_of(L);
  handle_cancel(loop, handle_check(L, loop, 1, KIND_PROCESS));
  lua_getiuservalue(L, 1, 1);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    Stream *stream = stream_test(L, loop, -1);
    if (stream) stream_close(loop, stream);
  }
  return 0;
}

// A child is left only as Lua closes.
static int l_gc(lua_State *L) {
  Process *process = lua_touserdata(L, 1);
  wait_forget_all(&process->waiters);
  process->run = NULL;
  if (process->child) finish(loop_of(L), process);
  return 0;
}

// The second upvalue is the table of methods.
static int l_index(lua_State *L) {
  lua_pushvalue(L, 2);
  if (lua_rawget(L, lua_upvalueindex(2)) != LUA_TNIL) return 1;
  lua_getiuservalue(L, 1, 1);
  lua_pushvalue(L, 2);
  lua_rawget(L, -2);
  return 1;
}

// release_process(process[, for_good]): stops keeping a process that has exited.
static int l_release(lua_State *L) {
  Loop *loop = loop_of(L);
  Process *process = handle_check(L, loop, 1, KIND_PROCESS);
  if (!process->child || !has_result(process)) return 0;
  if (lua_toboolean(L, 2))
    finish(loop, process);
  else
    let_go(loop, process);
  return 0;
}

static const char *describe(lua_State *L, Loop *loop, Handle *handle) {
  (void)loop;
  const Process *process = (Process *)handle;
  if (!process->child) return lua_pushfstring(L, "ended with status %d", process->code);
  return lua_pushfstring(L, "pid %d%s", process->child->pid,
                         process->is_departing ? ", ending" : "");
}

static const luaL_Reg METHODS[] = {
    {"wait", l_wait}, {"kill", l_kill}, {"__close", l_close}, {"__gc", l_gc}, {NULL, NULL}};

static const HandleClass PROCESS_CLASS = {.kind = KIND_PROCESS,
                                          .name = "process",
                                          .methods = METHODS,
                                          .cancel = cancel,
                                          .describe = describe,
                                          .keeps_values = true};

void process_define(lua_State *L, Loop *loop) {
  cleaner_open();
  handle_define(L, loop, &PROCESS_CLASS);
  slot_push(loop, SLOT_METATABLES + KIND_PROCESS, L);
  lua_pushlightuserdata(L, loop);
  lua_getfield(L, -2, "__index");
  lua_pushcclosure(L, l_index, 2);
  lua_setfield(L, -2, "__index");
  lua_pop(L, 1);
}

const luaL_Reg PROCESS_INTERNALS[] = {
    {"start_process", process_start}, {"release_process", l_release}, {NULL, NULL}};
