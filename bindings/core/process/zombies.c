#include "core/process/zombies.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/io/buffer.h"

typedef struct {
  pid_t pid, group;
} Member;

// Groups that are ended together share one list of all processes, or the cost would be quadratic.
static _Thread_local Buffer census;
static _Thread_local Nanos census_began;

// It is left empty if it cannot be whole.
static void take_census(void) {
  buffer_free(&census);
  census_began = clock_now();
  DIR *processes = opendir("/proc");
  if (!processes) return;
  for (const struct dirent *entry; (entry = readdir(processes));) {
    Member member = {.pid = (pid_t)strtol(entry->d_name, NULL, 10)};
    if (member.pid <= 0) continue;
    member.group = getpgid(member.pid);
    if (buffer_append(&census, &member, sizeof member)) continue;
    buffer_free(&census);
    break;
  }
  closedir(processes);
}

static bool is_zombie(pid_t pid) {
  char text[128];
  (void)snprintf(text, sizeof text, "/proc/%d/stat", pid);
  int fd = open(text, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return errno == ENOENT && getpgid(pid) < 0;
  ssize_t length = read(fd, text, sizeof text - 1);
  close(fd);
  text[length > 0 ? length : 0] = '\0';
  const char *name_end = strrchr(text, ')');
  return name_end && strncmp(name_end, ") Z", 3) == 0;
}

// 0 if any member lives.
static int count_zombies(pid_t group) {
  int count = 0;
  for (size_t at = 0; at < buffer_length(&census); at += sizeof(Member)) {
    Member member;
    memcpy(&member, buffer_front(&census) + at, sizeof member);
    if (member.group != group) continue;
    if (!is_zombie(member.pid)) return 0;
    count++;
  }
  return count;
}

bool zombies_are_all_that_is_left(Zombies *zombies, pid_t group) {
  if (zombies->looked_at && census_began <= zombies->looked_at) take_census();
  int before = zombies->count;
  zombies->count = count_zombies(group);
  zombies->looked_at = clock_now();
  return before > 0 && zombies->count == before;
}
