// A value is handed to a waiting task's stack at once, so a later cancellation cannot lose it.
#include "native/tasks/channel.h"

#include <math.h>
#include <stdlib.h>

#include "native/loop/arguments.h"
#include "native/loop/for_call.h"
#include "native/loop/handle.h"
#include "native/tasks/wait.h"

// The buffer is a ring in the table that is the channel's user value.
typedef struct {
  Handle handle;
  Link receivers, senders;
  lua_Integer capacity, length, first, ring_size;
  bool is_closed, has_been_iterated;
} Channel;

enum { AT_CHANNEL = 1, AT_VALUE, LARGEST_RING = 1 << 30 };

static lua_Integer ring_key(const Channel *channel, lua_Integer position) {
  return ((channel->first + position) & (channel->ring_size - 1)) + 1;
}

static void grow_ring(lua_State *L, Channel *channel) {
  lua_Integer size = channel->ring_size ? 2 * channel->ring_size : 4;
  if (size > LARGEST_RING) luaL_error(L, "too many values in the channel");
  lua_createtable(L, (int)size, 0);
  if (size > channel->ring_size) { // or a finalizer got there first
    lua_getiuservalue(L, AT_CHANNEL, 1);
    for (lua_Integer i = 0; i < channel->length; i++) {
      lua_rawgeti(L, -1, ring_key(channel, i));
      lua_rawseti(L, -3, i + 1);
    }
    lua_pop(L, 1);
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, AT_CHANNEL, 1);
    channel->first = 0;
    channel->ring_size = size;
  }
  lua_pop(L, 1);
}

// Pops a value into the ring, which has room.
static void ring_add(lua_State *L, Channel *channel, int index) {
  lua_getiuservalue(L, index, 1);
  lua_insert(L, -2);
  lua_rawseti(L, -2, ring_key(channel, channel->length++));
  lua_pop(L, 1);
}

static void ring_take(lua_State *L, Channel *channel, int index) {
  lua_getiuservalue(L, index, 1);
  lua_rawgeti(L, -1, ring_key(channel, 0));
  lua_pushboolean(L, false);
  lua_rawseti(L, -3, ring_key(channel, 0));
  lua_replace(L, -2);
  channel->first++;
  channel->length--;
}

// Pops the value. A task in ev.select waits through an array of Waiters, one for each channel.
static void give_to_receiver(lua_State *L, Loop *loop, Channel *channel) {
  Waiter *waiter = CONTAINER(channel->receivers.next, Waiter, link);
  Fiber *receiver = waiter->fiber;
  if (waiter != &receiver->waiter) receiver->count = waiter - (Waiter *)receiver->subject;
  wait_deliver(L, receiver);
  wait_wake(loop, receiver);
}

static int sent(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)loop, (void)fiber;
  lua_pushboolean(L, true);
  return 1;
}

static bool take_from_sender(lua_State *L, Loop *loop, Channel *channel) {
  while (!list_is_empty(&channel->senders)) {
    Fiber *sender = wait_first(&channel->senders);
    sender->step = sent;
    wait_wake(loop, sender);
    if (!fiber_is_intact(sender)) continue;
    lua_pushvalue(sender->thread, AT_VALUE);
    lua_xmove(sender->thread, L, 1);
    return true;
  }
  return false;
}

// Pushes the next value of the channel at `index`, or nil if it has ended. False if there is none.
static inline bool take(lua_State *L, Loop *loop, Channel *channel, int index) {
  if (channel->length > 0) {
    ring_take(L, channel, index);
    if (take_from_sender(L, loop, channel)) ring_add(L, channel, index);
    return true;
  }
  if (take_from_sender(L, loop, channel)) return true;
  if (channel->is_closed) lua_pushnil(L);
  return channel->is_closed;
}

// An open channel has not been finalized, and so will be before it is freed.
static inline Channel *check_channel(lua_State *L, Loop *loop, int index) {
  Channel *channel = handle_check(L, loop, index, KIND_CHANNEL);
  if (!channel->is_closed) handle_remember(loop, &channel->handle);
  return channel;
}

static int send_step(lua_State *L, Loop *loop, Fiber *fiber) {
  Channel *channel = lua_touserdata(L, AT_CHANNEL);
  while (!list_is_empty(&channel->receivers) && !fiber_is_intact(wait_first(&channel->receivers)))
    wait_wake(loop, wait_first(&channel->receivers));
  while (list_is_empty(&channel->receivers) && channel->length == channel->ring_size &&
         channel->length < channel->capacity)
    grow_ring(L, channel);
  if (channel->is_closed) return luaL_error(L, "cannot send: the channel is closed");
  if (!list_is_empty(&channel->receivers)) {
    lua_pushvalue(L, AT_VALUE);
    give_to_receiver(L, loop, channel);
  } else if (channel->length < channel->capacity) {
    lua_pushvalue(L, AT_VALUE);
    ring_add(L, channel, AT_CHANNEL);
  } else {
    return wait_in_line(L, fiber, WAIT_FOR_TASK, &channel->senders, send_step);
  }
  return sent(L, loop, fiber);
}

static int l_send(lua_State *L) {
  Loop *loop = loop_of(L);
  check_channel(L, loop, AT_CHANNEL);
  luaL_argcheck(L, !lua_isnoneornil(L, AT_VALUE), AT_VALUE, "value must not be nil");
  check_no_more(L, AT_VALUE);
  return wait_perform(L, loop, send_step);
}

int channel_recv_step(lua_State *L, Loop *loop, Fiber *fiber) {
  Channel *channel = lua_touserdata(L, AT_CHANNEL);
  if (take(L, loop, channel, AT_CHANNEL)) return 1;
  return wait_in_line(L, fiber, WAIT_FOR_TASK, &channel->receivers, wait_return_top);
}

// In `for value in channel.recv, channel` each call also gets the value before. Asking Lua who
// calls is slow, so on a channel that is read in that way it is done only before a wait.
static void check_surplus(lua_State *L, Channel *channel) {
  bool has_value = channel->length > 0 || !list_is_empty(&channel->senders);
  if (channel->has_been_iterated && has_value) return;
  if (is_called_by_for(L))
    channel->has_been_iterated = true;
  else
    check_no_more(L, AT_CHANNEL);
}

static int l_recv(lua_State *L) {
  Loop *loop = loop_of(L);
  Channel *channel = check_channel(L, loop, AT_CHANNEL);
  if (lua_gettop(L) > AT_CHANNEL) check_surplus(L, channel);
  return wait_perform(L, loop, channel_recv_step);
}

static int l_close(lua_State *L) {
  Loop *loop = loop_of(L);
  Channel *channel = handle_check(L, loop, AT_CHANNEL, KIND_CHANNEL);
  channel->is_closed = true;
  while (!list_is_empty(&channel->receivers)) {
    lua_pushnil(L);
    give_to_receiver(L, loop, channel);
  }
  wait_wake_all(loop, &channel->senders);
  return 0;
}

static int l_close_method(lua_State *L) {
  check_no_more(L, AT_CHANNEL);
  return l_close(L);
}

// Waiters are left only if a script closed their coroutines, or as Lua closes.
static int l_gc(lua_State *L) {
  Channel *channel = lua_touserdata(L, AT_CHANNEL);
  handle_forget(loop_of(L), &channel->handle);
  channel->is_closed = true;
  wait_forget_all(&channel->receivers);
  wait_forget_all(&channel->senders);
  return 0;
}

static int l_length(lua_State *L) {
  lua_pushinteger(L, ((Channel *)handle_check(L, loop_of(L), AT_CHANNEL, KIND_CHANNEL))->length);
  return 1;
}

static int push_selected(lua_State *L, int index) {
  lua_pushvalue(L, index);
  lua_insert(L, -2);
  return 2;
}

static int selected(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)loop;
  return push_selected(L, (int)fiber->count + 1);
}

static void release_select(Loop *loop, Fiber *fiber) {
  (void)loop;
  for (Waiter *waiter = fiber->subject; waiter->fiber; waiter++)
    list_remove(&waiter->link);
  free(fiber->subject);
}

static int select_step(lua_State *L, Loop *loop, Fiber *fiber) {
  int count = lua_gettop(L);
  for (int i = 1; i <= count; i++)
    if (take(L, loop, lua_touserdata(L, i), i)) return push_selected(L, i);
  if (!wait_park(L, fiber, WAIT_FOR_TASK, selected)) return WAITING;
  Waiter *waiters = calloc((size_t)count + 1, sizeof *waiters);
  if (!waiters) {
    wait_end(loop, fiber);
    raise_out_of_memory(L);
  }
  for (int i = 0; i < count; i++) {
    waiters[i].fiber = fiber;
    list_append(&((Channel *)lua_touserdata(L, i + 1))->receivers, &waiters[i].link);
  }
  fiber->subject = waiters;
  fiber->release = release_select;
  return WAITING;
}

static int l_select(lua_State *L) {
  Loop *loop = loop_of(L);
  for (int i = 1; i == 1 || i <= lua_gettop(L); i++) {
    if (i > 1 && lua_isstring(L, i)) check_no_more(L, i - 1); // a duration, most likely
    check_channel(L, loop, i);
  }
  return wait_perform(L, loop, select_step);
}

static int l_channel(lua_State *L) {
  Loop *loop = loop_of(L);
  bool is_unbounded = lua_tonumber(L, 1) == HUGE_VAL;
  lua_Integer capacity = is_unbounded ? LUA_MAXINTEGER : luaL_optinteger(L, 1, 0);
  luaL_argcheck(L, capacity >= 0, 1, "capacity must not be negative");
  check_no_more(L, 1);
  Channel *channel = (Channel *)handle_new(L, loop, KIND_CHANNEL, sizeof(Channel), 1);
  list_init(&channel->receivers);
  list_init(&channel->senders);
  channel->capacity = capacity;
  return 1;
}

static const char *describe(lua_State *L, Loop *loop, Handle *handle) {
  (void)loop;
  const Channel *channel = (Channel *)handle;
  return lua_pushfstring(L, "%I buffered%s", channel->length, channel->is_closed ? ", closed" : "");
}

static const luaL_Reg METHODS[] = {
    {"send", l_send},     {"recv", l_recv},    {"close", l_close_method},
    {"__close", l_close}, {"__len", l_length}, {"__gc", l_gc},
    {NULL, NULL}};

const HandleClass CHANNEL_CLASS = {
    .kind = KIND_CHANNEL, .name = "channel", .methods = METHODS, .describe = describe};

const luaL_Reg CHANNEL_FUNCTIONS[] = {{"channel", l_channel}, {"select", l_select}, {NULL, NULL}};
