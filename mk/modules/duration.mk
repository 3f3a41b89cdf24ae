MODULES += duration
# The loop has this file too, so it cannot be the module's CORE.
$(BUILD)/lib/lua/5.4/evhost/duration.so: $(BUILD)/obj/bindings/core/loop/duration.c.o
