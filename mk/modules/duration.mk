MODULES += duration
duration_CORE = bindings/core/loop/duration.c
