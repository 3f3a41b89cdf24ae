// What the objects that scripts hold have in common: a checked type, and for those that can be
// active, a life that doesn't depend on the script's references, with cancel, ref and unref.
#pragma once

#include "native/loop/state.h"

enum {
  HANDLE_UNREF = 1,
  HANDLE_HIDDEN = 2,  // ours, not the script's
  HANDLE_BUSY = 4,    // its callback has not returned yet
  HANDLE_OWN_FLAG = 8 // this and higher bits are each class's own
};

struct HandleClass {
  Kind kind;
  const char *name;
  const luaL_Reg *methods; // those named __x go in the metatable
  // Ends it, or begins to. Runs no Lua and cannot fail. NULL if objects of this class are passive.
  void (*cancel)(Loop *loop, Handle *handle);
  // The rest are optional.
  const char *(*describe)(lua_State *L, Loop *loop, Handle *handle);
  void (*callback_ended)(Loop *loop, Handle *handle);
  void (*flags_changed)(Loop *loop, Handle *handle);
  bool keeps_values; // its user values are of use after it has stopped
  bool is_inert;     // being active neither keeps the loop running nor could wake a task
};

void handle_define(lua_State *L, Loop *loop, const HandleClass *class);

// Pushes a zeroed, inactive object with room for `value_count` user values.
Handle *handle_new(lua_State *L, Loop *loop, Kind kind, size_t size, int value_count);

// The same, holding the function at `index` and all that follows it, for handle_call.
Handle *handle_new_callback(lua_State *L, Loop *loop, Kind kind, size_t size, int index);

// Looking at a metatable takes three calls of Lua's API, so the loop remembers some addresses that
// are known to be handles. One must be forgotten before its object can be freed.
static inline Handle **handle_known_slot(Loop *loop, const void *address) {
  return &loop->known[(uintptr_t)address / 64 % KNOWN_HANDLES];
}

static inline void handle_remember(Loop *loop, Handle *handle) {
  *handle_known_slot(loop, handle) = handle;
}

static inline void handle_forget(Loop *loop, const Handle *handle) {
  *handle_known_slot(loop, handle) = NULL;
}

// NULL if the value is not of that kind.
static inline void *handle_test(lua_State *L, Loop *loop, int index, Kind kind) {
  Handle *handle = lua_touserdata(L, index);
  if (!handle) return NULL;
  if (*handle_known_slot(loop, handle) == handle) return handle->kind == kind ? handle : NULL;
  if (!lua_getmetatable(L, index)) return NULL;
  const void *metatable = lua_topointer(L, -1);
  lua_pop(L, 1);
  return metatable == loop->metatables[kind] ? handle : NULL;
}

static inline void *handle_check(lua_State *L, Loop *loop, int index, Kind kind) {
  void *handle = handle_test(L, loop, index, kind);
  if (!handle) luaL_typeerror(L, index, loop->classes[kind]->name);
  return handle;
}

static inline bool handle_is_active(const Handle *handle) {
  return handle->anchor != 0;
}

// Makes the object at `index` active, as part of the group that owns the running code. May raise,
// so call it before anything that would need undoing.
void handle_start(lua_State *L, Loop *loop, Handle *handle, int index);

// The same, with no owner.
void handle_start_unowned(lua_State *L, Loop *loop, Handle *handle, int index);

// Lets go of the user values of an active handle, from the `first`.
void handle_drop_values(Loop *loop, const Handle *handle, int first);

// Harmless when inactive. The object may be collected at the next allocation.
void handle_stop(Loop *loop, Handle *handle);

void handle_cancel(Loop *loop, Handle *handle);

// The object kept by an anchor, or NULL if that holds something else.
Handle *handle_at(Loop *loop, Anchor anchor);

// Steps through the active handles: start with `*at` as 0. They may be stopped meanwhile.
Handle *handle_next(Loop *loop, Anchor *at);

int handle_hide(lua_State *L);
