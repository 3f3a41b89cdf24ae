#include "native/loop/prefetch.h"

#include "native/io/stream.h"
#include "native/loop/timer.h"
#include "native/tasks/wait.h"

enum { CACHE_LINE = 64, LUA_STATE_SIZE = 208, FEW_ENOUGH_TO_BE_CACHED = 2000 };

static inline void prefetch_range(const void *start, size_t size) {
  for (size_t offset = 0; offset < size; offset += CACHE_LINE)
    __builtin_prefetch((const char *)start + offset);
  __builtin_prefetch((const char *)start + size - 1);
}

static inline void prefetch_userdata(const void *start, size_t size) {
  enum { HEADER_SIZE = 56 }; // Lua's own part comes first, with the user values
  prefetch_range((const char *)start - HEADER_SIZE, HEADER_SIZE + size);
}

static inline void prefetch_frame(lua_State *thread, int level) {
  lua_Debug frame;
  if (lua_getstack(thread, level, &frame)) __builtin_prefetch(frame.i_ci);
}

static void prefetch_fibers(Fiber **fibers, size_t count) {
  for (size_t i = 0; i < count; i++)
    prefetch_range(fibers[i], sizeof(Fiber));
  for (size_t i = 0; i < count; i++)
    prefetch_range(lua_getextraspace(fibers[i]->thread), LUA_STATE_SIZE);
  for (size_t i = 0; i < count; i++)
    prefetch_frame(fibers[i]->thread, 0);
  for (size_t i = 0; i < count; i++) // Lua shows no address in its stack, but will read one
    lua_type(fibers[i]->thread, 1);
  for (size_t i = 0; i < count; i++)
    prefetch_frame(fibers[i]->thread, 1);
}

static void prefetch_handles(Loop *loop, Handle **handles, size_t count) {
  for (size_t i = 0; i < count; i++)
    prefetch_userdata(handles[i], sizeof(Handle));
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
    prefetch_userdata(streams[stream_count++], sizeof(Stream));
  }
  Fiber *fibers[PREFETCHED_READERS];
  size_t fiber_count = 0;
  for (size_t i = 0; i < stream_count; i++) {
    prefetch_userdata(streams[i]->handle, sizeof(StreamHandle));
    prefetch_range(streams[i]->endpoint.poller, sizeof(Poller));
    __builtin_prefetch(streams[i]->input.bytes);
    if (!list_is_empty(&streams[i]->readers))
      fibers[fiber_count++] = wait_first(&streams[i]->readers);
  }
  prefetch_fibers(fibers, fiber_count);
}
