MODULES += disk
disk_CORE = bindings/core/io/new_file.c
disk_LIBS = $(UV_LIBS)
