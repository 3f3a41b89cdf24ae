// Finds sockets whose other end is in another process. The virtual clock cannot know when such a
// peer will answer, while whatever this process does to itself is ready at the next poll.
#pragma once

#include "core/io/fd_table.h"

// True if something waits on such a socket. With `only_stirred`, only one counts that was written
// to or waited on since the last such call.
bool outside_peer_is_awaited(FdTable *table, bool only_stirred);
