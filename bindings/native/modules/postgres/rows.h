// Between Lua's rows, which are tables with named fields, and PostgreSQL's binary values.
#pragma once

#include <libpq-fe.h>
#include <lua.h>
#include <stdbool.h>

enum { MAX_PARAMETERS = 48 };

// One array parameter, as it is put together. All zeros is an empty one.
typedef struct {
  char *bytes;
  size_t size, capacity;
  bool has_values;
} Column;

// Makes an array of each field of the list at `rows`. The list at `fields` has the name and then
// the type of each: "bigint", "text" or "bytea". Returns how many there are.
int rows_encode(lua_State *L, int rows, int fields, Column *columns);

void rows_free(Column *columns);

// Adds the rows of a result to the list on top of the stack.
void rows_append(lua_State *L, const PGresult *result);
