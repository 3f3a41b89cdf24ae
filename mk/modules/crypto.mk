MODULES += crypto
crypto_CFLAGS := $(call package,--cflags libcrypto)
crypto_LIBS := $(call package,--libs libcrypto)
ABSENT_MODULES += $(if $(crypto_LIBS),,crypto)
