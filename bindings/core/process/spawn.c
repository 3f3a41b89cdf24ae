// vfork, since posix_spawn can change neither the user nor a lifeline's owner. Until its exec the
// child runs in our memory, so it makes system calls and nothing else.
#include "core/process/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/syscall.h>

// A lifeline is a pipe whose ends we alone hold. Whichever the kernel closes first as we die, the
// other reports it with a signal, which is set to be SIGKILL and to go to the child's group.
static int lifeline_open(Lifeline *lifeline) {
  if (pipe2(lifeline->ends, O_CLOEXEC) < 0) return errno;
  for (int i = 0; i < 2; i++) {
    fcntl(lifeline->ends[i], F_SETSIG, SIGKILL);
    fcntl(lifeline->ends[i], F_SETFL, O_ASYNC);
  }
  return 0;
}

// Linux accepts a number as an owner for as long as any process has it as its id, its group or its
// session. The lifeline is aimed there already, so asking changes nothing.
bool lifeline_finds_session(const Lifeline *lifeline, pid_t session) {
  return fcntl(lifeline->ends[0], F_SETOWN, -session) == 0;
}

// Where these exist, the calls without the suffix take 16-bit ids.
#ifdef SYS_setgroups32
enum { SET_GROUPS = SYS_setgroups32, SET_GID = SYS_setgid32, SET_UID = SYS_setuid32 };
#else
enum { SET_GROUPS = SYS_setgroups, SET_GID = SYS_setgid, SET_UID = SYS_setuid };
#endif

// The C library's wrappers would change the user of all our threads.
static bool become_user(const SpawnRequest *request) {
  return syscall(SET_GROUPS, request->group_count, request->groups) == 0 &&
         syscall(SET_GID, request->groups[0]) == 0 && syscall(SET_UID, request->user) == 0;
}

// sigaction refuses the two signals that glibc keeps for itself, and that its popen leaves ignored.
static void reset_signal(int number) {
  static const struct sigaction DEFAULT; // all zeros in the kernel's layout too
  syscall(SYS_rt_sigaction, number, &DEFAULT, NULL, NSIG / CHAR_BIT);
}
#else
static int lifeline_open(Lifeline *lifeline) {
  (void)lifeline;
  return 0;
}

bool lifeline_finds_session(const Lifeline *lifeline, pid_t session) {
  (void)lifeline;
  return kill(-session, 0) == 0 || errno != ESRCH;
}

static bool become_user(const SpawnRequest *request) {
  return setgroups((int)request->group_count, request->groups) == 0 &&
         setgid(request->groups[0]) == 0 && setuid(request->user) == 0;
}

static void reset_signal(int number) {
  (void)signal(number, SIG_DFL);
}
#endif

static void lifeline_aim(const Lifeline *lifeline, pid_t group) {
  for (int i = 0; i < 2; i++)
    fcntl(lifeline->ends[i], F_SETOWN, -group);
}

void lifeline_release(Lifeline *lifeline) {
  if (lifeline->ends[0] < 0) return;
  lifeline_aim(lifeline, 0);
  close(lifeline->ends[0]);
  close(lifeline->ends[1]);
  *lifeline = (Lifeline){{-1, -1}};
}

#if defined(__linux__) && !defined(__GLIBC__) // musl has no closefrom
static void close_from(int first) {
  if (syscall(SYS_close_range, first, ~0U, 0) == 0) return;
  for (long fd = first, end = sysconf(_SC_OPEN_MAX); fd < end; fd++) // before Linux 5.9
    close((int)fd);
}
#else
#define close_from closefrom
#endif

static bool place_fds(const SpawnRequest *request) {
  int sources[SPAWN_MOST_FDS];
  int count = request->fd_count;
  for (int i = 0; i < count; i++) { // out of the way of those about to be replaced
    int fd = request->fds[i];
    sources[i] = fd < count ? fcntl(fd, F_DUPFD, count) : fd;
    if (sources[i] < 0) return false;
  }
  for (int i = 0; i < count; i++)
    if (dup2(sources[i], i) < 0) return false;
  close_from(count);
  return true;
}

static void reset_signals(void) {
  for (int number = 1; number < NSIG; number++)
    reset_signal(number);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
}

static const char *search_path(char **environment) {
  for (; *environment; environment++)
    if (strncmp(*environment, "PATH=", strlen("PATH=")) == 0) return *environment + strlen("PATH=");
  return "/usr/local/bin:/usr/bin:/bin";
}

// execvp would search our PATH and not the child's, and hand what it can't execute to a shell.
static int execute(const SpawnRequest *request) {
  const char *program = request->program;
  if (strchr(program, '/')) {
    execve(program, request->arguments, request->environment);
    return errno;
  }
  int error = ENOENT;
  size_t program_size = strlen(program) + 1;
  for (const char *folder = search_path(request->environment);; folder++) {
    char path[PATH_MAX];
    size_t length = strcspn(folder, ":");
    if (length + 1 + program_size <= sizeof path) {
      memcpy(path, folder, length);
      path[length] = '/';
      memcpy(path + length + (length > 0), program, program_size);
      execve(path, request->arguments, request->environment);
      if (errno != ENOENT && errno != ENOTDIR && errno != EACCES) return errno;
      if (errno == EACCES && access(path, F_OK) == 0) error = EACCES;
    }
    folder += length;
    if (!*folder) return error;
  }
}

static void list_session(const SpawnRequest *request, const Spawned *spawned, pid_t session) {
  if (request->list_session) request->list_session(spawned->lifeline.ends[0], session);
}

// Returns only with an errno. The child holds the lifeline too until it has aimed it, so there is
// no moment at which our death would go unnoticed.
static int become_program(const SpawnRequest *request, Spawned *spawned) {
  pid_t group = setsid();
  if (group < 0) return errno;
  lifeline_aim(&spawned->lifeline, group);
  list_session(request, spawned, group);
  if (!place_fds(request)) return errno;
  spawned->step = SPAWN_USER;
  if (request->groups && !become_user(request)) return errno;
  spawned->step = SPAWN_FOLDER;
  if (request->folder && chdir(request->folder) < 0) return errno;
  spawned->step = SPAWN_PROGRAM;
  reset_signals();
  return execute(request);
}

// A frame of its own, with nothing in it that the child could spoil.
__attribute__((noinline)) static pid_t start(const SpawnRequest *request, Spawned *spawned) {
  pid_t pid = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
  if (pid != 0) return pid;
  *(volatile int *)&spawned->error = become_program(request, spawned); // NOLINT(*-unix.Vfork)
  _exit(127);
}

// Whoever started us may have had the kernel throw our children's statuses away.
static void keep_statuses(void) {
  struct sigaction action;
  if (sigaction(SIGCHLD, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
    (void)signal(SIGCHLD, SIG_DFL);
}

Spawned spawn(const SpawnRequest *request) {
  Spawned spawned = {.lifeline = {{-1, -1}}, .step = SPAWN_PREPARE};
  spawned.error = lifeline_open(&spawned.lifeline);
  if (spawned.error) return spawned;
  keep_statuses();
  list_session(request, &spawned, 0);

  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before); // or our handlers could run in the child
  spawned.pid = start(request, &spawned);
  if (spawned.pid < 0) spawned.error = errno;
  if (spawned.error) list_session(request, &spawned, 0);
  if (spawned.pid > 0 && spawned.error) waitpid(spawned.pid, NULL, 0);
  pthread_sigmask(SIG_SETMASK, &before, NULL);

  if (spawned.error) lifeline_release(&spawned.lifeline);
  return spawned;
}
