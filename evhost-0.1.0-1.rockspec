rockspec_format = "3.0"
package = "evhost"
version = "0.1.0-1"

-- `make rock` makes this archive and packs it. `luarocks make` builds the checkout instead.
source = {
  url = "evhost-0.1.0.tar.gz",
}

description = {
  summary = "An event loop and job scheduler for Lua 5.4, on libuv",
  detailed = [[
    Timers, fd watchers, signals, tasks and durable scheduled jobs, as the module "evhost" and as
    the evhost command. Needs libuv and SQLite. Uses libcurl, libpq, OpenSSL and llhttp if found.
  ]],
  license = "MIT",
}

supported_platforms = { "unix" }
dependencies = { "lua >= 5.4, < 5.5" }

-- The Makefile finds the C libraries and names any that are missing: LuaRocks' own header search
-- misses Debian's multiarch folders.
build = {
  type = "make",
  variables = {
    BUILD = "build-rock",
    CFLAGS = "$(CFLAGS)",
    LUA_INCDIR = "$(LUA_INCDIR)",
    LUA_LIBDIR = "$(LUA_LIBDIR)",
  },
  install_variables = {
    PREFIX = "$(PREFIX)",
    INSTALL_BIN = "$(BINDIR)",
    INSTALL_CMOD = "$(LIBDIR)",
    INSTALL_LMOD = "$(LUADIR)",
    INSTALL_TYPES = "$(PREFIX)/types",
  },
}
