// A circular list whose links live inside its items. A link outside any list points to itself.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define CONTAINER(pointer, type, member)                                                           \
  ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

typedef struct Link {
  struct Link *next, *prev;
} Link;

static inline void list_init(Link *link) {
  link->next = link->prev = link;
}

static inline bool list_is_empty(const Link *list) {
  return list->next == list;
}

static inline void list_append(Link *list, Link *item) {
  item->next = list;
  item->prev = list->prev;
  list->prev->next = item;
  list->prev = item;
}

// Harmless for an item that is in no list.
static inline void list_remove(Link *item) {
  item->prev->next = item->next;
  item->next->prev = item->prev;
  list_init(item);
}

// Moves every item of `from` to the end of `to`.
static inline void list_append_all(Link *to, Link *from) {
  if (list_is_empty(from)) return;
  from->next->prev = to->prev;
  to->prev->next = from->next;
  from->prev->next = to;
  to->prev = from->prev;
  list_init(from);
}
