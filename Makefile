BUILD ?= build
CFLAGS ?= -O2 -g
CXXFLAGS ?= $(CFLAGS)
WARNINGS = -Wall -Wextra -Wshadow
LUA_CFLAGS := $(shell pkg-config --cflags lua5.4)
COMMON = $(WARNINGS) -D_GNU_SOURCE -fPIC -fvisibility=hidden -fno-plt -MMD -Ibindings $(LUA_CFLAGS)

# Separately loaded modules: evhost.NAME is bindings/lua/NAME/*.c, NAME_CORE and NAME_LIBS.
MODULES =

objects = $(patsubst %,$(BUILD)/obj/%.o,$(1))
MODULE_CORE = $(foreach name,$(MODULES),$($(name)_CORE))
LOOP = $(filter-out $(MODULE_CORE),$(wildcard bindings/core/*.c bindings/lua/*.c))
HOST = $(wildcard host/*.c)
CDIR = $(BUILD)/lib/lua/5.4
LDIR = $(BUILD)/share/lua/5.4

all: $(LDIR)/evhost $(MODULES:%=$(CDIR)/evhost/%.so) $(if $(HOST),$(BUILD)/evhost $(CDIR)/evhost.so)

$(BUILD)/obj/%.c.o: %.c
	@mkdir -p $(@D)
	$(CC) -std=c11 $(COMMON) $(MODULE_CFLAGS) $(CFLAGS) -c $< -o $@

$(BUILD)/obj/%.cc.o: %.cc
	@mkdir -p $(@D)
	$(CXX) -std=c++17 $(COMMON) $(CXXFLAGS) -c $< -o $@

$(CDIR)/evhost.so: $(call objects,$(LOOP))
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-z,nodelete $^ -luv -lm -o $@

$(BUILD)/bin/evhost: $(call objects,$(HOST) $(LOOP))
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -Wl,-E $^ -Wl,--whole-archive -l:liblua5.4.a -Wl,--no-whole-archive -luv -lm -o $@

$(BUILD)/evhost: $(BUILD)/bin/evhost
	ln -sf bin/evhost $@

$(LDIR)/evhost:
	@mkdir -p $(@D)
	ln -sfn $(CURDIR)/bindings/evhost $@

define module
$(CDIR)/evhost/$(1).so: MODULE_CFLAGS = $($(1)_CFLAGS)
$(CDIR)/evhost/$(1).so: $(call objects,$(wildcard bindings/lua/$(1)/*.c) $($(1)_CORE))
	@mkdir -p $$(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-z,nodelete $$^ $($(1)_LIBS) -o $$@
endef
$(foreach name,$(MODULES),$(eval $(call module,$(name))))

# SPEC=spec/timer_spec.lua runs one file.
spec: all
	EVHOST=$(abspath $(BUILD))/evhost LUA_PATH_5_4='$(abspath $(LDIR))/?.lua;;' \
	  LUA_CPATH_5_4='$(abspath $(CDIR))/?.so;;' lua5.4 /usr/bin/busted $(SPEC)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
.PHONY: all spec
