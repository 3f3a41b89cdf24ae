#include "native/loop/anchors.h"

#include <lauxlib.h>
#include <stdlib.h>

#define ALL_FREE UINT64_MAX

void anchors_init(Anchors *anchors, lua_State *vault) {
  uint32_t first = (uint32_t)lua_gettop(vault) + 1;
  *anchors = (Anchors){.vault = vault, .first_page = first, .page_end = first};
}

void anchors_free(Anchors *anchors) {
  free(anchors->pages);
  anchors->pages = NULL;
}

static bool add_page(Anchors *anchors) {
  if (!lua_checkstack(anchors->vault, LUA_MINSTACK)) return false;
  if (anchors->page_end >= anchors->capacity) {
    uint32_t capacity = 2 * anchors->page_end;
    AnchorPage *pages = realloc(anchors->pages, capacity * sizeof *pages);
    if (!pages) return false;
    anchors->pages = pages;
    anchors->capacity = capacity;
  }
  lua_pushnil(anchors->vault);
  anchors->pages[anchors->page_end] = (AnchorPage){.free_slots = ALL_FREE};
  anchors->with_room = anchors->page_end++;
  return true;
}

static void make_room(Anchors *anchors, lua_State *L) {
  lua_createtable(L, ANCHORS_PER_PAGE, 0); // first, since finalizers may add and drop anchors
  if (!anchors->with_room && !add_page(anchors))
    luaL_error(L, "not enough memory for another handle");
  if (anchor_has_room(anchors)) {
    lua_pop(L, 1);
    return;
  }
  lua_xmove(L, anchors->vault, 1);
  lua_replace(anchors->vault, (int)anchors->with_room);
  anchors->pages[anchors->with_room].has_table = true;
}

Anchor anchor_add(Anchors *anchors, lua_State *L) {
  if (!anchor_has_room(anchors)) make_room(anchors, L);
  AnchorPage *page = &anchors->pages[anchors->with_room];
  Anchor anchor = anchors->with_room * ANCHORS_PER_PAGE + (Anchor)__builtin_ctzll(page->free_slots);
  page->free_slots &= page->free_slots - 1;
  if (!page->free_slots) anchors->with_room = page->next_with_room;
  anchor_set(anchors, anchor, L);
  return anchor;
}

void anchor_drop(Anchors *anchors, Anchor *anchor) {
  if (!*anchor) return;
  uint32_t number = *anchor / ANCHORS_PER_PAGE;
  uint32_t slot = *anchor % ANCHORS_PER_PAGE;
  *anchor = 0;
  AnchorPage *page = &anchors->pages[number];
  if (!page->free_slots) {
    page->next_with_room = anchors->with_room;
    anchors->with_room = number;
  }
  page->free_slots |= (uint64_t)1 << slot;
  lua_pushnil(anchors->vault);
  // A few pages keep their tables, so that going to and fro across an edge allocates nothing.
  enum { KEPT_PAGES = 4 };
  if (page->free_slots == ALL_FREE && number >= anchors->first_page + KEPT_PAGES &&
      page->next_with_room) {
    lua_replace(anchors->vault, (int)number);
    page->has_table = false;
  } else {
    lua_rawseti(anchors->vault, (int)number, slot + 1);
  }
}

Anchor anchor_next(const Anchors *anchors, Anchor after) {
  Anchor at = after ? after + 1 : anchors->first_page * ANCHORS_PER_PAGE;
  for (; at / ANCHORS_PER_PAGE < anchors->page_end; at = (at | (ANCHORS_PER_PAGE - 1)) + 1) {
    uint64_t used = ~anchors->pages[at / ANCHORS_PER_PAGE].free_slots >> (at % ANCHORS_PER_PAGE);
    if (used) return at + (Anchor)__builtin_ctzll(used);
  }
  return 0;
}
