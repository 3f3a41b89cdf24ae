MODULES += curl
curl_LIBS += $(UV_LIBS) -lm
curl_CORE = bindings/core/io/new_file.c
