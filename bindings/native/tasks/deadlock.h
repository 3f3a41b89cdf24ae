// Tasks that wait with nothing left to wake them.
#pragma once

#include "native/loop/state.h"

// For when nothing is ready to run. If nothing ever can be, fails the test or the script.
bool deadlock_report(Loop *loop);
