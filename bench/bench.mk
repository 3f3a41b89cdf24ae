# `make bench` runs every row. ROWS is a Lua pattern for the names of some, WHO one for the
# contenders, and RUNS a fixed number of rounds. PUBLISH=1 rewrites docs/performance.md's results.
BENCH_PROGRAMS = $(patsubst bench/c/%.c,$(BUILD)/bench/%,$(wildcard bench/c/*.c))
NPM_PEERS = $(addprefix $(TOOLS)/bench/node_modules/,croner bun ws bufferutil)

$(BENCH_PROGRAMS): $(BUILD)/bench/%: $(call objects,bench/c/%.c)
	$(LINK) $^

$(BUILD)/bench/resume: $(call objects,bench/loop/resume.c)
	$(LINK) $^ $(LUA_LIBS) -lm -ldl

$(NPM_PEERS) &:
	npm install --silent --prefix "$(TOOLS)/bench" croner@11.2.1 bun@1.5.0 ws@8.23.4 bufferutil@4.3.0

bench: all $(BUILD)/bench/resume $(BENCH_PROGRAMS) $(NPM_PEERS)
	@tools/install-packages --list bench
	@ulimit -n 12000 && NODE_PATH="$(TOOLS)/bench/node_modules" no_proxy=127.0.0.1 \
	  PATH="$(TOOLS)/bench/node_modules/.bin:$$PATH:/usr/sbin" DO_NOT_TRACK=1 \
	  tools/with-build $(BUILD) lua5.4 bench/run.lua

include bench/queue.mk

.PHONY: bench
