# What this machine has, and the flags that follow. Each ?= can be set from outside.

# The rockspec's file name is the one source of the version.
ROCKSPEC := $(firstword $(wildcard evhost-*.rockspec))
VERSION := $(word 2,$(subst -, ,$(ROCKSPEC)))

CFLAGS ?= -O2 -g
CXXFLAGS ?= $(CFLAGS)
PKG_CONFIG ?= pkg-config
JOBS ?= 2

package = $(shell $(PKG_CONFIG) $(1) 2>/dev/null)
# $(call links,FLAGS) is FLAGS if an empty program builds with them and draws no warning.
links = $(shell out=$$(mktemp) && echo 'int main(void) { return 0; }' | \
  $(CC) -Werror -x c - $(CPPFLAGS) $(LDFLAGS) $(1) -o $$out 2>/dev/null && echo '$(1)'; rm -f $$out)

LUA_PACKAGE ?= $(shell for name in lua5.4 lua-5.4 lua54 lua; do \
  $(PKG_CONFIG) --exists "$$name >= 5.4 $$name < 5.5" 2>/dev/null && echo $$name && break; done)
LUA_PACKAGE := $(LUA_PACKAGE)
LUA_CFLAGS ?= $(call package,--cflags $(LUA_PACKAGE))

# Static Lua starts and calls faster. All of it goes in, for the sake of other C modules.
LUA_NAME := $(patsubst -l%,%,$(filter -llua%,$(call package,--libs $(LUA_PACKAGE))))
LUA_ARCHIVE := $(wildcard $(call package,--variable=libdir $(LUA_PACKAGE))/lib$(LUA_NAME).a)
ifdef LUA_ARCHIVE
LUA_LIBS ?= -Wl,--whole-archive $(LUA_ARCHIVE) -Wl,--no-whole-archive
else
LUA_LIBS ?= $(call package,--libs $(LUA_PACKAGE))
endif

UV_LIBS := $(call package,--libs-only-L libuv) -luv

# These two modules are built only where their library is found.
curl_CFLAGS := $(call package,--cflags libcurl)
curl_LIBS := $(call package,--libs libcurl)
postgres_CFLAGS := $(call package,--cflags libpq)
postgres_LIBS := $(call package,--libs libpq)
ABSENT_MODULES := $(if $(curl_LIBS),,curl) $(if $(postgres_LIBS),,postgres)

# `make LTO= MIMALLOC=` builds without either.
ifdef SANITIZE
TUNING := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
MIMALLOC :=
else
LTO ?= $(call links,-flto=auto)
TUNING := $(LTO)
MIMALLOC ?= $(call links,-lmimalloc)
MIMALLOC := $(MIMALLOC)
endif

WARNINGS = -Wall -Wextra -Wshadow
COMMON := $(WARNINGS) -D_GNU_SOURCE -DEVHOST_VERSION=\"$(VERSION)\" $(if $(MIMALLOC),-DEVHOST_MIMALLOC) \
  -fPIC -fvisibility=hidden -fno-plt -Ibindings $(LUA_CFLAGS) $(call package,--cflags libuv) $(CPPFLAGS)
HOST_LIBS := $(MIMALLOC) $(LUA_LIBS) $(UV_LIBS) -lm -ldl

# Begins a recipe line: makes the target's folder and names the step. `make V=1` shows commands.
step = $(if $(V),,@printf '  %-5s %s\n' $(1) $(2) && )mkdir -p $(@D) &&
# A parallel make that looks at the machine afresh.
SUBMAKE = $(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

# Tools that Debian does not package are kept here, for every checkout to share.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/evhost-tools
