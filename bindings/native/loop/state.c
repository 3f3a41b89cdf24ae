// Creates the loop's state, and takes it down when Lua closes.
#include "native/loop/state.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/loop/signals.h"
#include "native/io/stream.h"
#include "native/loop/defer.h"
#include "native/tasks/fiber.h"
#include "native/tasks/scope.h"

enum { LAST_MEMORY = 2 << 20 };

static const char REGISTRY_KEY[] = "evhost.loop";

void raise_out_of_memory(lua_State *L) {
  lua_pushliteral(L, "not enough memory");
  lua_error(L);
  abort();
}

Loop *loop_find(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
  Loop *loop = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return loop;
}

void loop_set_functions(lua_State *L, Loop *loop, const luaL_Reg *functions) {
  lua_pushlightuserdata(L, loop);
  luaL_setfuncs(L, functions, 1);
}

void loop_push_function(lua_State *L, Loop *loop, lua_CFunction function) {
  lua_pushlightuserdata(L, loop);
  lua_pushcclosure(L, function, 1);
}

static void close_uv_handle(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

// libuv's callbacks never enter Lua, so draining it here runs none of the script.
static int close_loop(lua_State *L) {
  Loop *loop = lua_touserdata(L, 1);
  if (loop->is_closed) return 0;
  loop->is_closed = true;
  sole_loop = NULL;
  alarm_close(&loop->overrun.alarm);
  if (loop->has_signals) signals_close();
  streams_uncork(loop);
  fibers_release(loop);
  fd_table_close(&loop->fds);
  waker_close(&loop->waker);
  uv_walk(&loop->uv, close_uv_handle, NULL);
  uv_run(&loop->uv, UV_RUN_NOWAIT);
  uv_loop_close(&loop->uv);

  buffer_free(&loop->spare_input);
  buffer_free(&loop->spare_output);
  defers_free(loop);
  fibers_free(loop);
  scopes_free(loop);
  anchors_free(&loop->anchors);
  if (loop->timers != loop->real_timers) free(loop->timers);
  free(loop->real_timers);
  free(loop->last_memory);
  return 0;
}

static void init_lists(Loop *loop) {
  Link *lists[] = {&loop->ready,  &loop->batch,       &loop->corked,
                   &loop->fibers, &loop->spare_calls, &loop->signal_backlog};
  for (size_t i = 0; i < sizeof lists / sizeof(Link *); i++)
    list_init(lists[i]);
  for (int number = 0; number < NSIG; number++)
    list_init(&loop->signal_listeners[number]);
}

// The loop's userdata is on top of the stack.
static void init_lua_side(lua_State *L, Loop *loop) {
  lua_State *vault = lua_newthread(L);
  lua_setiuservalue(L, -2, 1);
  if (!lua_checkstack(vault, SLOT_COUNT + LUA_MINSTACK)) raise_out_of_memory(L);
  lua_settop(vault, SLOT_COUNT);
  anchors_init(&loop->anchors, vault);
  loop->dispatcher = lua_newthread(L);
  slot_set(loop, SLOT_DISPATCHER, L);

  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  loop->main_thread = lua_tothread(L, -1);
  lua_pop(L, 1);
  fiber_init(&loop->root, loop, loop->main_thread);
  fiber_init(&loop->between, loop, NULL);
  loop->current = &loop->root;
}

// A closed standard fd would be taken by the next file, which logs would then be written into, and
// which libuv aborts rather than close.
static void fill_standard_fds(void) {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
    if (fcntl(fd, F_GETFD) < 0) (void)!open("/dev/null", O_RDWR);
}

// libuv aborts if it runs out of fds while it sets itself up, so try for them first.
static int check_fds_are_left(void) {
  enum { PIPES = 3 };
  uv_file ends[PIPES][2];
  int opened = 0;
  int error = 0;
  while (opened < PIPES && !(error = uv_pipe(ends[opened], 0, 0)))
    opened++;
  while (opened-- > 0) {
    close(ends[opened][0]);
    close(ends[opened][1]);
  }
  return error;
}

static int init_uv_side(Loop *loop) {
  fill_standard_fds();
  int error = check_fds_are_left();
  if (!error) error = uv_loop_init(&loop->uv);
  if (error) return error;
  loop->is_closed = false;
  fd_table_init(&loop->fds, &loop->uv);
  error = waker_open(&loop->waker, &loop->uv);
  if (!error) error = -fd_table_open(&loop->fds);
  // This handle also keeps libuv from returning early: when to stop is for us to say.
  if (!error) error = uv_async_init(&loop->uv, &loop->signal_wake, NULL);
  if (error) return error;
  loop->has_signals = signals_open(&loop->signal_wake);
  loop->timers = loop->real_timers = calloc(1, sizeof(TimerQueue));
  loop->last_memory = malloc(LAST_MEMORY);
  if (!loop->timers) return UV_ENOMEM;
  loop->timers->cursor = loop->turn_began = clock_now();
  return 0;
}

static void count_loop(Loop *loop) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static bool has_had_one;
  pthread_mutex_lock(&lock);
  sole_loop = has_had_one ? NULL : loop;
  has_had_one = true;
  pthread_mutex_unlock(&lock);
}

Loop *loop_open(lua_State *L) {
  Loop *loop = loop_find(L);
  if (loop) return loop;
  loop = lua_newuserdatauv(L, sizeof *loop, 1);
  memset(loop, 0, sizeof *loop);
  loop->is_closed = true;
  loop->grace = 20 * SECOND;
  loop->overrun.warn_at = loop->overrun.stop_at = NEVER;
  init_lists(loop);
  init_lua_side(L, loop);
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, close_loop);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  int error = init_uv_side(loop);
  if (error) luaL_error(L, "cannot start the event loop: %s", uv_strerror(error));
  lua_setfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
  count_loop(loop);
  return loop;
}
