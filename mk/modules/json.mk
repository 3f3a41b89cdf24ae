MODULES += json
# It needs only <charconv>. Loading all of the shared C++ library would double a script's start.
json_LIBS := $(or $(call links,-l:libstdc++.a),-lstdc++) -Wl,--exclude-libs,ALL,--gc-sections,--as-needed -lm

fuzz_json_SOURCES = $(wildcard $(addprefix bindings/native/modules/json/,*.c *.cc))
fuzz_json_LIBS = $(call package,--libs $(LUA_PACKAGE)) -lstdc++
