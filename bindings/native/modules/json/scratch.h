// The memory that calls work in, kept from one to the next. A userdata owns it, so each Lua state
// has its own and an error leaks nothing. A finalizer may use it whenever Lua can collect garbage,
// so nothing in it lasts across such a point.
#pragma once

#include <lua.h>

typedef struct Block Block;

typedef struct {
  char *text, *next, *limit;
  void *members; // the encoder's
  size_t members_size;
  Block *blocks;
  size_t kept_size;
} Scratch;

void scratch_push(lua_State *L);

// Empties it, and frees what is not worth keeping.
void scratch_reset(Scratch *scratch);

// These raise when memory runs out.
void scratch_grow_text(lua_State *L, Scratch *scratch, size_t room);
void scratch_grow_members(lua_State *L, Scratch *scratch);
char *scratch_allocate(lua_State *L, Scratch *scratch, size_t size);

// Makes room at `next`, and returns that.
static inline char *scratch_reserve(lua_State *L, Scratch *scratch, size_t room) {
  if ((size_t)(scratch->limit - scratch->next) < room) scratch_grow_text(L, scratch, room);
  return scratch->next;
}

// Pushes the text, and resets.
void scratch_push_text(lua_State *L, Scratch *scratch);
