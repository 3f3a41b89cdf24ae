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

# A Lua built from source has no .pc file. LuaRocks, or the user, names its headers' folder, and
# its library is in LUA_LIBDIR or beside them.
LUA_INCDIR ?= $(if $(LUA_PACKAGE),,$(patsubst %/lua.h,%,$(wildcard /usr/local/include/lua.h)))
LUA_PACKAGE_DIRS := $(call package,--variable=includedir $(LUA_PACKAGE)) \
  $(patsubst -I%,%,$(call package,--cflags-only-I $(LUA_PACKAGE)))
ifneq ($(filter-out $(realpath $(LUA_PACKAGE_DIRS)),$(realpath $(LUA_INCDIR))),)
LUA_CFLAGS ?= -I$(LUA_INCDIR)
LUA_FOLDERS := $(abspath $(LUA_LIBDIR) $(addprefix $(LUA_INCDIR)/,../lib ../../lib .))
LUA_FILE := $(firstword $(foreach folder,$(LUA_FOLDERS),\
  $(foreach name,lua5.4 lua-5.4 lua54 lua,$(wildcard $(folder)/lib$(name).a $(folder)/lib$(name).so))))
LUA_ARCHIVE := $(filter %.a,$(LUA_FILE))
LUA_SHARED := $(if $(LUA_FILE),$(LUA_FILE) -Xlinker -rpath=$(dir $(LUA_FILE)),-llua)
else
LUA_CFLAGS ?= $(call package,--cflags $(LUA_PACKAGE))
LUA_SHARED := $(call package,--libs $(LUA_PACKAGE))
LUA_NAME := $(patsubst -l%,%,$(filter -llua%,$(LUA_SHARED)))
LUA_ARCHIVE := $(wildcard $(call package,--variable=libdir $(LUA_PACKAGE))/lib$(LUA_NAME).a)
endif

# Static Lua starts and calls faster. All of it goes in, for the sake of other C modules.
ifdef LUA_ARCHIVE
LUA_LIBS ?= -Wl,--whole-archive $(LUA_ARCHIVE) -Wl,--no-whole-archive
else
LUA_LIBS ?= $(LUA_SHARED)
endif

UV_LIBS := $(call package,--libs-only-L libuv) -luv

# These two modules are built only where their library is found, and is new enough.
curl_CFLAGS := $(call package,--cflags libcurl)
curl_LIBS := $(call package,--libs 'libcurl >= 7.80')
postgres_CFLAGS := $(call package,--cflags libpq)
postgres_LIBS := $(call package,--libs 'libpq >= 14')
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
