#include "native/loop/virtual_clock.h"

#include <math.h>
#include <stdlib.h>

#include "native/loop/arguments.h"
#include "native/loop/shutdown.h"

static int l_now(lua_State *L) {
  check_no_more(L, 0);
  lua_pushnumber(L, nanos_to_seconds(loop_now(loop_of(L))));
  return 1;
}

static int l_time(lua_State *L) {
  check_no_more(L, 0);
  const Loop *loop = loop_of(L);
  if (loop->is_virtual) {
    Nanos passed = loop->virtual_now - loop->wall_set_at;
    lua_pushnumber(L, loop->wall_set_to + nanos_to_seconds(passed));
    return 1;
  }
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  lua_pushnumber(L, (double)now.tv_sec + (double)now.tv_nsec / 1e9);
  return 1;
}

static int l_set_time(lua_State *L) {
  Loop *loop = loop_of(L);
  loop->wall_set_to = luaL_checknumber(L, 1);
  loop->wall_set_at = loop->virtual_now;
  return 0;
}

// Timers from before have a queue of their own, where they wait for the real clock to return.
static int l_enter_virtual(lua_State *L) {
  Loop *loop = loop_of(L);
  if (loop->is_virtual) return luaL_error(L, "the virtual clock is already in use");
  TimerQueue *timers = calloc(1, sizeof *timers);
  if (!timers) raise_out_of_memory(L);
  loop->timers = timers;
  loop->is_virtual = true;
  loop->reply_awaited_until = loop->waited_for_reply = 0;
  loop->real_hook_count = shutdown_keep_hooks(L, loop, LUA_MAXINTEGER);
  loop->timers_due = 0;
  // A whole second, so that differences of ev.now() come out exact.
  loop->virtual_now = timers->cursor = (clock_now() / SECOND + 1) * SECOND;
  return 0;
}

// What is still armed moves to the real clock, with the time that it had left.
static int l_leave_virtual(lua_State *L) {
  Loop *loop = loop_of(L);
  if (!loop->is_virtual) return 0;
  Nanos now = clock_now();
  for (TimerNode *node; (node = timer_queue_pop(loop->timers, NEVER));) {
    Nanos left = node->deadline > loop->virtual_now ? node->deadline - loop->virtual_now : 0;
    timer_queue_arm(loop->real_timers, node,
                    node->deadline == NEVER ? NEVER : nanos_add(now, left));
  }
  free(loop->timers);
  loop->timers = loop->real_timers;
  loop->is_virtual = false;
  shutdown_keep_hooks(L, loop, loop->real_hook_count);
  loop->timers_due = 0;
  return 0;
}

static int l_is_virtual(lua_State *L) {
  lua_pushboolean(L, loop_of(L)->is_virtual);
  return 1;
}

static int l_hold_clock(lua_State *L) {
  loop_of(L)->clock_holds += (int)luaL_checkinteger(L, 1);
  return 0;
}

const luaL_Reg CLOCK_FUNCTIONS[] = {{"now", l_now}, {"time", l_time}, {NULL, NULL}};

const luaL_Reg CLOCK_INTERNALS[] = {
    {"enter_virtual", l_enter_virtual}, {"leave_virtual", l_leave_virtual},
    {"is_virtual", l_is_virtual},       {"set_time", l_set_time},
    {"hold_clock", l_hold_clock},       {NULL, NULL}};
