MODULES += curl
curl_LIBS += $(UV_LIBS) -lm
