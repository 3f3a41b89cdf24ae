#include "memory.h"

#include <lauxlib.h>

#ifdef EVHOST_MIMALLOC
#include <mimalloc.h>

// Replacing the allocator of a finished state keeps lauxlib's panic and warning functions. It is
// safe because mimalloc also stands in for malloc, which made the blocks that exist by then.
// Huge pages are left off: in a virtual machine, clearing fresh ones costs more than they save.
static void *allocate(void *unused, void *block, size_t old_size, size_t size) {
  (void)unused, (void)old_size;
  if (!block) return size ? mi_malloc(size) : NULL;
  if (size) return mi_realloc(block, size);
  mi_free(block);
  return NULL;
}
#endif

lua_State *memory_new_state(void) {
  lua_State *L = luaL_newstate();
#ifdef EVHOST_MIMALLOC
  if (L && mi_is_in_heap_region(L)) lua_setallocf(L, allocate, NULL);
#endif
  return L;
}
