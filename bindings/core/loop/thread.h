#pragma once

// Starts a thread that takes no signals, and that nothing waits for at exit. Returns 0 or an errno.
int thread_start(void *(*run)(void *), void *argument);
