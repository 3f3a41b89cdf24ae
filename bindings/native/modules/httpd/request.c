// The request that a handler gets. It keeps the text of its head, and makes each field on first
// use.
#include "core/http/url.h"
#include "native/modules/httpd/httpd.h"

// The first three are kept once made, as the user values of the same numbers.
typedef enum { PARAMS = REQUEST_PARAMS, QUERY, HEADERS, METHOD, PATH, TARGET, PEER } Field;

void request_add_fields(lua_State *L) {
  static const char *const NAMES[] = {"params", "query",  "headers", "method",
                                      "path",   "target", "peer"};
  for (Field field = PARAMS; field <= PEER; field++) {
    lua_pushinteger(L, field);
    lua_setfield(L, -2, NAMES[field - PARAMS]);
  }
}

Request *request_check(lua_State *L, int index) {
  bool is_request = lua_type(L, index) == LUA_TUSERDATA && lua_getmetatable(L, index) &&
                    lua_rawequal(L, -1, lua_upvalueindex(UP_REQUEST_METATABLE));
  if (!is_request) luaL_typeerror(L, index, "request");
  lua_pop(L, 1);
  return lua_touserdata(L, index);
}

static bool has_escapes(Span text) {
  for (size_t i = 0; i < text.length; i++)
    if (text.bytes[i] == '%' || text.bytes[i] == '+') return true;
  return false;
}

static void push_decoded(lua_State *L, Span text, bool is_form) {
  if (!has_escapes(text)) {
    lua_pushlstring(L, text.bytes, text.length);
    return;
  }
  luaL_Buffer buffer;
  char *into = luaL_buffinitsize(L, &buffer, text.length);
  luaL_pushresultsize(&buffer, url_decode(text, is_form, into));
}

// Gives the request the parameters of the route on top of the stack.
static void keep_params(lua_State *L, int request, const RouteMatch *match) {
  lua_createtable(L, 0, match->parameter_count);
  for (int i = 0; i < match->parameter_count; i++) {
    lua_rawgeti(L, -2, i + 2);
    push_decoded(L, match->parameters[i], false);
    lua_rawset(L, -3);
  }
  lua_setiuservalue(L, request, REQUEST_PARAMS);
}

void request_push(lua_State *L, Exchange *exchange) {
  const Head *head = &exchange->message.head;
  Request *request = lua_newuserdatauv(L, sizeof *request + head->length, REQUEST_VALUES);
  int at = lua_gettop(L);
  request->exchange = NULL;
  request->head = *head;
  request->peer = exchange->connection->peer;
  memcpy(request->text, buffer_front(&exchange->stream->input), head->length);
  lua_pushvalue(L, lua_upvalueindex(UP_REQUEST_METATABLE));
  lua_setmetatable(L, at);
  lua_pushvalue(L, at);
  lua_setiuservalue(L, 1, EXCHANGE_REQUEST);
  request->exchange = exchange;
  exchange->request = request;

  RouteMatch match;
  Span path = head_part(request->text, head->path);
  router_match(&exchange->site->router, head->method, path, &match);
  request->open_part = match.route ? (Span){0} : span_between(path.bytes + 1, span_end(path));
  if (match.parameter_count > 0) request->open_part = match.parameters[match.parameter_count - 1];
  request->allowed = match.allowed;
  lua_getiuservalue(L, 1, EXCHANGE_ROUTES);
  lua_rawgeti(L, -1, match.route);
  if (match.parameter_count > 0) keep_params(L, at, &match);
  lua_rawgeti(L, -1, 1);
  lua_pushvalue(L, at);
}

// Pops a name and a value into the table below them. A name that repeats gets a list.
static void add_pair(lua_State *L) {
  lua_pushvalue(L, -2);
  int type = lua_rawget(L, -4);
  if (type == LUA_TNIL) {
    lua_pop(L, 1);
  } else {
    if (type == LUA_TSTRING) {
      lua_createtable(L, 2, 0);
      lua_insert(L, -2);
      lua_rawseti(L, -2, 1);
    }
    lua_insert(L, -2);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  }
  lua_rawset(L, -3);
}

// False if there are over `most` pairs.
static bool push_pairs(lua_State *L, Span text, size_t most) {
  lua_createtable(L, 0, text.length > 0 ? 2 : 0);
  for (size_t count = 0; text.bytes;) {
    Span value = span_cut(&text, '&');
    if (value.length == 0) continue;
    if (++count > most) return false;
    push_decoded(L, span_cut(&value, '='), true);
    push_decoded(L, value.bytes ? value : SPAN(""), true);
    add_pair(L);
  }
  return true;
}

static void push_lower_case(lua_State *L, Span text) {
  luaL_Buffer buffer;
  char *into = luaL_buffinitsize(L, &buffer, text.length);
  for (size_t i = 0; i < text.length; i++)
    into[i] = ascii_lower(text.bytes[i]);
  luaL_pushresultsize(&buffer, text.length);
}

static int l_find_header(lua_State *L) {
  if (lua_type(L, 2) != LUA_TSTRING) return 0;
  push_lower_case(L, span_at(L, 2));
  lua_rawget(L, 1);
  return 1;
}

static void push_headers(lua_State *L, Span fields) {
  lua_createtable(L, 0, 8);
  for (Span name, value; head_next_field(&fields, &name, &value);) {
    push_lower_case(L, name);
    lua_pushvalue(L, -1);
    bool is_repeat = lua_rawget(L, -3) != LUA_TNIL;
    if (is_repeat)
      lua_pushstring(L, span_is(name, SPAN("cookie")) ? "; " : ", ");
    else
      lua_pop(L, 1);
    lua_pushlstring(L, value.bytes, value.length);
    if (is_repeat) lua_concat(L, 3);
    lua_rawset(L, -3);
  }
  if (luaL_newmetatable(L, "evhost.httpd.headers")) {
    lua_pushcfunction(L, l_find_header);
    lua_setfield(L, -2, "__index");
  }
  lua_setmetatable(L, -2);
}

static void push_peer(lua_State *L, const Peer *peer) {
  SocketAddress address = {.ip6 = peer->ip6, .size = sizeof peer->ip6};
  if (peer->any.sa_family == AF_UNIX)
    lua_pushliteral(L, "unix:");
  else
    api->socket_push_address(L, &address);
}

static void push_field(lua_State *L, const Request *request, Field field) {
  const Head *head = &request->head;
  Span target = head_part(request->text, head->target);
  switch (field) {
  case PARAMS:
    lua_newtable(L);
    break;
  case QUERY:
    push_pairs(L, head_part(request->text, head->query), SIZE_MAX);
    break;
  case HEADERS:
    push_headers(L, head_part(request->text, head->fields));
    break;
  case METHOD:
    lua_pushstring(L, llhttp_method_name(head->method));
    break;
  case PATH:
    push_decoded(L, head_part(request->text, head->path), false);
    break;
  case TARGET:
    lua_pushlstring(L, target.bytes, target.length);
    break;
  case PEER:
    push_peer(L, &request->peer);
  }
}

// The metatable is out of a script's reach, so the first argument is a request.
static int l_index(lua_State *L) {
  lua_pushvalue(L, 2);
  int type = lua_rawget(L, lua_upvalueindex(UP_REQUEST_INDEX));
  if (type == LUA_TFUNCTION) return 1;
  if (type == LUA_TNIL) {
    if (lua_getiuservalue(L, 1, REQUEST_FIELDS) == LUA_TNIL) return 1;
    lua_pushvalue(L, 2);
    lua_rawget(L, -2);
    return 1;
  }
  Field field = (Field)lua_tointeger(L, -1);
  if (field <= HEADERS && lua_getiuservalue(L, 1, (int)field) != LUA_TNIL) return 1;
  push_field(L, lua_touserdata(L, 1), field);
  if (field > HEADERS) return 1;
  lua_pushvalue(L, -1);
  lua_setiuservalue(L, 1, (int)field);
  return 1;
}

// A script can keep fields of its own on a request, such as who has logged in.
static int l_newindex(lua_State *L) {
  lua_pushvalue(L, 2);
  if (lua_rawget(L, lua_upvalueindex(UP_REQUEST_INDEX)) != LUA_TNIL)
    return luaL_error(L, "request.%s cannot be changed", lua_tostring(L, 2));
  if (lua_getiuservalue(L, 1, REQUEST_FIELDS) == LUA_TNIL) {
    lua_newtable(L);
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, 1, REQUEST_FIELDS);
  }
  lua_pushvalue(L, 2);
  lua_pushvalue(L, 3);
  lua_rawset(L, -3);
  return 0;
}

// decode_form(text, most) -> fields | nil, if it has more
static int l_decode_form(lua_State *L) {
  return push_pairs(L, span_at(L, 1), (size_t)lua_tointeger(L, 2));
}

// allowed_methods(request) -> the methods that its path has routes for
static int l_allowed_methods(lua_State *L) {
  uint64_t allowed = request_check(L, 1)->allowed;
  lua_newtable(L);
  for (int method = 0, count = 0; method < ANY_METHOD; method++) {
    if (!(allowed >> method & 1)) continue;
    lua_pushstring(L, llhttp_method_name(method));
    lua_rawseti(L, -2, ++count);
  }
  return 1;
}

// open_part(request) -> its route's last parameter, or with no routes all after the first '/'
static int l_open_part(lua_State *L) {
  Span part = request_check(L, 1)->open_part;
  if (part.bytes) push_decoded(L, part, false);
  return part.bytes != NULL;
}

const luaL_Reg REQUEST_METAMETHODS[] = {
    {"__index", l_index}, {"__newindex", l_newindex}, {NULL, NULL}};

const luaL_Reg REQUEST_FUNCTIONS[] = {{"decode_form", l_decode_form},
                                      {"open_part", l_open_part},
                                      {"allowed_methods", l_allowed_methods},
                                      {NULL, NULL}};
