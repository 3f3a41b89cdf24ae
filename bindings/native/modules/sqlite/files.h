// The files around a SQLite database.
#pragma once
#include <lua.h>

// create(path) makes the file and its folders, private to the user, unless it is there.
int files_create(lua_State *L);

// size(path) -> bytes | nil, message
int files_size(lua_State *L);

// locks(path, writable) -> a file of numbered locks, with :take(number), :held(number), :close().
// The kernel releases a lock when its process ends, and not while the process is merely stopped.
int files_open_locks(lua_State *L);
