// A tree is many small pieces that all die together, which is costly with malloc and free.
#include "json.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>

enum { FIRST_BLOCK = 1000, LARGEST_BLOCK = 4 << 20 };

struct block {
  struct block *older;
  size_t size, used;
  alignas(max_align_t) char bytes[];
};

// jansson's hooks are the whole process's, so whoever else uses it gets what it had before.
static _Thread_local struct arena *current;
static json_malloc_t usual_malloc;
static json_free_t usual_free;

static bool add_block(struct arena *arena, size_t needed) {
  size_t size = arena->newest ? 4 * arena->newest->size : FIRST_BLOCK;
  if (size > LARGEST_BLOCK) size = LARGEST_BLOCK;
  if (size < needed) size = needed;
  struct block *block = malloc(sizeof *block + size);
  if (!block) return false;
  *block = (struct block){.older = arena->newest, .size = size};
  arena->newest = block;
  return true;
}

static void *allocate(size_t size) {
  struct arena *arena = current;
  if (!arena) return usual_malloc(size);
  size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
  bool fits = arena->newest && arena->newest->size - arena->newest->used >= size;
  if (!fits && !add_block(arena, size)) return NULL;
  arena->newest->used += size;
  return arena->newest->bytes + arena->newest->used - size;
}

static void release(void *piece) {
  if (!current) usual_free(piece);
}

static void set_hooks(void) {
  json_get_alloc_funcs(&usual_malloc, &usual_free);
  json_set_alloc_funcs(allocate, release);
}

void arena_install(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, set_hooks);
}

void arena_use(struct arena *arena) {
  current = arena;
}

void arena_free(struct arena *arena) {
  while (arena->newest) {
    struct block *block = arena->newest;
    arena->newest = block->older;
    free(block);
  }
}
