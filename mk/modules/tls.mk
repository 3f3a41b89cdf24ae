MODULES += tls
tls_CFLAGS := $(call package,--cflags openssl)
tls_LIBS := $(call package,--libs openssl)
ABSENT_MODULES += $(if $(tls_LIBS),,tls)

$(BUILD)/lib/lua/5.4/evhost/tls.so: $(BUILD)/obj/bindings/core/io/buffer.c.o
