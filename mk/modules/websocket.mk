MODULES += websocket

$(BUILD)/lib/lua/5.4/evhost/websocket.so: \
  $(patsubst %,$(BUILD)/obj/bindings/%.c.o,core/io/buffer native/modules/json/text)
