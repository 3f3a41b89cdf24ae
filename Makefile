# Targets: all, install, uninstall, rock, demo, dashboard, screenshot, test, spec, sanitize, random,
# soak, test-current, test-oldest, test-install, musl, lint, format, fuzz, bench, clean.
# Each is described where it is defined.
BUILD ?= build

all:
include mk/config.mk

# Separately loaded modules: evhost.NAME is the sources in bindings/native/modules/NAME, with the NAME_CORE,
# NAME_CFLAGS and NAME_LIBS that a file in mk/modules gives it.
MODULES =
include $(sort $(wildcard mk/modules/*.mk))

objects = $(patsubst %,$(BUILD)/obj/%.o,$(1))
BUILT_MODULES = $(filter-out $(ABSENT_MODULES),$(MODULES))
MODULE_CORE = $(foreach name,$(MODULES),$($(name)_CORE))
LOOP = $(filter-out $(MODULE_CORE),$(wildcard bindings/core/*/*.c bindings/native/*/*.c))
HOST = $(wildcard host/*.c)
CDIR = $(BUILD)/lib/lua/5.4
LDIR = $(BUILD)/share/lua/5.4

all: $(LDIR)/evhost $(BUILT_MODULES:%=$(CDIR)/evhost/%.so) $(if $(HOST),$(BUILD)/evhost $(CDIR)/evhost.so)

# Rewritten only when the flags change, which rebuilds everything.
$(BUILD)/flags: export FLAGS = $(CC) $(CXX) $(COMMON) $(TUNING) $(CFLAGS) $(CXXFLAGS) $(LDFLAGS) $(HOST_LIBS)
$(BUILD)/flags: FORCE
	@mkdir -p $(@D)
	@[ "$$FLAGS" = "$$(cat $@ 2>/dev/null)" ] || \
	  { tools/check-libraries '$(CC)' '$(CXX)' $(COMMON) && printf '%s\n' "$$FLAGS" >$@; }

$(BUILD)/obj/%.c.o: %.c $(BUILD)/flags
	$(call step,CC,$<) $(CC) -std=c11 -MMD -MP $(COMMON) $(MODULE_CFLAGS) $(TUNING) $(CFLAGS) -c $< -o $@

$(BUILD)/obj/%.cc.o: %.cc $(BUILD)/flags
	$(call step,CXX,$<) $(CXX) -std=c++17 -MMD -MP $(COMMON) $(TUNING) $(CXXFLAGS) -c $< -o $@

# nodelete: lua_close must not unload code that another thread is still running.
LINK = $(call step,LINK,$@) $(CC) $(TUNING) $(CFLAGS) $(LDFLAGS) -pthread -o $@
LINK_MODULE = $(LINK) -shared -Wl,-z,nodelete

$(CDIR)/evhost.so: $(call objects,$(LOOP))
	$(LINK_MODULE) $^ $(UV_LIBS) -lm

# -E exports Lua's API, which every C module takes from the executable. musl gives each thread
# the stack size that is named here, and otherwise too little for Lua.
$(BUILD)/bin/evhost: $(call objects,$(HOST) $(LOOP))
	$(LINK) -Wl,-E -Wl,-z,stack-size=2097152 $^ $(HOST_LIBS)

$(BUILD)/evhost: $(BUILD)/bin/evhost
	@ln -sf bin/evhost $@

$(LDIR)/evhost:
	@mkdir -p $(@D)
	@ln -sfnr bindings/evhost $@

define module
$(CDIR)/evhost/$(1).so: MODULE_CFLAGS = $($(1)_CFLAGS)
$(CDIR)/evhost/$(1).so: $(call objects,$(wildcard $(addprefix bindings/native/modules/$(1)/,*.c *.cc)) $($(1)_CORE))
	$$(LINK_MODULE) $$^ $($(1)_LIBS)
endef
$(foreach name,$(BUILT_MODULES),$(eval $(call module,$(name))))

# Each installs what is missing, and builds. Then `demo` runs a short example that ends by itself,
# and `dashboard` opens the dashboard on example jobs.
demo: SCRIPT = scripts/demo.lua
dashboard: SCRIPT = scripts/demo-dashboard.lua
demo dashboard:
	@tools/install-packages build
	+@$(SUBMAKE) all
	$(BUILD)/evhost $(SCRIPT)

clean:
	rm -rf $(BUILD) $(wildcard build-*/)

include mk/install.mk mk/test.mk mk/lint.mk
-include fuzz/fuzz.mk bench/bench.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

FORCE:
.PHONY: all demo dashboard clean FORCE
.DELETE_ON_ERROR:
