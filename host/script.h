// Finds modules, and loads the script as `lua` would.
#pragma once

#include <lua.h>

// Pops a value into evhost.internal's `settings`.
void script_set_setting(lua_State *L, const char *name);

// Puts the modules that were installed with this executable first on Lua's paths.
void script_use_own_modules(lua_State *L);

// load_script(path, words, position) -> chunk | nil, message
// `words` is the command line from 0, with the script at `position`; they become `arg`. A nil path
// loads nothing, and "-" is standard input.
int script_load(lua_State *L);
