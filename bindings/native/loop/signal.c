#include "native/loop/signal.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "core/loop/signals.h"
#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/loop/shutdown.h"
#include "native/tasks/fiber.h"
#include "native/tasks/group.h"

typedef struct {
  Handle handle;
  Link link;
  int number;
} Listener;

static void pass_on_interrupt(int number) {
  if (number == SIGINT && signals_catch_count(SIGINT) == 1) signals_pass_on(SIGINT);
}

// The interpreter's handler has set a hook, which no Lua code will meet while the loop is idle.
static void on_interrupt(Loop *loop, int number) {
  if (number != SIGINT) return;
  signals_release(SIGINT);
  signals_catch(SIGINT); // that handler has also put the default action back
  if (!lua_gethook(loop->main_thread)) return;
  lua_sethook(loop->main_thread, NULL, 0, 0);
  lua_pushliteral(loop->dispatcher, "interrupted!");
  lua_pushliteral(loop->dispatcher, "");
  errors_fail(loop->dispatcher, loop);
}

void signal_set_defaults(Loop *loop) {
  if (!loop->has_signals) return;
  struct sigaction before;
  // A handler, since SIG_IGN would be inherited by the children of os.execute.
  if (sigaction(SIGPIPE, NULL, &before) == 0 && before.sa_handler == SIG_DFL)
    signals_catch(SIGPIPE);
  if (sigaction(SIGINT, NULL, &before) < 0 || !signals_is_plain_handler(&before)) return;
  loop->on_unheard_signal = on_interrupt;
  signals_observe(pass_on_interrupt);
  signals_catch(SIGINT);
}

static bool is_stdout_broken(void) {
  struct pollfd query = {.fd = STDOUT_FILENO};
  return poll(&query, 1, 0) > 0 && query.revents & (POLLERR | POLLHUP);
}

// print ignores errors, so `evhost script.lua | head` would never end.
static void tell_nobody(Loop *loop, int number) {
  if (number == SIGPIPE && loop->is_hosted && loop->exit_phase == EXIT_NONE && is_stdout_broken())
    shutdown_begin(loop, 128 + SIGPIPE);
  else if (loop->on_unheard_signal)
    loop->on_unheard_signal(loop, number);
}

bool signal_tell_next(Loop *loop) {
  if (list_is_empty(&loop->signal_backlog)) {
    int number = signals_next();
    loop->has_signals_to_tell = number != 0;
    if (!number) return false;
    loop->was_told_to_stop |= number == SIGTERM || number == SIGINT || number == SIGHUP;
    if (list_is_empty(&loop->signal_listeners[number])) tell_nobody(loop, number);
    list_append_all(&loop->signal_backlog, &loop->signal_listeners[number]);
    return true;
  }
  Listener *listener = CONTAINER(loop->signal_backlog.next, Listener, link);
  list_remove(&listener->link);
  list_append(&loop->signal_listeners[listener->number], &listener->link);
  Handle *handle = &listener->handle;
  fiber_start(loop, fiber_take_for(loop, handle, group_owner_of(loop, handle)));
  return true;
}

static void cancel(Loop *loop, Handle *handle) {
  Listener *listener = (Listener *)handle;
  list_remove(&listener->link);
  signals_release(listener->number);
  handle_stop(loop, handle);
}

static const char *why_not_catchable(int number) {
  if (number == 0 || number == SIGKILL || number == SIGSTOP) return "the system doesn't allow it";
  if (number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE)
    return "a process can't go on after it";
  return number == ALARM_SIGNAL ? "evhost uses it" : NULL;
}

static int l_signal(lua_State *L) {
  Loop *loop = loop_of(L);
  int number = check_signal(L, 1);
  check_callback(L, 2);
  check_no_more(L, 2);
  char name[SIGNAL_NAME_SIZE];
  lua_pushstring(L, signal_to_name(number, name));
  const char *problem = why_not_catchable(number);
  if (!loop->has_signals) problem = "another Lua state in this process has the signals";
  if (!problem) {
    Listener *listener = (Listener *)handle_new_callback(L, loop, KIND_SIGNAL, sizeof(Listener), 2);
    listener->number = number;
    handle_start(L, loop, &listener->handle, -1);
    int error = signals_catch(number);
    if (!error) {
      list_append(&loop->signal_listeners[number], &listener->link);
      return 1;
    }
    handle_stop(loop, &listener->handle);
    problem = strerror(error);
  }
  return luaL_argerror(L, 1, lua_pushfstring(L, "%s cannot be caught: %s", name, problem));
}

static int l_kill(lua_State *L) {
  lua_Integer pid = luaL_checkinteger(L, 1);
  // -1 is every process that we may signal, which a failed call's result could ask for by mistake.
  luaL_argcheck(L, pid >= -INT_MAX && pid <= INT_MAX && pid != -1, 1, "not a process id");
  int number = lua_isnoneornil(L, 2) ? SIGTERM : check_signal(L, 2);
  check_no_more(L, 2);
  if (kill((pid_t)pid, number) < 0) {
    int error = errno;
    return push_failure(L, lua_pushfstring(L, "kill %I", pid), error);
  }
  lua_pushboolean(L, true);
  return 1;
}

static int l_pid(lua_State *L) {
  check_no_more(L, 0);
  lua_pushinteger(L, getpid());
  return 1;
}

static const char *describe(lua_State *L, Loop *loop, Handle *handle) {
  (void)loop;
  char name[SIGNAL_NAME_SIZE];
  return lua_pushfstring(L, "%s%s", signal_to_name(((Listener *)handle)->number, name),
                         handle_is_active(handle) ? "" : ", inactive");
}

const HandleClass SIGNAL_CLASS = {
    .kind = KIND_SIGNAL, .name = "signal", .cancel = cancel, .describe = describe};

const luaL_Reg SIGNAL_FUNCTIONS[] = {
    {"signal", l_signal}, {"kill", l_kill}, {"pid", l_pid}, {NULL, NULL}};
