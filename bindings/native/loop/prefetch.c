#include "native/loop/prefetch.h"

#include "native/io/stream.h"
#include "native/loop/timer.h"
#include "native/tasks/wait.h"

enum { CACHE_LINE = 64, FEW_ENOUGH_TO_BE_CACHED = 2000 };

static inline void prefetch_range(const void *start, size_t size) {
  for (size_t offset = 0; offset < size; offset += CACHE_LINE)
    __builtin_prefetch((const char *)start + offset);
  __builtin_prefetch((const char *)start + size - 1);
}

// Lua shows no addresses inside a coroutine, so this asks questions whose answers need the same
// memory as a resume: the coroutine itself, its stack, and its innermost calls.
static void prefetch_fibers(Fiber **fibers, size_t count) {
  lua_Debug frame;
  for (size_t i = 0; i < count; i++)
    prefetch_range(fibers[i], sizeof(Fiber));
  for (size_t i = 0; i < count; i++) {
    __builtin_prefetch(fiber_of(fibers[i]->thread));
    lua_gethookmask(fibers[i]->thread);
  }
  for (size_t i = 0; i < count; i++)
    lua_type(fibers[i]->thread, 1);
  for (size_t i = 0; i < count; i++)
    lua_getstack(fibers[i]->thread, 2, &frame);
}

static void prefetch_handles(Loop *loop, Handle **handles, size_t count) {
  for (size_t i = 0; i < count; i++)
    prefetch_range(handles[i], sizeof(Handle));
  for (size_t i = 0; i < count; i++)
    anchor_touch(&loop->anchors, handles[i]->anchor);
}

void prefetch_upcoming(Loop *loop) {
  TimerQueue *queue = loop->timers;
  if (loop->active_counts[KIND_TIMER] + loop->fiber_count < FEW_ENOUGH_TO_BE_CACHED) return;

  Fiber *fibers[TIMER_UPCOMING];
  Handle *handles[TIMER_UPCOMING];
  size_t fiber_count = 0;
  size_t handle_count = 0;
  for (size_t i = 0; i < queue->upcoming_count; i++) {
    TimerNode *node = queue->upcoming[i];
    if (!(node->order & ORDER_IS_DEADLINE)) {
      handles[handle_count++] = timer_handle(node);
      continue;
    }
    Deadline *deadline = CONTAINER(node, Deadline, node);
    if (deadline->expire == wait_on_timer)
      fibers[fiber_count++] = CONTAINER(deadline, Fiber, timer);
  }
  prefetch_fibers(fibers, fiber_count);
  prefetch_handles(loop, handles, handle_count);
}

void prefetch_readers(Loop *loop) {
  if (loop->fiber_count < FEW_ENOUGH_TO_BE_CACHED / 4) return; // the kernel needs the cache too

  Stream *streams[PREFETCHED_READERS];
  size_t stream_count = 0;
  const Link *ready = &loop->fds.ready;
  const Link *at = ready->next;
  for (int i = 0; i < PREFETCHED_READERS && at != ready; i++, at = at->next) {
    FdListener *listener = CONTAINER(at, FdListener, queued);
    if (listener->notify != stream_on_readable) continue;
    streams[stream_count] = CONTAINER(listener, Stream, reading);
    prefetch_range(streams[stream_count++], sizeof(Stream));
  }
  Fiber *fibers[PREFETCHED_READERS];
  size_t fiber_count = 0;
  for (size_t i = 0; i < stream_count; i++) {
    prefetch_range(streams[i]->handle, sizeof(StreamHandle));
    prefetch_range(streams[i]->endpoint.poller, sizeof(Poller));
    if (!list_is_empty(&streams[i]->readers))
      fibers[fiber_count++] = wait_first(&streams[i]->readers);
  }
  prefetch_fibers(fibers, fiber_count);
}
