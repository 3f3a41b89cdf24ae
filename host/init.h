// Process 1 inherits every orphan, and a host that waited for any child would take the statuses
// that os.execute and ev.exec are waiting for. So there the host runs as a child.
#pragma once

// Returns in the process that is to be the host. Process 1 stays inside: it passes signals on,
// reaps, and exits as the host does.
void init_stay_behind(void);
