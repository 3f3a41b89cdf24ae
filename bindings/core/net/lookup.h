// Looks names up off the loop.
//
// libuv's own look-up cannot be cancelled once it runs, and its threads are joined at exit. Here a
// look-up shares only a socket with whoever asked, so to cancel it is to close that.
#pragma once

#include "core/net/address.h"

// Returns a non-blocking socket, or a negated errno. From it come the addresses, one a line, and
// then the end of input. A failure comes as "!CODE reason".
int lookup_start(const Address *address);
