#include "native/process/service.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "native/loop/arguments.h"
#include "native/tasks/wait.h"

typedef union {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(sizeof(int))];
} Enclosure;

static int check_int(lua_State *L, int index) {
  return (int)luaL_checkinteger(L, index);
}

static int succeed(lua_State *L) {
  lua_pushboolean(L, true);
  return 1;
}

static int l_take_variable(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  if (lua_pushstring(L, getenv(name))) unsetenv(name);
  return 1;
}

static int l_close_on_exec(lua_State *L) {
  return fcntl(check_int(L, 1), F_SETFD, FD_CLOEXEC) < 0 ? push_failure(L, NULL, errno)
                                                         : succeed(L);
}

static int l_close_fd(lua_State *L) {
  close(check_int(L, 1));
  return 0;
}

static int l_move_fd(lua_State *L) {
  dup2(check_int(L, 1), check_int(L, 2));
  return l_close_fd(L);
}

static int l_freeze_main_chunk(lua_State *L) {
  Loop *loop = loop_of(L);
  wait_end(loop, &loop->root);
  list_remove(&loop->root.runnable.link);
  loop->run_mode = RUN_NONE;
  return 0;
}

static void enclose(struct msghdr *message, Enclosure *enclosure, int fd) {
  *enclosure = (Enclosure){.header = {.cmsg_len = CMSG_LEN(sizeof fd),
                                      .cmsg_level = SOL_SOCKET,
                                      .cmsg_type = SCM_RIGHTS}};
  memcpy(CMSG_DATA(&enclosure->header), &fd, sizeof fd);
  message->msg_control = enclosure;
  message->msg_controllen = sizeof *enclosure;
}

static int l_send_all(lua_State *L) {
  int fd = check_int(L, 1);
  struct iovec rest;
  rest.iov_base = (char *)luaL_checklstring(L, 2, &rest.iov_len);
  struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
  Enclosure enclosure;
  if (!lua_isnoneornil(L, 3)) enclose(&message, &enclosure, check_int(L, 3));
  while (rest.iov_len > 0) {
    ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) return push_failure(L, NULL, errno);
    rest = (struct iovec){(char *)rest.iov_base + sent, rest.iov_len - (size_t)sent};
    message = (struct msghdr){.msg_iov = &rest, .msg_iovlen = 1};
  }
  return succeed(L);
}

static int l_receive_exactly(lua_State *L) {
  int fd = check_int(L, 1);
  size_t size = (size_t)luaL_checkinteger(L, 2);
  luaL_Buffer result;
  struct iovec rest = {luaL_buffinitsize(L, &result, size), size};
  int enclosed = -1;
  while (rest.iov_len > 0) {
    Enclosure enclosure;
    struct msghdr message = {.msg_iov = &rest,
                             .msg_iovlen = 1,
                             .msg_control = &enclosure,
                             .msg_controllen = sizeof enclosure};
    ssize_t count = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return 0;
    if (CMSG_FIRSTHDR(&message)) memcpy(&enclosed, CMSG_DATA(&enclosure.header), sizeof enclosed);
    rest = (struct iovec){(char *)rest.iov_base + count, rest.iov_len - (size_t)count};
  }
  luaL_pushresultsize(&result, size);
  if (enclosed < 0) return 1;
  lua_pushinteger(L, enclosed);
  return 2;
}

static int l_send_datagram(lua_State *L) {
  size_t path_length = 0;
  size_t length = 0;
  const char *path = luaL_checklstring(L, 1, &path_length);
  const char *text = luaL_checklstring(L, 2, &length);
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  if (path_length >= sizeof address.sun_path) return push_failure(L, NULL, ENAMETOOLONG);
  memcpy(address.sun_path, path, path_length);
  int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0) return push_failure(L, NULL, errno);
  socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + path_length);
  int error = sendto(fd, text, length, 0, (struct sockaddr *)&address, size) < 0 ? errno : 0;
  close(fd);
  return error ? push_failure(L, NULL, error) : succeed(L);
}

static int l_make_folder(lua_State *L) {
  char path[PATH_MAX];
  size_t length = 0;
  const char *pattern = luaL_checklstring(L, 1, &length);
  if (length >= sizeof path) return push_failure(L, pattern, ENAMETOOLONG);
  if (!mkdtemp(memcpy(path, pattern, length + 1))) return push_failure(L, pattern, errno);
  lua_pushstring(L, path);
  return 1;
}

const luaL_Reg SERVICE_INTERNALS[] = {{"take_variable", l_take_variable},
                                      {"close_on_exec", l_close_on_exec},
                                      {"close_fd", l_close_fd},
                                      {"move_fd", l_move_fd},
                                      {"freeze_main_chunk", l_freeze_main_chunk},
                                      {"send_all", l_send_all},
                                      {"receive_exactly", l_receive_exactly},
                                      {"send_datagram", l_send_datagram},
                                      {"make_folder", l_make_folder},
                                      {NULL, NULL}};
