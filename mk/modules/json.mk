MODULES += json
json_LIBS = -ljansson
