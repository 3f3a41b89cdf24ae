#include "core/io/trail.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LINKS = 40, FLOOD = 8192 };

typedef struct {
  uv_fs_event_t event;
  Link link;
  Trail *trail;
  bool is_folder;
  char name[]; // the entry that the way goes through; empty at the target
} Step;

typedef struct {
  Trail *trail;
  Link steps;
  char place[PATH_MAX]; // where it has got to, with no links in it
  char rest[PATH_MAX];
  int links;
  bool is_blind; // the last folder may be passed but not read, and so not watched
  struct stat target;
} Walk;

static void assume_change(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (handle->type != UV_FS_EVENT || uv_is_closing(handle)) return;
  const Step *step = (Step *)handle;
  step->trail->on_stale(step->trail);
  if (!*step->name) step->trail->on_change(step->trail, NULL);
}

// The kernel drops events past 16,384, and libuv hides that. A full queue is read in one go.
static void notice_flood(uv_loop_t *uv) {
  static _Thread_local uint64_t turn;
  static _Thread_local unsigned count;
  if (turn != uv_now(uv)) count = 0;
  turn = uv_now(uv);
  if (++count == FLOOD) uv_walk(uv, assume_change, NULL);
}

static void on_event(uv_fs_event_t *event, const char *name, int events, int status) {
  (void)status;
  const Step *step = (Step *)event;
  Trail *trail = step->trail;
  notice_flood(event->loop);
  bool is_about_itself = !name || !step->is_folder || strcmp(name, ".") == 0;
  if (events & UV_RENAME && (is_about_itself || strcmp(name, step->name) == 0))
    trail->on_stale(trail);
  if (!*step->name) trail->on_change(trail, is_about_itself ? NULL : name);
}

static void free_step(uv_handle_t *event) {
  free(event);
}

static void close_steps(Link *steps) {
  while (!list_is_empty(steps)) {
    Step *step = CONTAINER(steps->next, Step, link);
    list_remove(&step->link);
    uv_close((uv_handle_t *)&step->event, free_step);
  }
}

// libuv names an event about the watched thing itself by the end of its path: hence the dot.
static int add_step(Walk *walk, const char *name, bool is_folder) {
  char path[PATH_MAX + 2];
  (void)snprintf(path, sizeof path, "%s%s", walk->place, is_folder ? "/." : "");
  size_t size = strlen(name) + 1;
  Step *step = malloc(sizeof *step + size);
  if (!step) return ENOMEM;
  step->trail = walk->trail;
  step->is_folder = is_folder;
  memcpy(step->name, name, size);
  list_append(&walk->steps, &step->link);
  uv_fs_event_init(walk->trail->uv, &step->event);
  int error = -uv_fs_event_start(&step->event, on_event, path, 0);
  bool was_blind = walk->is_blind;
  walk->is_blind = error == EACCES;
  if (error == EACCES) return !*name && (was_blind || is_folder) ? EACCES : 0;
  return error == ENOENT || error == ENOTDIR ? 0 : error; // the step before has seen it go
}

// Puts what the link at `walk->place` holds in front of `*rest`.
static int take_link(Walk *walk, size_t folder_length, char **rest) {
  char joined[PATH_MAX];
  ssize_t length = readlink(walk->place, joined, sizeof joined);
  if (length < 0) return ENOENT;
  if (++walk->links > MOST_LINKS) return ELOOP;
  size_t room = sizeof joined - (size_t)length;
  if ((size_t)snprintf(joined + length, room, "/%s", *rest ? *rest : "") >= room)
    return ENAMETOOLONG;
  walk->place[*joined == '/' ? 0 : folder_length] = '\0';
  *rest = memcpy(walk->rest, joined, strlen(joined) + 1);
  return 0;
}

// Each name is watched before it is looked at, so no change falls between the two.
static int walk_to_target(Walk *walk) {
  for (char *rest = walk->rest, *name; (name = strsep(&rest, "/"));) {
    if (!*name || strcmp(name, ".") == 0) continue;
    int error = add_step(walk, name, true);
    if (error) return error;
    size_t length = strlen(walk->place);
    size_t room = sizeof walk->place - length;
    if ((size_t)snprintf(walk->place + length, room, "/%s", name) >= room) return ENAMETOOLONG;
    struct stat file;
    if (lstat(walk->place, &file) < 0) return errno;
    if (S_ISLNK(file.st_mode) && (error = take_link(walk, length, &rest))) return error;
  }
  if (stat(*walk->place ? walk->place : "/", &walk->target) < 0) return errno;
  return add_step(walk, "", S_ISDIR(walk->target.st_mode));
}

int trail_follow(Trail *trail, const char *path) {
  Walk walk = {.trail = trail, .place = {*path == '/' ? '\0' : '.'}};
  list_init(&walk.steps);
  if ((size_t)snprintf(walk.rest, sizeof walk.rest, "%s", path) >= sizeof walk.rest)
    return ENAMETOOLONG;
  int error = walk_to_target(&walk);
  if (error == ENOENT || error == ENOTDIR) error = walk.is_blind ? EACCES : 0;
  close_steps(error ? &walk.steps : &trail->steps);
  if (error) return error;
  list_append_all(&trail->steps, &walk.steps);
  if (trail->device != walk.target.st_dev || trail->inode != walk.target.st_ino)
    trail->on_change(trail, NULL);
  trail->device = walk.target.st_dev;
  trail->inode = walk.target.st_ino;
  return 0;
}

void trail_close(Trail *trail) {
  close_steps(&trail->steps);
}
