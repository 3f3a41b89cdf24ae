#include "core/process/session.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/io/buffer.h"

typedef struct {
  pid_t pid, session;
} Member;

// Sessions that are ended together share one list of all processes, or the cost would be quadratic.
static _Thread_local Buffer census;
static _Thread_local Nanos census_began;

// It is left empty if it cannot be whole.
static void take_census(Nanos since) {
  if (census_began > since) return;
  buffer_free(&census);
  census_began = clock_now();
  DIR *processes = opendir("/proc");
  if (!processes) return;
  for (const struct dirent *entry; (entry = readdir(processes));) {
    Member member = {.pid = (pid_t)strtol(entry->d_name, NULL, 10)};
    if (member.pid <= 0) continue;
    member.session = getsid(member.pid);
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

// Steps through the members: start with `*at` as 0. Returns 0 after the last.
static pid_t next_member(pid_t session, size_t *at) {
  while (*at < buffer_length(&census)) {
    Member member;
    memcpy(&member, buffer_front(&census) + *at, sizeof member);
    *at += sizeof member;
    if (member.session == session) return member.pid;
  }
  return 0;
}

// Each gets the signal once. SIGKILL goes to its whole group, for what it has forked meanwhile.
void session_signal_others(pid_t session, int number, Nanos since) {
  take_census(since);
  size_t at = 0;
  for (pid_t pid; (pid = next_member(session, &at));) {
    pid_t group = getpgid(pid);
    if (group > 1 && group != session && getsid(pid) == session)
      kill(number == SIGKILL ? -group : pid, number);
  }
}

int session_count_zombies(pid_t session, Nanos since) {
  take_census(since);
  int count = 0;
  size_t at = 0;
  for (pid_t pid; (pid = next_member(session, &at)); count++)
    if (!is_zombie(pid)) return 0;
  return count;
}
