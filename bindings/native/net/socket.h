// The steps of listening and connecting, none of which waits. evhost/net.lua puts them together.
#pragma once

#include "core/net/address.h"
#include "native/loop/state.h"

extern const luaL_Reg SOCKET_INTERNALS[];

void socket_push_address(lua_State *L, const SocketAddress *address);

// Methods of streams.
int stream_address(lua_State *L);
int stream_peer(lua_State *L);
int stream_starttls(lua_State *L);
int stream_certificate(lua_State *L);
