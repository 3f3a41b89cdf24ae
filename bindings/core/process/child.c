#include "core/process/child.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/process/cleaner.h"
#include "core/process/session.h"

// A process that outlasts SIGKILL by this long is stuck in the kernel, or is not ours to kill.
#define PATIENCE_AFTER_KILL (2 * SECOND)
#define LONGEST_PAUSE (32 * MILLISECOND)

#ifdef __linux__
#include <sys/syscall.h>

static int open_pidfd(pid_t pid) {
  return (int)syscall(SYS_pidfd_open, pid, 0);
}
#else
static int open_pidfd(pid_t pid) {
  (void)pid;
  return -1;
}
#endif

static void close_pidfd(Child *child) {
  Poller *poller = child->exit.poller;
  fd_detach(&child->exit);
  if (poller) fd_close(poller);
}

// It stays a zombie for now, which keeps its session's number from being used again.
static void look_for_exit(Child *child) {
  if (child->has_exited) return;
  siginfo_t status = {0};
  if (waitid(P_PID, (id_t)child->pid, &status, WEXITED | WNOHANG | WNOWAIT) < 0) {
    child->is_reaped = true; // by some library that waits for any child
    child->code = 255;
  } else if (status.si_pid == 0) {
    return;
  } else {
    child->signal = status.si_code == CLD_EXITED ? 0 : status.si_status;
    child->code = child->signal ? 128 + child->signal : status.si_status;
  }
  child->has_exited = true;
  close_pidfd(child);
}

static void reap(Child *child) {
  if (!child->is_reaped) waitpid(child->pid, NULL, WNOHANG);
  child->is_reaped = true;
}

static bool is_session_empty(Child *child) {
  reap(child);
  return !lifeline_finds_session(&child->lifeline, child->pid);
}

// Two looks in a row must find the same zombies, as one can miss what a dying process has forked.
static bool is_session_dead(Child *child) {
  if (!child->has_exited) return false;
  if (is_session_empty(child)) return true;
  int before = child->zombie_count;
  child->zombie_count = session_count_zombies(child->pid, child->looked_at);
  return before > 0 && child->zombie_count == before;
}

// Finding them takes a look at every process, which most children are dead too soon to need.
static void tell_others(Child *child) {
  if (child->is_killed) {
    session_signal_others(child->pid, SIGKILL, child->looked_at);
  } else if (!child->has_told_others) {
    session_signal_others(child->pid, SIGTERM, child->looked_at);
    session_signal_others(child->pid, SIGCONT, child->looked_at);
  }
  child->has_told_others = true;
}

static void go_on_ending(Child *child, Nanos now) {
  if (is_session_dead(child)) {
    child->is_ending = false;
    child->deadline = NEVER;
  } else if (now >= child->deadline) {
    // The child itself is waited for however long it takes, or it would stay a zombie.
    child->is_ending = !child->is_killed || !child->has_exited;
    child->is_killed = true;
    child->deadline = now + PATIENCE_AFTER_KILL;
    child->pause = MILLISECOND;
    kill(-child->pid, SIGKILL);
  }
  if (child->is_ending) tell_others(child);
  child->looked_at = clock_now();
}

static void on_timer(uv_timer_t *timer);

static void set_timer(Child *child, Nanos now) {
  Nanos delay = child->deadline > now ? child->deadline - now : 0;
  bool must_look =
      child->has_exited ? child->is_ending || child->has_survivors : !child->exit.poller;
  must_look |= child->is_ending && !child->has_told_others;
  if (must_look && child->pause < delay) delay = child->pause;
  if (must_look && child->pause < LONGEST_PAUSE) child->pause *= 2;
  if (must_look || child->deadline != NEVER)
    uv_timer_start(&child->timer, on_timer, (delay + MILLISECOND - 1) / MILLISECOND, 0);
  else
    uv_timer_stop(&child->timer);
}

static void update(Child *child) {
  Nanos now = clock_now();
  look_for_exit(child);
  if (child->is_ending) {
    go_on_ending(child, now);
  } else if (now >= child->deadline) {
    child->is_overdue = !child->has_exited;
    child->deadline = NEVER;
  }
  set_timer(child, now);
  child->notify(child);
}

static void on_timer(uv_timer_t *timer) {
  uv_stop(timer->loop); // or libuv might go on to sleep, with a task now ready
  update(CONTAINER(timer, Child, timer));
}

static void on_pidfd(FdTable *table, FdListener *listener, int events) {
  (void)table;
  if (events != FD_CLOSED) update(CONTAINER(listener, Child, exit));
}

Child *child_start(FdTable *table, const SpawnRequest *request, Nanos timeout, Spawned *spawned) {
  cleaner_start();
  Child *child = calloc(1, sizeof *child);
  SpawnRequest listed = *request;
  listed.list_session = cleaner_set;
  *spawned = child ? spawn(&listed) : (Spawned){.error = ENOMEM};
  if (!child || spawned->error) {
    free(child);
    return NULL;
  }
  Nanos now = clock_now();
  child->pid = spawned->pid;
  child->lifeline = spawned->lifeline;
  child->deadline = nanos_add(now, timeout);
  child->pause = MILLISECOND;
  Poller *poller = NULL;
  int pidfd = open_pidfd(child->pid);
  if (pidfd >= 0 && fd_own(table, pidfd, false, &poller) == 0) {
    fd_attach(&child->exit, poller, on_pidfd);
    fd_want(&child->exit, FD_READ);
  }
  uv_timer_init(table->uv, &child->timer);
  set_timer(child, now);
  return child;
}

bool child_watch_survivors(Child *child) {
  child->has_survivors = !is_session_empty(child);
  set_timer(child, clock_now());
  return child->has_survivors;
}

int child_signal(const Child *child, int number) {
  int error = kill(-child->pid, number) < 0 ? errno : 0;
  session_signal_others(child->pid, number, clock_now());
  return error;
}

void child_end(Child *child, Nanos patience) {
  if (child->is_ending) return;
  Nanos now = clock_now();
  child->is_ending = true;
  child->looked_at = now;
  child->deadline = nanos_add(now, patience);
  child->pause = MILLISECOND;
  kill(-child->pid, SIGTERM);
  kill(-child->pid, SIGCONT); // a stopped process would not act on it
  set_timer(child, now);
}

static void free_child(uv_handle_t *timer) {
  free(CONTAINER(timer, Child, timer));
}

void child_free(Child *child) {
  if (!child->has_exited || child->is_ending) child_signal(child, SIGKILL);
  reap(child);
  close_pidfd(child);
  cleaner_set(child->lifeline.ends[0], 0);
  lifeline_release(&child->lifeline);
  uv_close((uv_handle_t *)&child->timer, free_child);
}
