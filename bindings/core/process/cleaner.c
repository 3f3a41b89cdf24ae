#include "core/process/cleaner.h"

#ifdef __linux__
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/process/spawn.h"

// Its input ends when we do, and only then does it read the list, on fd 3. It runs in the
// background, so that it is no child for a library's wait() to meet. It looks again after each
// kill, for groups that were made meanwhile. A process chooses its name, which may hold newlines
// and parentheses, so only what follows the last of those is trusted.
static const char SCRIPT[] = "exec 4<&0; {\n"
                             "read -r _ <&4; read -r sessions <&3\n"
                             "[ \"$sessions\" ] && for _ in 1 2 3 4 5 6 7 8; do\n"
                             "  found=\n"
                             "  for stat in /proc/[0-9]*/stat; do\n"
                             "    line=; while read -r part; do line=$part; done <\"$stat\"\n"
                             "    set -- ${line##*) }\n"
                             "    case \" $sessions \" in *\" $4 \"*)\n"
                             "      kill -9 \"-$3\" && [ \"$1\" != Z ] && found=1\n"
                             "    esac\n"
                             "  done\n"
                             "  [ \"$found\" ] || break\n"
                             "done\n"
                             "} &";

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int list = -1, sign_of_life = -1; // open for as long as this process lives
static bool needs_start;

void cleaner_open(void) {
  int ends[2];
  pthread_mutex_lock(&lock);
  if (list < 0) list = memfd_create("evhost-sessions", MFD_CLOEXEC);
  if (list >= 0 && sign_of_life < 0 && pipe2(ends, O_CLOEXEC) == 0) {
    close(ends[0]);
    sign_of_life = ends[1];
    needs_start = true;
  }
  pthread_mutex_unlock(&lock);
}

// Returns 0 or an errno.
static int launch(int input, int nowhere) {
  char *arguments[] = {"sh", "-c", (char *)SCRIPT, "evhost-cleaner", NULL};
  char *environment[] = {NULL};
  Spawned shell = spawn(&(SpawnRequest){.program = "/bin/sh",
                                        .arguments = arguments,
                                        .environment = environment,
                                        .folder = "/",
                                        .fds = {input, nowhere, nowhere, list},
                                        .fd_count = 4});
  lifeline_release(&shell.lifeline);
  for (bool must_wait = !shell.error; must_wait;)
    must_wait = waitpid(shell.pid, NULL, 0) < 0 && errno == EINTR;
  return shell.error;
}

void cleaner_start(void) {
  pthread_mutex_lock(&lock);
  if (needs_start) {
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", sign_of_life);
    int input = open(path, O_RDONLY | O_CLOEXEC);
    int nowhere = input < 0 ? -1 : open("/dev/null", O_WRONLY | O_CLOEXEC);
    int error = nowhere < 0 ? errno : launch(input, nowhere);
    needs_start = error && error != ENOENT; // a lack of fds or memory may pass
    if (input >= 0) close(input);
    if (nowhere >= 0) close(nowhere);
  }
  pthread_mutex_unlock(&lock);
}

// The list is one line of numbers in fields of a fixed width. A gap would hold zero bytes, which
// shells treat in different ways, so the file is filled with spaces up to the slot.
void cleaner_set(int slot, pid_t session) {
  enum { WIDTH = 8 };
  static int filled;
  if (list < 0) return;
  char field[2 * WIDTH] = "        ";
  if (session) {
    (void)snprintf(field, sizeof field, "%*d", WIDTH, session);
  } else {
    pthread_mutex_lock(&lock);
    for (; filled < slot; filled++)
      (void)!pwrite(list, field, WIDTH, (off_t)filled * WIDTH);
    if (filled == slot) filled++;
    pthread_mutex_unlock(&lock);
  }
  (void)!pwrite(list, field, WIDTH, (off_t)slot * WIDTH);
}
#else
void cleaner_open(void) {}

void cleaner_start(void) {}

void cleaner_set(int slot, pid_t session) {
  (void)slot, (void)session;
}
#endif
