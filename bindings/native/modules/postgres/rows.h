// Between Lua's rows, which are tables with named fields, and PostgreSQL's binary values.
#pragma once

#include <libpq-fe.h>
#include <lua.h>

// Pushes, as one array parameter, the field named at `name` of each row of the list at `rows`.
void rows_push_column(lua_State *L, int rows, int name, Oid type);

// Adds the rows of a result to the list on top of the stack.
void rows_append(lua_State *L, const PGresult *result);

// The type whose name is at `index`: "bigint", "text" or "bytea".
Oid rows_check_type(lua_State *L, int index);
