// evhost.tail: what ev.follow needs of files. It never waits, and has no policy.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

#include "core/loop/error_text.h"
#include "native/modules/tail/reader.h"

static const char READER_TYPE[] = "evhost.tail.reader";

static int push_errno(lua_State *L, int error) {
  ErrorText text = error_text(error);
  lua_pushnil(L);
  lua_pushstring(L, text.reason);
  lua_pushstring(L, text.code);
  return 3;
}

static void set_integer(lua_State *L, const char *name, lua_Integer value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, name);
}

// 0 where the system doesn't record it.
static lua_Integer birth_time(int fd, const char *path) {
#ifdef STATX_BTIME
  struct statx file;
  if (statx(fd, path, AT_EMPTY_PATH, STATX_BTIME, &file) == 0 && file.stx_mask & STATX_BTIME)
    return file.stx_btime.tv_sec * 1000000000 + file.stx_btime.tv_nsec;
#endif
  return 0;
}

static int push_status(lua_State *L, int fd, const char *path) {
  struct stat file;
  if ((*path ? stat(path, &file) : fstat(fd, &file)) < 0) return push_errno(L, errno);
  if (!S_ISREG(file.st_mode)) {
    lua_pushnil(L);
    lua_pushliteral(L, "not a regular file");
    return 2;
  }
  lua_Integer born = birth_time(fd, path);
  lua_createtable(L, 0, 8);
  set_integer(L, "inode", (lua_Integer)file.st_ino);
  set_integer(L, "size", file.st_size);
  set_integer(L, "born", born);
  set_integer(L, "modified",
              (lua_Integer)((uint64_t)file.st_mtim.tv_sec * 1000000000) + file.st_mtim.tv_nsec);
  lua_pushfstring(L, "%I %I", (lua_Integer)file.st_ino, born);
  lua_setfield(L, -2, "id");
  return 1;
}

static int l_status(lua_State *L) {
  return push_status(L, AT_FDCWD, luaL_checkstring(L, 1));
}

// Those on other machines, or in user space, can change without the kernel knowing.
static bool is_on_local_file_system(const char *path) {
#ifdef __linux__
  enum { ZFS_MAGIC = 0x2FC12FC1 };
  static const uint32_t LOCAL[] = {
      EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,  BTRFS_SUPER_MAGIC,    ZFS_MAGIC,
      TMPFS_MAGIC,      F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC};
  struct statfs system;
  if (statfs(path, &system) < 0) return false;
  for (size_t i = 0; i < sizeof LOCAL / sizeof *LOCAL; i++)
    if ((uint32_t)system.f_type == LOCAL[i]) return true;
#endif
  return false;
}

static int l_is_local(lua_State *L) {
  lua_pushboolean(L, is_on_local_file_system(luaL_checkstring(L, 1)));
  return 1;
}

static int l_resolve(lua_State *L) {
  char path[PATH_MAX];
  lua_pushstring(L, realpath(luaL_checkstring(L, 1), path));
  return 1;
}

static int push_names(lua_State *L) {
  DIR *folder = lua_touserdata(L, 1);
  size_t length = 0;
  const char *prefix = lua_tolstring(L, 2, &length);
  lua_newtable(L);
  lua_Integer count = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) {
    if (strncmp(entry->d_name, prefix, length) != 0) continue;
    lua_pushstring(L, entry->d_name);
    lua_rawseti(L, -2, ++count);
  }
  return 1;
}

static int l_list(lua_State *L) {
  luaL_checkstring(L, 2);
  DIR *folder = opendir(luaL_checkstring(L, 1));
  if (!folder) return push_errno(L, errno);
  lua_pushcfunction(L, push_names);
  lua_pushlightuserdata(L, folder);
  lua_pushvalue(L, 2);
  int status = lua_pcall(L, 2, 1, 0);
  closedir(folder);
  return status == LUA_OK ? 1 : lua_error(L);
}

static int l_open(lua_State *L) {
  const char *path = luaL_checkstring(L, 1);
  Reader *reader = lua_newuserdatauv(L, sizeof *reader, 0);
  *reader = (Reader){.fd = -1};
  luaL_setmetatable(L, READER_TYPE);
  reader->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (reader->fd >= 0 && reader_seek(reader, 0)) return 1;
  int error = errno;
  reader_close(reader);
  return push_errno(L, error);
}

static Reader *check_reader(lua_State *L) {
  return luaL_checkudata(L, 1, READER_TYPE);
}

static int push_cursor(lua_State *L, Reader *reader) {
  char text[CURSOR_SIZE];
  lua_pushlstring(L, text, reader_cursor(reader, text));
  return 1;
}

// The upvalues are the reader and the longest line that may be taken.
static int next_line(lua_State *L) {
  Reader *reader = lua_touserdata(L, lua_upvalueindex(1));
  size_t length = 0;
  const char *line = reader_take_line(reader, &length);
  if (!line) return 0;
  length -= length > 1 && line[length - 2] == '\r' ? 2 : 1;
  if ((lua_Number)length > lua_tonumber(L, lua_upvalueindex(2))) {
    lua_pushboolean(L, false);
    return 1;
  }
  char text[CURSOR_SIZE]; // made first, since a push can run a finalizer that closes the reader
  size_t size = reader_cursor(reader, text);
  lua_pushlstring(L, line, length);
  lua_pushlstring(L, text, size);
  return 2;
}

static int l_lines(lua_State *L) {
  check_reader(L);
  lua_settop(L, 2);
  lua_pushcclosure(L, next_line, 2);
  return 1;
}

static int l_fill(lua_State *L) {
  static const char *const NAMES[] = {"more", "end", "rewritten"};
  Fill fill = reader_fill(check_reader(L));
  if (fill == FILL_FAILED) return push_errno(L, errno);
  lua_pushstring(L, NAMES[fill]);
  return 1;
}

static int l_seek(lua_State *L) {
  lua_pushboolean(L, reader_seek(check_reader(L), (uint64_t)luaL_checkinteger(L, 2)));
  return 1;
}

static int l_position(lua_State *L) {
  const Reader *reader = check_reader(L);
  lua_pushinteger(L, (lua_Integer)reader_offset(reader));
  lua_pushinteger(L, (lua_Integer)(reader->end - reader->start));
  return 2;
}

static int l_discard(lua_State *L) {
  Reader *reader = check_reader(L);
  reader->start = reader->scanned;
  return 0;
}

static int l_head(lua_State *L) {
  const Reader *reader = check_reader(L);
  lua_pushlstring(L, reader->file.head, reader->file.head_size);
  return 1;
}

static int l_cursor(lua_State *L) {
  return push_cursor(L, check_reader(L));
}

static int l_own_status(lua_State *L) {
  return push_status(L, check_reader(L)->fd, "");
}

static int l_close(lua_State *L) {
  reader_close(check_reader(L));
  return 0;
}

static const luaL_Reg METHODS[] = {
    {"lines", l_lines},       {"fill", l_fill},     {"seek", l_seek},     {"position", l_position},
    {"discard", l_discard},   {"head", l_head},     {"cursor", l_cursor}, {"close", l_close},
    {"status", l_own_status}, {"__close", l_close}, {"__gc", l_close},    {NULL, NULL}};

static const luaL_Reg FUNCTIONS[] = {{"open", l_open},         {"status", l_status},
                                     {"list", l_list},         {"resolve", l_resolve},
                                     {"is_local", l_is_local}, {NULL, NULL}};

__attribute__((visibility("default"))) int luaopen_evhost_tail(lua_State *L) {
  luaL_newmetatable(L, READER_TYPE);
  luaL_setfuncs(L, METHODS, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  luaL_newlib(L, FUNCTIONS);
  return 1;
}
