// measure TIMES COMMAND...: runs the command, and prints its mean CPU and wall time and its peak
// memory. Children that the command waited for are included.
#include "common.h"
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static double seconds(struct timeval time) {
  return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

int main(int argc, char **argv) {
  if (argc < 3) errx(2, "usage: measure TIMES COMMAND...");
  long times = number(argv[1]);
  double start = seconds_on(CLOCK_MONOTONIC);
  for (long i = 0; i < times; i++) {
    pid_t child;
    int status;
    if (posix_spawnp(&child, argv[2], NULL, NULL, argv + 2, environ) != 0)
      errx(1, "cannot run %s", argv[2]);
    must(waitpid(child, &status, 0), "waitpid");
    if (status != 0) errx(1, "%s failed with wait status %d", argv[2], status);
  }
  double wall = seconds_on(CLOCK_MONOTONIC) - start;

  struct rusage usage;
  must(getrusage(RUSAGE_CHILDREN, &usage), "getrusage");
  double cpu = seconds(usage.ru_utime) + seconds(usage.ru_stime);
  printf("\ncpu=%.9f wall=%.9f memory=%ld\n", cpu / (double)times, wall / (double)times,
         usage.ru_maxrss * 1024);
  return 0;
}
