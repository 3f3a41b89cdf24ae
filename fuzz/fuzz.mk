# `make fuzz` runs each fuzz/NAME.c under libFuzzer, ASan and UBSan for FUZZ_SECONDS, starting from
# fuzz/seeds/NAME/. `make fuzz/NAME` runs one. A failing input is left in $(FUZZ_BUILD)/NAME-*.
# A target links the core; fuzz_NAME_SOURCES and fuzz_NAME_LIBS add to that.
FUZZ_SECONDS ?= 10
FUZZ_BUILD = $(BUILD)/fuzz
FUZZ_TARGETS = $(basename $(wildcard fuzz/*.c))
FUZZ_FLAGS = -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all

fuzz_crontab_SOURCES = $(wildcard bindings/native/modules/schedule/*.c)
fuzz_crontab_LIBS = $(call package,--libs $(LUA_PACKAGE))
fuzz_http_request_SOURCES = $(httpd_CORE) $(LLHTTP_FILES)
fuzz_http_request_LIBS = $(httpd_LIBS)
fuzz_multipart_LIBS = $(fuzz_crontab_LIBS)
fuzz_websocket_SOURCES = bindings/native/modules/websocket/frames.c bindings/native/modules/json/text.c

fuzz_objects = $(patsubst %,$(FUZZ_BUILD)/obj/%.o,$(1))

$(FUZZ_BUILD)/obj/%.o: %
	$(call step,CC,$<) clang -std=$(if $(filter %.cc,$<),c++17,c11) -MMD -MP $(COMMON) $(httpd_CFLAGS) \
	  $(if $(filter $<,$(LLHTTP_FILES)),-w) $(FUZZ_FLAGS) -c $< -o $@

# An archive, so that a target takes only what it calls.
$(FUZZ_BUILD)/core.a: $(call fuzz_objects,$(filter bindings/core/%,$(LOOP)) $(schedule_CORE))
	$(call step,AR,$@) rm -f $@ && $(AR) rcs $@ $^

define fuzz_target
$(FUZZ_BUILD)/$(1): $(call fuzz_objects,fuzz/$(1).c $(fuzz_$(1)_SOURCES)) $(FUZZ_BUILD)/core.a
	$$(call step,LINK,$$@) clang $(FUZZ_FLAGS) $$^ $$(fuzz_$(1)_LIBS) $(schedule_LIBS) $(UV_LIBS) -o $$@
endef
$(foreach target,$(FUZZ_TARGETS),$(eval $(call fuzz_target,$(notdir $(target)))))

# Leaks are looked for once, at exit: looking after each input slows a Lua target badly.
$(FUZZ_TARGETS): fuzz/%: $(FUZZ_BUILD)/%
	$(call step,FUZZ,$*) mkdir -p $<.corpus && $< -max_total_time=$(FUZZ_SECONDS) -timeout=20 -detect_leaks=0 \
	  -artifact_prefix=$<- $<.corpus $(wildcard fuzz/seeds/$*) 2>$<.log || { tail -n 80 $<.log; exit 1; }

fuzz: $(FUZZ_TARGETS)

-include $(shell find $(FUZZ_BUILD)/obj -name '*.d' 2>/dev/null)
.PHONY: fuzz $(FUZZ_TARGETS)
