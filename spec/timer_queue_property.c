// Drives the timer queue and a plain sorted list with the same random operations.
// Usage: timer_queue_property SEED
#include <stdio.h>
#include <stdlib.h>

#include "core/loop/timer_queue.h"

enum { NODES = 300, STEPS = 60000 };

static TimerQueue queue;
static TimerNode nodes[NODES];
static struct {
  Nanos deadline;
  int node;
} sorted[NODES];
static int armed_count;
static uint64_t state;

static uint64_t draw(void) {
  state = state * 6364136223846793005U + 1442695040888963407U;
  return state ^ state >> 29;
}

static void require(bool holds, const char *what) {
  if (holds) return;
  printf("broken: %s\n", what);
  exit(EXIT_FAILURE);
}

static void list_drop(int node) {
  int kept = 0;
  for (int i = 0; i < armed_count; i++)
    if (sorted[i].node != node) sorted[kept++] = sorted[i];
  armed_count = kept;
}

static void list_insert(int node, Nanos deadline) {
  int at = armed_count++;
  for (; at > 0; at--) {
    bool is_tie = sorted[at - 1].deadline == deadline;
    if (is_tie ? sorted[at - 1].node < node : sorted[at - 1].deadline < deadline) break;
    sorted[at] = sorted[at - 1];
  }
  sorted[at].deadline = deadline;
  sorted[at].node = node;
}

// Of every magnitude, and often the same as another's.
static Nanos draw_deadline(Nanos now) {
  if (armed_count > 0 && draw() % 4 == 0) {
    Nanos shared = sorted[draw() % (uint64_t)armed_count].deadline;
    if (shared > now) return shared;
  }
  unsigned shift = (unsigned)(draw() % 64);
  return draw() % 100 == 0 ? NEVER : nanos_add(now + 1, draw() >> shift);
}

static long pop_some(Nanos now) {
  long popped = 0;
  for (uint64_t most = draw() % 8; most > 0; most--, popped++) {
    TimerNode *node = timer_queue_pop(&queue, now);
    bool is_due = armed_count > 0 && sorted[0].deadline <= now;
    require(node == (is_due ? &nodes[sorted[0].node] : NULL), "the order of firing");
    if (!node) {
      require(timer_queue_next(&queue) > now, "the next wake-up is in the future");
      break;
    }
    require(!timer_is_armed(node), "a fired timer is disarmed");
    list_drop(sorted[0].node);
  }
  return popped;
}

int main(int argc, char **argv) {
  state = argc > 1 ? strtoull(argv[1], NULL, 10) : 1;
  for (int i = 0; i < NODES; i++)
    nodes[i].order = (uint64_t)i;
  Nanos now = draw() >> 20;
  long popped = 0;
  for (int step = 0; step < STEPS; step++) {
    int node = (int)(draw() % NODES);
    uint64_t choice = draw() % 10;
    if (choice < 5) {
      Nanos deadline = draw_deadline(now);
      list_drop(node);
      list_insert(node, deadline);
      timer_queue_arm(&queue, &nodes[node], deadline);
    } else if (choice < 6) {
      list_drop(node);
      timer_disarm(&nodes[node]);
    } else {
      unsigned shift = (unsigned)(20 + draw() % 44);
      now += draw() >> shift;
      popped += pop_some(now);
    }
    Nanos first = armed_count > 0 ? sorted[0].deadline : NEVER;
    require(timer_queue_next(&queue) <= first, "the next wake-up is not late");
  }
  printf("%ld fired in order\n", popped);
  return EXIT_SUCCESS;
}
