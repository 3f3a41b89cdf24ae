// Opens the file of a reply, and sends a part of it.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "native/modules/httpd/httpd.h"

#ifdef __linux__
#include <sys/sendfile.h>
#endif

// Up to this size, a copy that goes out with the head costs less than a second send.
enum { SMALL_FILE = 16 << 10 };

enum { AT_EXCHANGE = 1, AT_FILE, AT_STATUS, AT_HEADERS, AT_TYPE, AT_OFFSET, AT_LENGTH };

// Follows links, and gives ENOENT for a file that then lies outside the folder.
static int open_beneath(const char *path, const char *folder, int flags) {
  char real_path[PATH_MAX];
  char real_folder[PATH_MAX];
  if (!realpath(path, real_path) || !realpath(folder, real_folder)) return -1;
  size_t length = strcmp(real_folder, "/") == 0 ? 0 : strlen(real_folder);
  if (strncmp(real_path, real_folder, length) == 0 && real_path[length] == '/')
    return open(real_path, flags | O_NOFOLLOW);
  errno = ENOENT;
  return -1;
}

static int l_close(lua_State *L) {
  int *fd = lua_touserdata(L, 1);
  if (*fd >= 0) close(*fd);
  *fd = -1;
  return 0;
}

// open_file(path, folder | nil) -> file, size, tag, date | nil, message, code
static int l_open_file(lua_State *L) {
  static const int FLAGS = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY; // a FIFO must not block
  Span path = span_at(L, 1);
  const char *folder = luaL_optstring(L, 2, NULL);
  if (strlen(path.bytes) != path.length) return api->push_failure(L, NULL, ENOENT);
  int *fd = lua_newuserdatauv(L, sizeof *fd, 0);
  *fd = -1;
  luaL_setmetatable(L, FILE_TYPE);
  *fd = folder ? open_beneath(path.bytes, folder, FLAGS) : open(path.bytes, FLAGS);
  struct stat file = {0};
  int error = *fd < 0 || fstat(*fd, &file) < 0 ? errno : S_ISREG(file.st_mode) ? 0 : ENOENT;
  if (error) {
    if (*fd >= 0) close(*fd);
    *fd = -1;
    return api->push_failure(L, NULL, error);
  }
  lua_pushinteger(L, file.st_size);
  lua_pushfstring(L, "\"%I-%I.%I\"", (lua_Integer)file.st_size, (lua_Integer)file.st_mtim.tv_sec,
                  (lua_Integer)file.st_mtim.tv_nsec);
  reply_head_push_date(L, file.st_mtim.tv_sec);
  return 4;
}

static ssize_t copy_to_output(int fd, Exchange *exchange, size_t length) {
  Buffer *output = &exchange->stream->output;
  if (length > STREAM_MOST_CORKED) length = STREAM_MOST_CORKED;
  if (!buffer_reserve(output, length)) return -1;
  ssize_t count = pread(fd, output->bytes + output->end, length, (off_t)exchange->offset);
  if (count > 0) output->end += (size_t)count;
  return count;
}

static ssize_t transfer(int fd, Exchange *exchange, size_t length) {
#ifdef __linux__
  const Poller *socket = exchange->stream->endpoint.poller;
  off_t offset = (off_t)exchange->offset;
  if (!socket->layer) return sendfile(socket->fd, fd, &offset, length);
#endif
  return copy_to_output(fd, exchange, length);
}

// A file that has shrunk cannot fill the length that was promised, so the connection ends.
static ssize_t send_part(lua_State *L, Exchange *exchange, size_t length) {
  ssize_t count = transfer(*(int *)lua_touserdata(L, AT_FILE), exchange, length);
  return count > 0 ? count : count == 0 ? -EIO : -errno;
}

static int send_rest(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)loop;
  return reply_send_rest(L, fiber, exchange_at(L, AT_EXCHANGE), send_part, send_rest);
}

// send_file(exchange, file, status, headers, type, offset, length)
static int l_send_file(lua_State *L) {
  Exchange *exchange = exchange_at(L, AT_EXCHANGE);
  int fd = *(int *)luaL_checkudata(L, AT_FILE, FILE_TYPE);
  uint64_t length = (uint64_t)luaL_checkinteger(L, AT_LENGTH);
  reply_head_write(L, exchange, (int)luaL_checkinteger(L, AT_STATUS), AT_HEADERS,
                   lua_tostring(L, AT_TYPE), length);
  exchange->offset = (uint64_t)luaL_checkinteger(L, AT_OFFSET);
  exchange->end = exchange->offset + (exchange->has_reply_body ? length : 0);
  if (exchange->has_reply_body && length > 0 && length <= SMALL_FILE) {
    ssize_t count = copy_to_output(fd, exchange, length);
    if (count > 0) exchange->offset += (uint64_t)count;
  }
  return api->wait_perform(L, loop_of(L), send_rest);
}

const luaL_Reg FILE_METAMETHODS[] = {{"__close", l_close}, {"__gc", l_close}, {NULL, NULL}};

const luaL_Reg FILE_FUNCTIONS[] = {
    {"open_file", l_open_file}, {"send_file", l_send_file}, {NULL, NULL}};
