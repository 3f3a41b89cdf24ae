# spec/NAME.c is a test of the C core. It becomes $(BUILD)/spec/NAME, which a spec runs.
SPEC_PROGRAMS = $(patsubst %.c,$(BUILD)/%,$(wildcard spec/*.c))

$(SPEC_PROGRAMS): $(BUILD)/%: $(call objects,%.c $(filter bindings/core/%,$(LOOP)))
	$(LINK) $^ $(UV_LIBS) -lm

# Specs find this build's plain interpreter as lua5.4 on their PATH. A sanitized module needs the
# sanitizer's runtime loaded first; LD_PRELOAD would load it into every program that a spec starts.
LUA ?= $(shell command -v lua5.4)
$(BUILD)/spec/bin/lua5.4: $(BUILD)/flags
	@mkdir -p $(@D) && rm -f $@
ifdef SANITIZE
	@patchelf --add-needed "$$($(CC) -print-file-name=libasan.so)" --output $@ "$(LUA)"
	@chmod +x $@
else
	@ln -s "$(LUA)" $@
endif

testable: all $(SPEC_PROGRAMS) $(BUILD)/spec/bin/lua5.4

# Runs busted directly: `make spec SPEC=spec/loop/timer_spec.lua`. SPEC can hold busted's options too.
spec: testable
	@tools/with-build $(BUILD) lua5.4 "$$(command -v busted)" --ignore-lua $(SPEC)

# The whole suite, or the files in SPEC, JOBS files at a time, less those with the tag in LEAVE_OUT.
# It installs nothing.
check: testable
	@JOBS=$(JOBS) LEAVE_OUT='$(LEAVE_OUT)' tools/with-build $(BUILD) tools/run-specs $(SPEC)

# Installs what is missing, then runs the suite.
test:
	@tools/install-packages build test browser
	+@$(SUBMAKE) check

# The suite under ASan, UBSan and the leak checker. `make spec SANITIZE=1 BUILD=build-sanitize` is
# the same build for one spec.
sanitize:
	+@$(SUBMAKE) check SANITIZE=1 BUILD=build-sanitize CFLAGS='-O1 -g' LEAVE_OUT=browser

# The long forms of two specs: many more random programs, sanitized, and a soak.
RANDOM_PROGRAMS ?= 300
random:
	+@RANDOM_PROGRAMS=$(RANDOM_PROGRAMS) $(SUBMAKE) spec SPEC=spec/loop/random_spec.lua SANITIZE=1 \
	  BUILD=build-sanitize CFLAGS='-O1 -g'

SOAK_SECONDS ?= 600
soak:
	+@SOAK_SECONDS=$(SOAK_SECONDS) $(SUBMAKE) spec SPEC=spec/loop/soak_spec.lua

# The suite on the newest libuv and Lua 5.4 of conda-forge. busted still comes from the system.
test-current: VERSIONS = libuv 'lua=5.4'
# And on the oldest libraries and PostgreSQL server that docs/building.md names.
test-oldest: VERSIONS = 'libuv=1.41' 'lua=5.4.4' 'sqlite=3.35' 'libpq=14' 'libcurl=7.80'
test-oldest: export POSTGRES_BIN = $(TOOLS)/oldest-server/bin
test-oldest: oldest-server

oldest-server:
	micromamba create --quiet --yes --prefix "$(TOOLS)/$@" --channel conda-forge 'postgresql=12'

test-current test-oldest: test-%:
	micromamba create --quiet --yes --prefix "$(TOOLS)/$*" --channel conda-forge $(VERSIONS)
	+@PKG_CONFIG_PATH="$(TOOLS)/$*/lib/pkgconfig" \
	  LUA_PATH_5_4="$$(lua5.4 -e 'print(package.path)')" \
	  LUA_CPATH_5_4="$$(lua5.4 -e 'print(package.cpath)')" \
	  $(SUBMAKE) check BUILD=build-$* LUA_PACKAGE=lua LUA="$(TOOLS)/$*/bin/lua" LEAVE_OUT=browser \
	  LDFLAGS="-Wl,-rpath,$(TOOLS)/$*/lib"

# Makes docs/dashboard.png from real runs of the example jobs.
screenshot: testable
	@tools/with-build $(BUILD) lua5.4 tools/screenshot.lua docs/dashboard.png

.PHONY: screenshot testable spec check test sanitize random soak test-current test-oldest oldest-server
