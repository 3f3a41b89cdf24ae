// evhost.schedule: zones, date-times and cron expressions.
#include "core/cron/calendar.h"
#include "core/cron/cron.h"
#include "core/cron/datetime.h"

#include <lauxlib.h>
#include <math.h>
#include <string.h>

#define ZONE_TYPE "evhost.zone"
#define CRON_TYPE "evhost.cron"

// Every function has these. Finding a metatable by its name would cost more than cron:next does.
#define ZONE_METATABLE lua_upvalueindex(1)
#define CRON_METATABLE lua_upvalueindex(2)
#define OPEN_ZONES lua_upvalueindex(3) // by name; the local zone is also under `true`
#define UPVALUES 3

static void *check_object(lua_State *L, int index, int metatable, const char *type) {
  void *object = lua_touserdata(L, index);
  if (object && lua_getmetatable(L, index) && lua_rawequal(L, -1, metatable)) {
    lua_pop(L, 1);
    return object;
  }
  luaL_typeerror(L, index, type);
  __builtin_unreachable();
}

static struct zone *check_zone(lua_State *L, int index) {
  return *(struct zone **)check_object(L, index, ZONE_METATABLE, ZONE_TYPE);
}

static const struct cron *check_cron(lua_State *L, int index) {
  return check_object(L, index, CRON_METATABLE, CRON_TYPE);
}

static struct scanner check_text(lua_State *L, int index) {
  luaL_checktype(L, index, LUA_TSTRING);
  size_t length;
  const char *text = lua_tolstring(L, index, &length);
  return (struct scanner){text, text + length};
}

// Rounds down to a whole second, which is at most one outside the calendar.
static int64_t check_time(lua_State *L, int index) {
  lua_Number time = luaL_checknumber(L, index);
  luaL_argcheck(L, !isnan(time), index, "time is NaN");
  if (time < CALENDAR_FIRST) return CALENDAR_FIRST - 1;
  if (time > CALENDAR_LAST + 1) return CALENDAR_LAST + 1;
  int64_t whole = (int64_t)time;
  return whole - ((lua_Number)whole > time);
}

static void check_no_more(lua_State *L, int most) {
  for (int index = lua_gettop(L); index > most; index--)
    luaL_argcheck(L, lua_isnil(L, index), index, "too many arguments");
}

static int push_problem(lua_State *L, const struct problem *problem) {
  luaL_pushfail(L);
  lua_pushstring(L, problem->message);
  return 2;
}

static void push_object(lua_State *L, const void *contents, size_t size, int metatable) {
  memcpy(lua_newuserdatauv(L, size, 0), contents, size);
  lua_pushvalue(L, metatable);
  lua_setmetatable(L, -2);
}

// Zones of one name are one object, so that they compare equal.
static void push_zone(lua_State *L, struct zone *zone) {
  if (lua_getfield(L, OPEN_ZONES, zone->name) != LUA_TNIL) return;
  push_object(L, &zone, sizeof(struct zone *), ZONE_METATABLE);
  lua_pushvalue(L, -1);
  lua_setfield(L, OPEN_ZONES, zone->name);
}

static int schedule_zone(lua_State *L) {
  check_no_more(L, 1);
  bool local = lua_isnoneornil(L, 1);
  struct scanner name = local ? (struct scanner){0} : check_text(L, 1);
  lua_settop(L, !local);
  if (local) lua_pushboolean(L, true);
  lua_pushvalue(L, 1);
  if (lua_rawget(L, OPEN_ZONES) != LUA_TNIL) return 1;

  struct problem problem;
  struct zone *zone = local ? zone_open_local(&problem)
                            : zone_open(name.at, (size_t)(name.end - name.at), &problem);
  if (!zone) return push_problem(L, &problem);
  push_zone(L, zone);
  lua_pushvalue(L, 1);
  lua_pushvalue(L, -2);
  lua_rawset(L, OPEN_ZONES);
  return 1;
}

static int zone_method_name(lua_State *L) {
  check_no_more(L, 1);
  lua_pushstring(L, check_zone(L, 1)->name);
  return 1;
}

static int zone_method_tostring(lua_State *L) {
  lua_pushfstring(L, ZONE_TYPE ": %s", check_zone(L, 1)->name);
  return 1;
}

static int zone_method_format(lua_State *L) {
  check_no_more(L, 3);
  struct zone *zone = check_zone(L, 1);
  int64_t time = check_time(L, 2);
  luaL_argcheck(L, time >= CALENDAR_FIRST && time <= CALENDAR_LAST, 2,
                "time lies outside the years 1 to 9999");
  size_t format_length;
  const char *format = luaL_optlstring(L, 3, NULL, &format_length);
  luaL_argcheck(L, !format || strlen(format) == format_length, 3, "format contains a zero byte");

  luaL_Buffer buffer;
  luaL_buffinit(L, &buffer);
  size_t room, length = 128;
  do {
    room = length + 1;
    length = zone_format(zone, time, format, luaL_prepbuffsize(&buffer, room), room);
  } while (length >= room);
  luaL_pushresultsize(&buffer, length);
  return 1;
}

static int zone_method_parse(lua_State *L) {
  check_no_more(L, 2);
  struct zone *zone = check_zone(L, 1);
  struct problem problem;
  int64_t time;
  if (!datetime_parse(check_text(L, 2), zone, &time, &problem)) return push_problem(L, &problem);
  lua_pushinteger(L, time);
  return 1;
}

static int schedule_cron(lua_State *L) {
  check_no_more(L, 1);
  struct problem problem;
  struct cron cron;
  enum cron_verdict verdict = cron_parse(&cron, check_text(L, 1), &problem);
  if (verdict == CRON_MALFORMED) return push_problem(L, &problem);
  if (verdict == CRON_NO_DATES) {
    push_problem(L, &problem);
    lua_pushliteral(L, "never");
    return 3;
  }
  push_object(L, &cron, sizeof cron, CRON_METATABLE);
  return 1;
}

static int cron_method_next(lua_State *L) {
  check_no_more(L, 3);
  const struct cron *cron = check_cron(L, 1);
  int64_t after = check_time(L, 2);
  int64_t next = cron_next(cron, check_zone(L, 3), after);
  if (next == CRON_NEVER)
    luaL_pushfail(L);
  else
    lua_pushinteger(L, next);
  return 1;
}

static int cron_method_count(lua_State *L) {
  check_no_more(L, 4);
  const struct cron *cron = check_cron(L, 1);
  int64_t after = check_time(L, 2), upto = check_time(L, 3);
  struct zone *zone = check_zone(L, 4);
  if (upto > CALENDAR_LAST) upto = CALENDAR_LAST;
  int64_t count = cron_count(cron, zone, after, upto);
  lua_pushinteger(L, count);
  if (count == 0)
    luaL_pushfail(L);
  else
    lua_pushinteger(L, cron_last(cron, zone, after, upto));
  return 2;
}

static const luaL_Reg zone_methods[] = {{"name", zone_method_name},
                                        {"format", zone_method_format},
                                        {"parse", zone_method_parse},
                                        {NULL, NULL}};
static const luaL_Reg zone_metamethods[] = {{"__tostring", zone_method_tostring}, {NULL, NULL}};
static const luaL_Reg cron_methods[] = {
    {"next", cron_method_next}, {"count", cron_method_count}, {NULL, NULL}};
static const luaL_Reg functions[] = {
    {"zone", schedule_zone}, {"cron", schedule_cron}, {NULL, NULL}};

// Fills the table on top. The upvalues are at the bottom of the stack.
static void add_functions(lua_State *L, const luaL_Reg *list) {
  for (int i = 1; i <= UPVALUES; i++)
    lua_pushvalue(L, i);
  luaL_setfuncs(L, list, UPVALUES);
}

__attribute__((visibility("default"))) int luaopen_evhost_schedule(lua_State *L) {
  lua_settop(L, 0);
  luaL_newmetatable(L, ZONE_TYPE);
  luaL_newmetatable(L, CRON_TYPE);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, "evhost.zones");
  lua_pushvalue(L, 1);
  add_functions(L, zone_metamethods);
  luaL_getsubtable(L, 1, "__index");
  add_functions(L, zone_methods);
  luaL_getsubtable(L, 2, "__index");
  add_functions(L, cron_methods);
  lua_newtable(L);
  add_functions(L, functions);
  return 1;
}
