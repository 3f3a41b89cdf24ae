#include "native/io/path_watcher.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "core/io/trail.h"
#include "core/log/log_line.h"
#include "core/loop/error_text.h"
#include "native/loop/arguments.h"
#include "native/loop/handle.h"
#include "native/tasks/fiber.h"
#include "native/tasks/group.h"

// Saving a file takes several steps, and `fn` should see only the result.
static const Nanos QUIET = 30 * MILLISECOND, LONGEST_DELAY = 250 * MILLISECOND, RETRY = SECOND;
enum { MOST_CHANGES = 100000 };

typedef struct {
  Link link;
  char entry[]; // empty for the path itself
} Change;

typedef struct {
  Handle handle; // its user value is the script's function
  Loop *loop;
  Trail trail;
  Deadline tell, repair;
  Nanos quiet, tell_by;
  Link settling, settled;
  void *entries; // a tsearch tree of those in both lists
  size_t change_count;
  bool is_broken;
  char path[];
} PathWatcher;

static int compare(const void *first, const void *second) {
  return strcmp(first, second);
}

static void drop_change(PathWatcher *watcher, Change *change) {
  tdelete(change->entry, &watcher->entries, compare);
  list_remove(&change->link);
  watcher->change_count--;
  free(change);
}

static void drop_changes(PathWatcher *watcher) {
  list_append_all(&watcher->settled, &watcher->settling);
  for (Link *link = watcher->settled.next, *next; link != &watcher->settled; link = next) {
    next = link->next;
    drop_change(watcher, CONTAINER(link, Change, link));
  }
  deadline_stop(&watcher->tell);
}

static void tell_next(Loop *loop, Deadline *tell) {
  PathWatcher *watcher = CONTAINER(tell, PathWatcher, tell);
  Handle *handle = &watcher->handle;
  lua_State *L = loop->dispatcher;
  if (list_is_empty(&watcher->settled)) list_append_all(&watcher->settled, &watcher->settling);
  Change *change = CONTAINER(watcher->settled.next, Change, link);
  bool needs_slash = *change->entry && watcher->path[strlen(watcher->path) - 1] != '/';
  anchor_push(&loop->anchors, handle->anchor, L);
  lua_pushfstring(L, "%s%s%s", watcher->path, needs_slash ? "/" : "", change->entry);
  if (!handle_is_active(handle)) { // a finalizer has cancelled it
    lua_pop(L, 2);
    return;
  }
  drop_change(watcher, change);
  handle->flags |= HANDLE_BUSY;
  Fiber *fiber = fiber_take_for(loop, handle, group_owner_of(loop, handle));
  lua_xmove(L, fiber->thread, 1);
  lua_pop(L, 1);
  fiber_start(loop, fiber);
}

static void schedule(Loop *loop, Handle *handle) {
  PathWatcher *watcher = (PathWatcher *)handle;
  if (watcher->change_count == 0 || handle->flags & HANDLE_BUSY) return;
  Nanos now = loop_now(loop);
  bool is_due = !list_is_empty(&watcher->settled) || watcher->tell_by <= now;
  Nanos left = is_due ? 0 : watcher->tell_by - now;
  deadline_start(loop, &watcher->tell, left < watcher->quiet ? left : watcher->quiet, tell_next);
}

static void add_change(PathWatcher *watcher, const char *entry) {
  size_t size = strlen(entry) + 1;
  Change *change = malloc(sizeof *change + size);
  if (!change || !tsearch(memcpy(change->entry, entry, size), &watcher->entries, compare)) {
    free(change);
    return;
  }
  if (list_is_empty(&watcher->settling)) watcher->tell_by = loop_now(watcher->loop) + LONGEST_DELAY;
  list_append(&watcher->settling, &change->link);
  watcher->change_count++;
}

static void on_change(Trail *trail, const char *entry) {
  PathWatcher *watcher = CONTAINER(trail, PathWatcher, trail);
  if (!entry || watcher->change_count >= MOST_CHANGES) entry = "";
  if (!tfind(entry, &watcher->entries, compare)) add_change(watcher, entry);
  schedule(watcher->loop, &watcher->handle);
}

static void repair(Loop *loop, Deadline *deadline) {
  PathWatcher *watcher = CONTAINER(deadline, PathWatcher, repair);
  int error = trail_follow(&watcher->trail, watcher->path);
  bool is_news = error && !watcher->is_broken;
  watcher->is_broken = error != 0;
  if (error) deadline_start(loop, deadline, RETRY, repair);
  if (!is_news) return;
  lua_State *L = loop->dispatcher;
  lua_pushfstring(L, "cannot watch %s for now: %s", watcher->path, error_text(error).reason);
  log_event("warn", lua_tostring(L, -1), NULL);
  lua_pop(L, 1);
}

static void on_stale(Trail *trail) {
  PathWatcher *watcher = CONTAINER(trail, PathWatcher, trail);
  deadline_start(watcher->loop, &watcher->repair, 0, repair);
}

static void release(PathWatcher *watcher) {
  trail_close(&watcher->trail);
  drop_changes(watcher);
  deadline_stop(&watcher->repair);
}

static void cancel(Loop *loop, Handle *handle) {
  release((PathWatcher *)handle);
  loop->fds.armed_count--;
  handle_stop(loop, handle);
}

// It is still active only if Lua is closing.
static int l_gc(lua_State *L) {
  PathWatcher *watcher = lua_touserdata(L, 1);
  if (handle_is_active(&watcher->handle) && !watcher->loop->is_closed) release(watcher);
  return 0;
}

static int push_watch_failure(lua_State *L, const char *path, int error) {
  const char *hint = error == ENOSPC ? " (fs.inotify.max_user_watches is used up)" : "";
  return push_failure(L, lua_pushfstring(L, "watch_path %s%s", path, hint), error);
}

static int watch(lua_State *L, Nanos quiet) {
  Loop *loop = loop_of(L);
  size_t length = 0;
  luaL_checktype(L, 1, LUA_TSTRING);
  const char *path = lua_tolstring(L, 1, &length);
  luaL_argcheck(L, length > 0 && strlen(path) == length, 1, "path is empty or has a zero byte");
  check_callback(L, 2);
  lua_settop(L, 2);
  size_t size = sizeof(PathWatcher) + length + 1;
  PathWatcher *watcher = (PathWatcher *)handle_new_callback(L, loop, KIND_PATH_WATCHER, size, 2);
  memcpy(watcher->path, path, length + 1);
  watcher->loop = loop;
  watcher->quiet = quiet;
  watcher->trail = (Trail){.uv = &loop->uv, .on_change = on_change, .on_stale = on_stale};
  list_init(&watcher->trail.steps);
  list_init(&watcher->settling);
  list_init(&watcher->settled);
  handle_start(L, loop, &watcher->handle, -1);
  loop->fds.armed_count++; // or virtual time could jump without a look at libuv's fd
  int error = trail_follow(&watcher->trail, path);
  drop_changes(watcher); // finding the file at first is no change
  if (!error) return 1;
  cancel(loop, &watcher->handle);
  return push_watch_failure(L, path, error);
}

static int l_watch_path(lua_State *L) {
  check_no_more(L, 2);
  return watch(L, QUIET);
}

static int l_watch_path_at_once(lua_State *L) {
  return watch(L, 0);
}

static const char *describe(lua_State *L, Loop *loop, Handle *handle) {
  (void)loop;
  return lua_pushfstring(L, "%s%s", ((PathWatcher *)handle)->path,
                         handle_is_active(handle) ? "" : ", inactive");
}

static const luaL_Reg METHODS[] = {{"__gc", l_gc}, {NULL, NULL}};

const HandleClass PATH_WATCHER_CLASS = {.kind = KIND_PATH_WATCHER,
                                        .name = "path watcher",
                                        .methods = METHODS,
                                        .cancel = cancel,
                                        .describe = describe,
                                        .callback_ended = schedule};

const luaL_Reg PATH_WATCHER_FUNCTIONS[] = {{"watch_path", l_watch_path}, {NULL, NULL}};
const luaL_Reg PATH_WATCHER_INTERNALS[] = {{"watch_path_at_once", l_watch_path_at_once},
                                           {NULL, NULL}};
