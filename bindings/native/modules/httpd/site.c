// A site: one server's routes and limits, and its end.
#include <math.h>

#include "native/modules/httpd/httpd.h"

void site_settle(Site *site) {
  if (!site->has_stopped) return;
  for (; site->spares; site->spares = site->spares->next_spare)
    api->anchor_drop(&site->loop->anchors, &site->spares->self);
  if (list_is_empty(&site->connections)) api->anchor_drop(&site->loop->anchors, &site->self);
}

static void stop(Loop *loop, Acceptor *acceptor) {
  (void)loop;
  Site *site = CONTAINER(acceptor, Site, acceptor);
  if (site->has_stopped) return;
  site->has_stopped = true;
  for (Link *at = site->connections.next; at != &site->connections; at = at->next)
    connection_retire(CONTAINER(at, Connection, sibling));
  site->owner = NULL;
  site_settle(site);
}

static double number_field(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  double number = lua_tonumber(L, -1);
  lua_pop(L, 1);
  return number;
}

// new_site(limits, serve, routes, tls) -> site
// A route is {handler, parameter names...}. routes[0] takes what no other does.
static int l_new_site(lua_State *L) {
  lua_settop(L, 1 + SITE_VALUES);
  Site *site = lua_newuserdatauv(L, sizeof *site, SITE_VALUES);
  *site = (Site){.acceptor = {.accept = connection_accept, .stop = stop},
                 .loop = loop_of(L),
                 .tls = lua_touserdata(L, 1 + SITE_TLS),
                 .max_head = (size_t)fmin(number_field(L, "max_head"), INT32_MAX),
                 .max_body = (size_t)fmin(number_field(L, "max_body"), (double)(SIZE_MAX / 4)),
                 .head_timeout = nanos_from_seconds(number_field(L, "head_timeout")),
                 .body_timeout = nanos_from_seconds(number_field(L, "body_timeout")),
                 .idle_timeout = nanos_from_seconds(number_field(L, "idle_timeout")),
                 .send_timeout = nanos_from_seconds(number_field(L, "send_timeout"))};
  list_init(&site->connections);
  luaL_setmetatable(L, SITE_TYPE);
  for (int value = 1; value <= SITE_VALUES; value++) {
    lua_pushvalue(L, 1 + value);
    lua_setiuservalue(L, -2, value);
  }
  return 1;
}

static int method_number(const char *name) {
#define MATCH(number, symbol, text)                                                                \
  if (strcmp(name, #text) == 0) return number;
  HTTP_METHOD_MAP(MATCH)
#undef MATCH
  return -1;
}

// add_route(site, method | nil, pattern, route) -> problem | nil
static int l_add_route(lua_State *L) {
  Site *site = luaL_checkudata(L, 1, SITE_TYPE);
  int method = lua_isnil(L, 2) ? ANY_METHOD : method_number(lua_tostring(L, 2));
  int route = (int)luaL_checkinteger(L, 4);
  lua_pushstring(L, method < 0 ? "its method is unknown"
                               : router_add(&site->router, method, span_at(L, 3), route));
  return 1;
}

// open_site(site) -> the Acceptor. The site then lives until that is stopped.
static int l_open_site(lua_State *L) {
  Site *site = luaL_checkudata(L, 1, SITE_TYPE);
  lua_settop(L, 1);
  site->self = api->anchor_add(&site->loop->anchors, L);
  lua_pushlightuserdata(L, &site->acceptor);
  return 1;
}

// attach_site(site, server): handlers end with the run or test that the server belongs to. With no
// active server, the site stops.
static int l_attach_site(lua_State *L) {
  Site *site = luaL_checkudata(L, 1, SITE_TYPE);
  const Handle *server = handle_test(L, site->loop, 2, KIND_SERVER);
  if (server && handle_is_active(server))
    site->owner = api->group_owner_of(site->loop, server);
  else
    stop(site->loop, &site->acceptor);
  return 0;
}

static int l_gc(lua_State *L) {
  router_free(&((Site *)lua_touserdata(L, 1))->router);
  return 0;
}

const luaL_Reg SITE_METAMETHODS[] = {{"__gc", l_gc}, {NULL, NULL}};

const luaL_Reg SITE_FUNCTIONS[] = {{"new_site", l_new_site},
                                   {"add_route", l_add_route},
                                   {"open_site", l_open_site},
                                   {"attach_site", l_attach_site},
                                   {NULL, NULL}};
