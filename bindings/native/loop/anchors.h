// Keeps Lua values alive for C, by number.
//
// They live in small fixed tables on the stack of a thread that never runs, the vault. Unlike with
// luaL_ref, dropping needs no lua_State and cannot fail, memory goes back as pages empty, and the
// collector looks again only at the pages that changed.
#pragma once

#include <lua.h>
#include <stdbool.h>
#include <stdint.h>

typedef uint32_t Anchor; // 0 is none

enum { ANCHORS_PER_PAGE = 64 };

typedef struct {
  uint64_t free_slots;     // a bit each
  uint32_t next_with_room; // 0 ends the list
  uint32_t has_table;
} AnchorPage;

// Pages are numbered by their place on the vault's stack, above the slots that others use.
typedef struct {
  lua_State *vault;
  AnchorPage *pages;
  uint32_t first_page, page_end, capacity;
  uint32_t with_room;
} Anchors;

void anchors_init(Anchors *anchors, lua_State *vault);
void anchors_free(Anchors *anchors);

// Pops a value and keeps it. Raises if memory runs out, and may run finalizers.
Anchor anchor_add(Anchors *anchors, lua_State *L);

// True if the next anchor_add will do neither.
static inline bool anchor_has_room(const Anchors *anchors) {
  return anchors->with_room && anchors->pages[anchors->with_room].has_table;
}

// Harmless for 0. Sets `*anchor` to 0.
void anchor_drop(Anchors *anchors, Anchor *anchor);

// Pops a value into a slot that is in use.
static inline void anchor_set(const Anchors *anchors, Anchor anchor, lua_State *L) {
  lua_xmove(L, anchors->vault, 1);
  lua_rawseti(anchors->vault, (int)(anchor / ANCHORS_PER_PAGE), anchor % ANCHORS_PER_PAGE + 1);
}

static inline void anchor_push(const Anchors *anchors, Anchor anchor, lua_State *L) {
  lua_rawgeti(anchors->vault, (int)(anchor / ANCHORS_PER_PAGE), anchor % ANCHORS_PER_PAGE + 1);
  lua_xmove(anchors->vault, L, 1);
}

// Brings the slot, and the userdata in it, into the processor's cache.
static inline void anchor_touch(const Anchors *anchors, Anchor anchor) {
  lua_rawgeti(anchors->vault, (int)(anchor / ANCHORS_PER_PAGE), anchor % ANCHORS_PER_PAGE + 1);
  lua_touserdata(anchors->vault, -1);
  lua_pop(anchors->vault, 1);
}

// The first anchor in use above `after`, or 0.
Anchor anchor_next(const Anchors *anchors, Anchor after);
