// Preloaded, it makes allocations fail at random between the calls of famine_begin and famine_end,
// which package.loadlib can make. One in $FAMINE fails, and the next too, since Lua tries twice.
// Only Lua and evhost go hungry, and only in the calling thread: libuv aborts when it does.
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

// Another model would call into ASan before that has started.
static _Thread_local __attribute__((tls_model("initial-exec"))) bool is_on, fails_next;
static unsigned long odds;
static unsigned seed = 1;

int famine_begin(void *L) {
  (void)L;
  const char *setting = getenv("FAMINE");
  odds = setting ? strtoul(setting, NULL, 10) : 0;
  is_on = odds > 0;
  return 0;
}

int famine_end(void *L) {
  (void)L;
  is_on = false;
  return 0;
}

static bool must_fail(void *caller) {
  if (!is_on || (!fails_next && rand_r(&seed) % odds)) return false;
  Dl_info place;
  const char *file = dladdr(caller, &place) ? place.dli_fname : "";
  const char *name = strrchr(file, '/') ? strrchr(file, '/') : file;
  if (!strstr(name, "lua") && !strstr(name, "evhost") && !strstr(file, "/lua/5.4/")) return false;
  fails_next = !fails_next;
  errno = ENOMEM;
  return true;
}

// dlsym itself may ask for memory, and does without.
static void *find_next(const char *name) {
  static bool is_looking;
  if (is_looking) return NULL;
  is_looking = true;
  void *next = dlsym(RTLD_NEXT, name);
  is_looking = false;
  return next;
}

#define PASS_ON(function, ...)                                                                     \
  static __typeof__(function) *next;                                                               \
  if (!next) next = (__typeof__(function) *)find_next(#function);                                  \
  return !next || must_fail(__builtin_return_address(0)) ? NULL : next(__VA_ARGS__)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void *malloc(size_t size) {
  PASS_ON(malloc, size);
}

void *calloc(size_t count, size_t size) {
  PASS_ON(calloc, count, size);
}

void *realloc(void *block, size_t size) {
  PASS_ON(realloc, block, size);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
