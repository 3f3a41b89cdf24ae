#include "native/loop/handle.h"

#include <string.h>

#include "native/loop/arguments.h"
#include "native/tasks/boundary.h"
#include "native/tasks/group.h"

enum { MOST_ARGUMENTS = 30000 };

// Adds or takes away what an active handle means for the life of the loop.
static inline void count(Loop *loop, const Handle *handle, size_t step) {
  bool is_unref = handle->flags & HANDLE_UNREF;
  bool is_hidden = handle->flags & HANDLE_HIDDEN;
  if (!is_hidden) loop->active_counts[handle->kind] += step;
  if (loop->classes[handle->kind]->is_inert) return;
  if (!is_unref) loop->references += step;
  if (!is_unref || !is_hidden) loop->event_sources += step;
}

Handle *handle_new(lua_State *L, Loop *loop, Kind kind, size_t size, int value_count) {
  Handle *handle = lua_newuserdatauv(L, size, value_count);
  memset(handle, 0, size);
  handle->kind = (uint8_t)kind;
  handle->value_count = (uint16_t)value_count;
  slot_push(loop, SLOT_METATABLES + (int)kind, L);
  lua_setmetatable(L, -2);
  return handle;
}

Handle *handle_new_callback(lua_State *L, Loop *loop, Kind kind, size_t size, int index) {
  int value_count = lua_gettop(L) - index + 1;
  if (value_count - 1 > MOST_ARGUMENTS)
    luaL_error(L, "too many arguments (over %d)", MOST_ARGUMENTS);
  boundary_pass_on(L, loop, index);
  Handle *handle = handle_new(L, loop, kind, size, value_count);
  for (int i = 0; i < value_count; i++) {
    lua_pushvalue(L, index + i);
    lua_setiuservalue(L, -2, i + 1);
  }
  return handle;
}

void handle_start_unowned(lua_State *L, Loop *loop, Handle *handle, int index) {
  lua_pushvalue(L, index);
  Anchor anchor = anchor_add(&loop->anchors, L);
  if (handle_is_active(handle)) { // a finalizer got there first
    anchor_drop(&loop->anchors, &anchor);
    return;
  }
  handle->anchor = anchor;
  handle_remember(loop, handle);
  count(loop, handle, 1);
}

void handle_start(lua_State *L, Loop *loop, Handle *handle, int index) {
  Group *owner = loop->current->owner;
  if (owner) group_prepare_to_adopt(L, loop, owner);
  handle_start_unowned(L, loop, handle, index);
  if (owner) group_adopt(L, loop, owner, handle);
}

// Uses the stack of the vault, as there may be no other at hand.
void handle_drop_values(Loop *loop, const Handle *handle, int first) {
  lua_State *vault = loop->anchors.vault;
  anchor_push(&loop->anchors, handle->anchor, vault);
  do
    lua_pushnil(vault);
  while (lua_setiuservalue(vault, -2, first++));
  lua_pop(vault, 1);
}

void handle_stop(Loop *loop, Handle *handle) {
  if (!handle_is_active(handle)) return;
  if (!loop->classes[handle->kind]->keeps_values) handle_drop_values(loop, handle, 1);
  count(loop, handle, (size_t)-1);
  if (handle->owner) group_disown(loop, handle);
  handle_forget(loop, handle);
  anchor_drop(&loop->anchors, &handle->anchor);
}

void handle_cancel(Loop *loop, Handle *handle) {
  if (handle_is_active(handle)) loop->classes[handle->kind]->cancel(loop, handle);
}

static Handle *to_handle(lua_State *L, Loop *loop, int index) {
  Handle *handle = lua_touserdata(L, index);
  if (!handle || *handle_known_slot(loop, handle) == handle) return handle;
  if (lua_type(L, index) != LUA_TUSERDATA || lua_rawlen(L, index) < sizeof(Handle)) return NULL;
  return handle->kind < KIND_COUNT ? handle_test(L, loop, index, handle->kind) : NULL;
}

Handle *handle_at(Loop *loop, Anchor anchor) {
  lua_State *vault = loop->anchors.vault;
  anchor_push(&loop->anchors, anchor, vault);
  Handle *handle = to_handle(vault, loop, -1);
  lua_pop(vault, 1);
  return handle && handle->anchor == anchor ? handle : NULL;
}

Handle *handle_next(Loop *loop, Anchor *at) {
  while ((*at = anchor_next(&loop->anchors, *at))) {
    Handle *handle = handle_at(loop, *at);
    if (handle) return handle;
  }
  return NULL;
}

static Handle *check_any(lua_State *L, Loop *loop) {
  Handle *handle = to_handle(L, loop, 1);
  if (!handle || !loop->classes[handle->kind]->cancel) luaL_typeerror(L, 1, "handle");
  return handle;
}

static int change_flags(lua_State *L, uint8_t set, uint8_t clear) {
  Loop *loop = loop_of(L);
  Handle *handle = check_any(L, loop);
  check_no_more(L, 1);
  if (handle_is_active(handle)) count(loop, handle, (size_t)-1);
  handle->flags = (uint8_t)((handle->flags | set) & ~clear);
  if (handle_is_active(handle)) count(loop, handle, 1);
  if (loop->classes[handle->kind]->flags_changed)
    loop->classes[handle->kind]->flags_changed(loop, handle);
  lua_settop(L, 1);
  return 1;
}

int handle_hide(lua_State *L) {
  return change_flags(L, HANDLE_HIDDEN, 0);
}

static int l_unref(lua_State *L) {
  return change_flags(L, HANDLE_UNREF, 0);
}

static int l_ref(lua_State *L) {
  return change_flags(L, 0, HANDLE_UNREF);
}

static int l_close(lua_State *L) {
  Loop *loop = loop_of(L);
  handle_cancel(loop, check_any(L, loop));
  return 0;
}

static int l_cancel(lua_State *L) {
  check_no_more(L, 1);
  return l_close(L);
}

static int l_active(lua_State *L) {
  check_no_more(L, 1);
  lua_pushboolean(L, handle_is_active(check_any(L, loop_of(L))));
  return 1;
}

static int l_tostring(lua_State *L) {
  Loop *loop = loop_of(L);
  Handle *handle = to_handle(L, loop, 1);
  if (!handle) return luaL_typeerror(L, 1, "handle");
  const HandleClass *class = loop->classes[handle->kind];
  const char *state = handle_is_active(handle) ? "active" : "inactive";
  if (class->describe) state = class->describe(L, loop, handle);
  lua_pushfstring(L, "%s (%s): %p", class->name, state, (void *)handle);
  return 1;
}

// The metatable is on top of the stack, with the table of methods below it.
static void add_methods(lua_State *L, Loop *loop, const luaL_Reg *methods) {
  for (; methods && methods->name; methods++) {
    loop_push_function(L, loop, methods->func);
    lua_setfield(L, methods->name[0] == '_' ? -2 : -3, methods->name);
  }
}

void handle_define(lua_State *L, Loop *loop, const HandleClass *class) {
  static const luaL_Reg for_all[] = {{"__tostring", l_tostring}, {NULL, NULL}};
  static const luaL_Reg for_cancellable[] = {{"cancel", l_cancel}, {"active", l_active},
                                             {"unref", l_unref},   {"ref", l_ref},
                                             {"__close", l_close}, {NULL, NULL}};
  lua_createtable(L, 0, 8);
  lua_createtable(L, 0, 8);
  lua_pushvalue(L, -2);
  lua_setfield(L, -2, "__index");
  lua_pushstring(L, class->name);
  lua_setfield(L, -2, "__name");
  lua_pushstring(L, class->name);
  lua_setfield(L, -2, "__metatable"); // or a script could take a __gc away
  add_methods(L, loop, for_all);
  if (class->cancel) add_methods(L, loop, for_cancellable);
  add_methods(L, loop, class->methods);
  loop->classes[class->kind] = class;
  loop->metatables[class->kind] = lua_topointer(L, -1);
  slot_set(loop, SLOT_METATABLES + (int)class->kind, L);
  lua_pop(L, 1);
}
