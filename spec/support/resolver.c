// Preloaded, it answers for any name what $RESOLVER says: "hang", "none", or numeric hosts.
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef int (*Resolve)(const char *, const char *, const struct addrinfo *, struct addrinfo **);

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints,
                struct addrinfo **found) {
  (void)name;
  char answer[256];
  (void)snprintf(answer, sizeof answer, "%s", getenv("RESOLVER"));
  while (strcmp(answer, "hang") == 0)
    pause();
  Resolve resolve = (Resolve)dlsym(RTLD_NEXT, "getaddrinfo");
  struct addrinfo numeric = {.ai_socktype = hints->ai_socktype, .ai_flags = AI_NUMERICHOST};
  for (char *rest = answer, *host; (host = strsep(&rest, " ")); found = &(*found)->ai_next)
    if (resolve(host, port, &numeric, found)) return EAI_NONAME;
  return 0;
}
