// Timers in exact nanosecond order: O(1) to arm and cancel, and no allocation.
//
// A timer sits in the bucket named by the highest byte in which its deadline differs from the
// cursor, and by that byte's value. So buckets are ordered, and only the first need be looked at.
// When it comes due the cursor moves into it and its timers spread to lower levels: at most eight
// moves in a timer's life, and usually two. The caller passes the time in.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core/loop/clock.h"

typedef struct TimerNode {
  struct TimerNode *next;
  struct TimerNode **from; // the pointer to this node; NULL when not armed
  Nanos deadline;
  uint64_t order; // set by the caller: the lowest goes first among equal deadlines
} TimerNode;

enum { TIMER_BUCKETS = 8 * 256, TIMER_LANES = 8, TIMER_UPCOMING = 1024 };

typedef struct {
  // No timer here is earlier. Cancelling leaves it alone, which costs at most one needless look.
  Nanos earliest;
  // Several lists, walked side by side, so that their cache misses overlap.
  TimerNode *lanes[TIMER_LANES];
} TimerBucket;

// All zeros is an empty queue.
typedef struct {
  Nanos cursor;
  TimerNode *due; // timers at the cursor, sorted
  unsigned next_lane;
  uint32_t used_words;
  uint64_t used[TIMER_BUCKETS / 64];
  TimerBucket buckets[TIMER_BUCKETS];
  // A pop may leave here some timers that are due within 65 µs, for the caller to prefetch. They
  // are good until the queue is next used.
  size_t upcoming_count;
  TimerNode *upcoming[TIMER_UPCOMING];
} TimerQueue;

static inline bool timer_is_armed(const TimerNode *node) {
  return node->from != NULL;
}

// Harmless when not armed.
static inline void timer_disarm(TimerNode *node) {
  if (!node->from) return;
  *node->from = node->next;
  if (node->next) node->next->from = node->from;
  node->from = NULL;
}

// Arms the node, or moves it if it is armed in this queue. Armed for the instant that is being
// popped, or one before it, the node goes after the rest of that instant.
void timer_queue_arm(TimerQueue *queue, TimerNode *node, Nanos deadline);

// A time before which nothing is due, or NEVER.
Nanos timer_queue_next(TimerQueue *queue);

// Disarms and returns the first timer that is due at `now`, or NULL.
TimerNode *timer_queue_pop(TimerQueue *queue, Nanos now);
