// Takes URLs apart with the parser that will send them, so that both agree on the host.
#include <string.h>

#include "native/modules/curl/transfer.h"

static const struct {
  const char *field;
  CURLUPart part;
  unsigned flags;
} PARTS[] = {{"scheme", CURLUPART_SCHEME, 0},
             {"host", CURLUPART_HOST, 0},
             {"port", CURLUPART_PORT, CURLU_DEFAULT_PORT},
             {"user", CURLUPART_USER, CURLU_URLDECODE},
             {"password", CURLUPART_PASSWORD, CURLU_URLDECODE},
             {"url", CURLUPART_URL, 0}};

enum { PART_COUNT = sizeof PARTS / sizeof *PARTS };

static int push_parts(lua_State *L) {
  char **texts = lua_touserdata(L, 1);
  lua_createtable(L, 0, PART_COUNT);
  for (int i = 0; i < PART_COUNT; i++) {
    lua_pushstring(L, texts[i]);
    lua_setfield(L, -2, PARTS[i].field);
  }
  return 1;
}

int url_parse(lua_State *L) {
  size_t length = 0;
  const char *text = luaL_checklstring(L, 1, &length);
  CURLU *url = curl_url();
  CURLUcode problem = !url                     ? CURLUE_OUT_OF_MEMORY
                      : strlen(text) != length ? CURLUE_MALFORMED_INPUT
                                               : curl_url_set(url, CURLUPART_URL, text, 0);
  char *texts[PART_COUNT] = {NULL};
  for (int i = 0; i < PART_COUNT && !problem; i++) {
    curl_url_get(url, PARTS[i].part, &texts[i], PARTS[i].flags);
    if (PARTS[i].flags == CURLU_URLDECODE) curl_url_set(url, PARTS[i].part, NULL, 0);
  }
  curl_url_cleanup(url);
  if (problem) {
    lua_pushnil(L);
    lua_pushstring(L, curl_url_strerror(problem));
    return 2;
  }
  lua_pushcfunction(L, push_parts);
  lua_pushlightuserdata(L, (void *)texts);
  int status = lua_pcall(L, 1, 1, 0);
  for (int i = 0; i < PART_COUNT; i++)
    curl_free(texts[i]);
  return status == LUA_OK ? 1 : lua_error(L);
}
