// The system calls behind evhost.service and isolated runs. types/service.lua describes each.
#pragma once

#include <lauxlib.h>

extern const luaL_Reg SERVICE_INTERNALS[];
