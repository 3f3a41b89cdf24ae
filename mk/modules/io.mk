MODULES += terminal tail
tail_LIBS = $(UV_LIBS)
