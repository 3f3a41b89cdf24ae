# The HTTP server. llhttp is a library where the system has one; Debian 12 has only its sources,
# which are lenient unless built strict.
MODULES += httpd
httpd_CORE = $(wildcard bindings/core/http/*.c)
httpd_CFLAGS := $(call package,--cflags libllhttp)
httpd_LIBS := $(call package,--libs libllhttp)
HTTPD = $(BUILD)/lib/lua/5.4/evhost/httpd.so

$(HTTPD): $(BUILD)/obj/bindings/core/io/buffer.c.o

ifndef httpd_LIBS
LLHTTP_SOURCES ?= /usr/share/llhttp
LLHTTP_FILES = $(wildcard $(addprefix $(LLHTTP_SOURCES)/,llhttp.c api.c http.c))
httpd_CFLAGS := -DLLHTTP_STRICT_MODE=1 -I$(LLHTTP_SOURCES)/../include -I$(LLHTTP_SOURCES)/../include/llhttp
ABSENT_MODULES += $(if $(LLHTTP_FILES),,httpd)

$(HTTPD): $(LLHTTP_FILES:$(LLHTTP_SOURCES)/%=$(BUILD)/obj/llhttp/%.o)

$(BUILD)/obj/llhttp/%.o: $(LLHTTP_SOURCES)/% $(BUILD)/flags
	$(call step,CC,$<) $(CC) $(COMMON) -w $(httpd_CFLAGS) $(TUNING) $(CFLAGS) -c $< -o $@
endif
