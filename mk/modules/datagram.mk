MODULES += datagram
datagram_LIBS = $(UV_LIBS)

$(BUILD)/lib/lua/5.4/evhost/datagram.so: $(BUILD)/obj/bindings/core/net/address.c.o
