#include "scratch.h"

#include <lauxlib.h>
#include <stdlib.h>

enum { FIRST_SIZE = 1024, KEPT_SIZE = 256 << 10 };

struct Block {
  Block *older;
  char bytes[];
};

void scratch_reset(Scratch *scratch) {
  if ((size_t)(scratch->limit - scratch->text) > scratch->kept_size) {
    free(scratch->text);
    scratch->text = scratch->limit = NULL;
  }
  scratch->next = scratch->text;
  if (scratch->members_size > scratch->kept_size) {
    free(scratch->members);
    scratch->members = NULL;
    scratch->members_size = 0;
  }
  while (scratch->blocks) {
    Block *block = scratch->blocks;
    scratch->blocks = block->older;
    free(block);
  }
}

static void *resize(lua_State *L, Scratch *scratch, void *memory, size_t size) {
  memory = realloc(memory, size);
  if (memory) return memory;
  scratch_reset(scratch);
  luaL_error(L, "not enough memory");
  __builtin_unreachable();
}

void scratch_grow_text(lua_State *L, Scratch *scratch, size_t room) {
  size_t used = scratch->next - scratch->text, size = 2 * used + room + FIRST_SIZE;
  scratch->text = resize(L, scratch, scratch->text, size);
  scratch->next = scratch->text + used;
  scratch->limit = scratch->text + size;
}

void scratch_grow_members(lua_State *L, Scratch *scratch) {
  size_t size = 2 * scratch->members_size + FIRST_SIZE;
  scratch->members = resize(L, scratch, scratch->members, size);
  scratch->members_size = size;
}

char *scratch_allocate(lua_State *L, Scratch *scratch, size_t size) {
  Block *block = resize(L, scratch, NULL, sizeof *block + size);
  block->older = scratch->blocks;
  scratch->blocks = block;
  return block->bytes;
}

void scratch_push_text(lua_State *L, Scratch *scratch) {
  lua_pushlstring(L, scratch->text, scratch->next - scratch->text);
  scratch_reset(scratch);
}

// A later finalizer may still use it, and then nothing is kept.
static int close_scratch(lua_State *L) {
  Scratch *scratch = lua_touserdata(L, 1);
  scratch->kept_size = 0;
  scratch_reset(scratch);
  return 0;
}

void scratch_push(lua_State *L) {
  *(Scratch *)lua_newuserdatauv(L, sizeof(Scratch), 0) = (Scratch){.kept_size = KEPT_SIZE};
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, close_scratch);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
}
