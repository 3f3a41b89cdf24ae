#include "core/loop/timer_queue.h"

#include <string.h>

static void push(TimerNode **list, TimerNode *node) {
  node->next = *list;
  node->from = list;
  if (*list) (*list)->from = &node->next;
  *list = node;
}

static inline void place(TimerQueue *queue, TimerNode *node) {
  Nanos deadline = node->deadline;
  unsigned level = (unsigned)(63 - __builtin_clzll((deadline ^ queue->cursor) | 1)) / 8;
  unsigned index = level * 256 + (unsigned)((deadline >> (level * 8)) & 255);
  TimerBucket *bucket = &queue->buckets[index];
  uint64_t bit = (uint64_t)1 << (index % 64);
  Nanos earliest = queue->used[index / 64] & bit ? bucket->earliest : NEVER;
  bucket->earliest = deadline < earliest ? deadline : earliest;
  queue->used[index / 64] |= bit;
  queue->used_words |= (uint32_t)1 << (index / 64);
  push(&bucket->lanes[queue->next_lane++ % TIMER_LANES], node);
}

void timer_queue_arm(TimerQueue *queue, TimerNode *node, Nanos deadline) {
  if (deadline < queue->cursor) deadline = queue->cursor;
  // A postponed timer stays where it is, and is placed anew when its bucket comes due.
  bool postponed = timer_is_armed(node) && deadline >= node->deadline && deadline > queue->cursor;
  node->deadline = deadline;
  if (postponed) return;
  timer_disarm(node);
  place(queue, node);
}

static void mark_unused(TimerQueue *queue, const TimerBucket *bucket) {
  size_t index = (size_t)(bucket - queue->buckets);
  queue->used[index / 64] &= ~((uint64_t)1 << (index % 64));
  if (!queue->used[index / 64]) queue->used_words &= ~((uint32_t)1 << (index / 64));
}

static TimerBucket *first_bucket(TimerQueue *queue) {
  while (queue->used_words) {
    int word = __builtin_ctz(queue->used_words);
    TimerBucket *bucket = &queue->buckets[word * 64 + __builtin_ctzll(queue->used[word])];
    uintptr_t any = 0;
    for (int lane = 0; lane < TIMER_LANES; lane++)
      any |= (uintptr_t)bucket->lanes[lane];
    if (any) return bucket;
    mark_unused(queue, bucket);
  }
  return NULL;
}

static TimerNode *merge(TimerNode *a, TimerNode *b) {
  TimerNode *merged = NULL;
  TimerNode **end = &merged;
  while (a && b) {
    TimerNode **lower = a->order < b->order ? &a : &b;
    *end = *lower;
    end = &(*lower)->next;
    *lower = *end;
  }
  *end = a ? a : b;
  return merged;
}

// Sorts the first `count` nodes of `*list` by order, and takes them off it.
static TimerNode *sort(TimerNode **list, size_t count) { // NOLINT(misc-no-recursion): log n deep
  if (count > 1) {
    TimerNode *half = sort(list, count / 2);
    return merge(half, sort(list, count - count / 2));
  }
  TimerNode *node = *list;
  *list = node->next; // NOLINT(clang-analyzer-core.NullDereference): the list has `count` nodes
  node->next = NULL;
  return node;
}

static void spread(TimerQueue *queue, TimerBucket *bucket) {
  TimerNode *lanes[TIMER_LANES];
  memcpy(lanes, bucket->lanes, sizeof lanes);
  memset(bucket->lanes, 0, sizeof lanes);
  mark_unused(queue, bucket);
  queue->cursor = bucket->earliest;

  enum { LEVEL_OF_65_MICROSECONDS = 2 };
  bool is_near = (bucket - queue->buckets) / 256 == LEVEL_OF_65_MICROSECONDS;
  TimerNode *due = NULL;
  size_t due_count = 0;
  for (bool more = true; more;) {
    more = false;
    for (int lane = 0; lane < TIMER_LANES; lane++) {
      TimerNode *node = lanes[lane];
      if (!node) continue;
      lanes[lane] = node->next;
      more |= node->next != NULL;
      __builtin_prefetch(node->next);
      if (is_near && queue->upcoming_count < TIMER_UPCOMING)
        queue->upcoming[queue->upcoming_count++] = node;
      if (node->deadline != queue->cursor) {
        place(queue, node);
        continue;
      }
      node->next = due;
      due = node;
      due_count++;
    }
  }
  queue->due = due_count > 1 ? sort(&due, due_count) : due;
  for (TimerNode **from = &queue->due; *from; from = &(*from)->next)
    (*from)->from = from;
}

Nanos timer_queue_next(TimerQueue *queue) {
  if (queue->due) return queue->cursor;
  TimerBucket *bucket = first_bucket(queue);
  return bucket ? bucket->earliest : NEVER;
}

TimerNode *timer_queue_pop(TimerQueue *queue, Nanos now) {
  queue->upcoming_count = 0;
  for (;;) {
    TimerNode *node = queue->due;
    if (node) {
      timer_disarm(node);
      if (node->deadline == queue->cursor) return node;
      place(queue, node); // it was postponed
      continue;
    }
    TimerBucket *bucket = first_bucket(queue);
    if (!bucket || bucket->earliest > now) return NULL;
    spread(queue, bucket);
  }
}
