// evhost.websocket: the socket that scripts hold. evhost/http/websocket.lua has the handshakes.
#include <errno.h>
#include <math.h>

#include "native/loop/for_call.h"
#include "native/modules/websocket/socket.h"

static const char MODULE_KEY[] = "evhost.websocket";

enum { UP_LOOP = 1, UP_METATABLE };
enum { VALUE_STREAM = 1, VALUE_PROTOCOL };
enum { AT_SOCKET = 1, AT_MESSAGE, AT_TYPE };

static WebSocket *check_socket(lua_State *L) {
  WebSocket *socket = lua_touserdata(L, AT_SOCKET);
  if (!socket || !lua_getmetatable(L, AT_SOCKET) ||
      !lua_rawequal(L, -1, lua_upvalueindex(UP_METATABLE)))
    luaL_typeerror(L, AT_SOCKET, "websocket");
  lua_pop(L, 1);
  return socket;
}

static Span check_text(lua_State *L, int index) {
  Span text;
  text.bytes = luaL_checklstring(L, index, &text.length);
  return text;
}

static int push_end(lua_State *L, const WebSocket *socket) {
  if (socket->error)
    return api->boundary_push_failure(L, loop_of(L), socket, socket->reader.problem, socket->error);
  lua_pushnil(L);
  return 1;
}

static int push_message(lua_State *L, WebSocket *socket) {
  Span message;
  FrameType type = frames_take_message(&socket->reader, &message);
  lua_pushlstring(L, message.bytes, message.length);
  websocket_make_room(socket);
  lua_pushstring(L, type == FRAME_TEXT ? "text" : "binary");
  return 2;
}

static int recv_step(lua_State *L, Loop *loop, Fiber *fiber) {
  (void)loop;
  WebSocket *socket = lua_touserdata(L, AT_SOCKET);
  Stream *stream = socket->stream;
  if (socket->reader.ready) return push_message(L, socket);
  if (socket->close_code)
    websocket_finish(socket);
  else if (stream->is_retiring || stream->is_closed)
    websocket_close(socket, CLOSE_GOING_AWAY, SPAN(""));
  else
    return api->wait_in_line(L, fiber, WAIT_FOR_EVENT, &stream->readers, recv_step);
  return push_end(L, socket);
}

static int l_recv(lua_State *L) {
  check_socket(L);
  if (lua_gettop(L) > AT_SOCKET && !is_called_by_for(L)) api->check_no_more(L, AT_SOCKET);
  return api->wait_perform(L, loop_of(L), recv_step);
}

// It waits before it adds anything, so a message is sent whole or not at all.
static int send_step(lua_State *L, Loop *loop, Fiber *fiber) {
  WebSocket *socket = lua_touserdata(L, AT_SOCKET);
  Stream *stream = socket->stream;
  if (stream->is_closed)
    return api->boundary_push_failure(L, loop, socket, "the WebSocket is closed", EPIPE);
  if (!api->stream_has_room(loop, stream) && !stream->write_error)
    return api->stream_await_room(L, fiber, stream, send_step);
  websocket_send(socket, (FrameType)lua_tointeger(L, AT_TYPE), check_text(L, AT_MESSAGE));
  if (stream->write_error)
    return api->boundary_push_failure(L, loop, socket, "send", stream->write_error);
  lua_pushboolean(L, true);
  return 1;
}

static int l_send(lua_State *L) {
  static const char *const TYPES[] = {"text", "binary", NULL};
  const WebSocket *socket = check_socket(L);
  Span message = check_text(L, AT_MESSAGE);
  bool is_text = lua_gettop(L) == AT_MESSAGE || luaL_checkoption(L, AT_TYPE, "text", TYPES) == 0;
  if (lua_gettop(L) > AT_TYPE) api->check_no_more(L, AT_TYPE);
  luaL_argcheck(L, !is_text || frames_is_utf8(message), AT_MESSAGE,
                "text must be UTF-8; send other bytes as \"binary\"");
  lua_settop(L, AT_MESSAGE);
  lua_pushinteger(L, is_text ? FRAME_TEXT : FRAME_BINARY);
  const Stream *stream = socket->stream->is_closed ? NULL : socket->stream;
  return api->stream_perform_send(L, loop_of(L), stream, send_step);
}

// What the peer has ended gets its answer, whatever the script would have said.
static int close_with(lua_State *L, WebSocket *socket, int code, Span reason) {
  loop_of(L);
  if (socket->close_code)
    websocket_finish(socket);
  else
    websocket_close(socket, code, reason);
  lua_pushboolean(L, true);
  return 1;
}

static int l_close(lua_State *L) {
  WebSocket *socket = check_socket(L);
  lua_Integer code = luaL_optinteger(L, 2, CLOSE_NORMAL);
  Span reason = lua_isnoneornil(L, 3) ? SPAN("") : check_text(L, 3);
  api->check_no_more(L, 3);
  luaL_argcheck(L, frames_is_close_code(code), 2,
                "code must be from 1000 to 1003, 1007 to 1014, or 3000 to 4999");
  luaL_argcheck(L, reason.length <= LARGEST_CONTROL - 2 && frames_is_utf8(reason), 3,
                "reason must be up to 123 bytes of UTF-8");
  return close_with(L, socket, (int)code, reason);
}

static int l_leave_scope(lua_State *L) {
  int code = lua_isnoneornil(L, 2)                           ? CLOSE_NORMAL
             : api->errors_is_cancellation(L, loop_of(L), 2) ? CLOSE_GOING_AWAY
                                                             : CLOSE_FAILED;
  return close_with(L, check_socket(L), code, SPAN(""));
}

static int l_closed(lua_State *L) {
  const WebSocket *socket = check_socket(L);
  api->check_no_more(L, AT_SOCKET);
  if (!socket->close_code) {
    lua_pushnil(L);
    return 1;
  }
  lua_pushinteger(L, socket->close_code);
  lua_pushlstring(L, buffer_front(&socket->close_reason), buffer_length(&socket->close_reason));
  return 2;
}

static int l_protocol(lua_State *L) {
  check_socket(L);
  api->check_no_more(L, AT_SOCKET);
  lua_getiuservalue(L, AT_SOCKET, VALUE_PROTOCOL);
  return 1;
}

static int l_gc(lua_State *L) {
  websocket_free(lua_touserdata(L, AT_SOCKET));
  return 0;
}

// open(stream, is_client, protocol | nil, max_message, ping_interval, send_timeout | nil) -> socket
static int l_open(lua_State *L) {
  lua_settop(L, 6);
  WebSocket *socket = lua_newuserdatauv(L, sizeof *socket, VALUE_PROTOCOL);
  *socket =
      (WebSocket){.stream = api->stream_check(L, loop_of(L)),
                  .is_client = lua_toboolean(L, 2),
                  .reader.expects_mask = !lua_toboolean(L, 2),
                  .reader.max_message = (size_t)fmin(lua_tonumber(L, 4), (double)(SIZE_MAX / 4)),
                  .ping_interval = nanos_from_seconds(lua_tonumber(L, 5))};
  if (!lua_isnil(L, 6)) socket->stream->patience = nanos_from_seconds(lua_tonumber(L, 6));
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, VALUE_STREAM);
  lua_pushvalue(L, 3);
  lua_setiuservalue(L, -2, VALUE_PROTOCOL);
  lua_pushvalue(L, lua_upvalueindex(UP_METATABLE));
  lua_setmetatable(L, -2);
  websocket_open(socket);
  if (socket->is_client) return 1;
  lua_pushvalue(L, -1);
  api->boundary_enter_for(L, loop_of(L), socket);
  return 1;
}

static const luaL_Reg METHODS[] = {{"recv", l_recv},         {"send", l_send},
                                   {"close", l_close},       {"closed", l_closed},
                                   {"protocol", l_protocol}, {NULL, NULL}};
static const luaL_Reg METAMETHODS[] = {{"__close", l_leave_scope}, {"__gc", l_gc}, {NULL, NULL}};
static const luaL_Reg FUNCTIONS[] = {{"open", l_open}, {NULL, NULL}};

// Sets them in the table on top of the stack. The upvalues are at its bottom.
static void set_functions(lua_State *L, const luaL_Reg *functions) {
  lua_pushvalue(L, UP_LOOP);
  lua_pushvalue(L, UP_METATABLE);
  luaL_setfuncs(L, functions, UP_METATABLE);
}

__attribute__((visibility("default"))) int luaopen_evhost_websocket(lua_State *L) {
  if (lua_getfield(L, LUA_REGISTRYINDEX, MODULE_KEY) != LUA_TNIL) return 1;
  lua_settop(L, 0);
  lua_pushlightuserdata(L, extension_open(L));
  lua_newtable(L);
  set_functions(L, METAMETHODS);
  lua_pushliteral(L, "websocket");
  lua_setfield(L, UP_METATABLE, "__name");
  lua_pushliteral(L, "websocket");
  lua_setfield(L, UP_METATABLE, "__metatable");
  lua_newtable(L);
  set_functions(L, METHODS);
  lua_setfield(L, UP_METATABLE, "__index");
  lua_newtable(L);
  set_functions(L, FUNCTIONS);
  lua_pushvalue(L, -1);
  lua_setfield(L, LUA_REGISTRYINDEX, MODULE_KEY);
  return 1;
}
