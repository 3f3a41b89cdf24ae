// sync FILE TIMES PAUSE_MS: prints how long it takes to append a page to a file and sync it.
#include "common.h"
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
  if (argc != 4) errx(2, "usage: sync FILE TIMES PAUSE_MS");
  static const char page[4096] = "page";
  int fd = must(open(argv[1], O_WRONLY | O_CREAT | O_TRUNC, 0600), "open");
  long done = 0;
  for (; done < number(argv[2]); done++) {
    usleep(number(argv[3]) * 1000);
    double start = seconds_on(CLOCK_MONOTONIC);
    must(write(fd, page, sizeof page), "write");
    must(fdatasync(fd), "fdatasync");
    printf("late=%.9f\n", seconds_on(CLOCK_MONOTONIC) - start);
  }
  printf("done=%ld\n", done);
  return 0;
}
