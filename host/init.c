#include "init.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void reap(pid_t host) {
  int status = 0;
  for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
    if (pid == host) _exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

_Noreturn static void serve(pid_t host, const sigset_t *signals) {
  for (siginfo_t info;;) {
    int number = sigwaitinfo(signals, &info);
    if (number == SIGCHLD)
      reap(host);
    else if (number > 0 && info.si_code <= 0) // from a process; a terminal's reach the host anyway
      kill(host, number);
  }
}

void init_stay_behind(void) {
  if (getpid() != 1) return;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  (void)signal(SIGCHLD, SIG_DFL); // if ignored, the host's status would be thrown away
  pid_t host = fork();
  if (host < 0) {
    perror("evhost: cannot start");
    _exit(EXIT_FAILURE);
  }
  if (host > 0) serve(host, &all);
  sigprocmask(SIG_SETMASK, &before, NULL);
}
