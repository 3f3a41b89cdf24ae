// One exchange with one server. Redirects, and all other policy, are evhost/http.lua's.
#pragma once

#include "core/io/new_file.h"
#include "core/loop/error_text.h"
#include "native/loop/extension.h"
#include "native/modules/curl/client.h"

typedef struct {
  Client *client;
  Fiber *fiber;         // while the client has it
  uv_timer_t *deadline; // for as long as `fiber`
  double timeout;
  CURL *easy;
  bool is_looking_up;
  struct curl_slist *request_headers;
  int upload_fd;
  size_t upload_size, unsent;
  const char *output_path;
  NewFile download;

  Buffer head, body;
  size_t head_size, received, memory_limit, file_limit;
  int header_count;
  CURLcode result;
  int own_error; // an errno, if it was we who stopped it
  char own_reason[CURL_ERROR_SIZE], reason[CURL_ERROR_SIZE];
} Transfer;

// request.c

// Sets up a transfer as the table at `index` says. That table must outlast it. False, with
// `own_error` set, if a file cannot be used.
bool transfer_prepare(lua_State *L, Transfer *transfer, int index);

// Harmless twice.
void transfer_free(Transfer *transfer);

// response.c

// Notes why it must stop, in words as for printf. Returns false.
__attribute__((format(printf, 3, 4))) bool transfer_fail(Transfer *transfer, int error,
                                                         const char *format, ...);

bool transfer_fail_output(Transfer *transfer, int error);

// libcurl's callbacks.
size_t transfer_take_header(char *line, size_t unit, size_t count, void *data);
size_t transfer_take_body(char *bytes, size_t unit, size_t count, void *data);

// Of a transfer that has ended: the response, its status line and where it redirects to,
// or nil, reason and code.
int transfer_push_outcome(lua_State *L, Transfer *transfer);

// url.c

// parse(url) -> {url, scheme, host, port, user, password} | nil, reason. The new url has no user
// or password.
int url_parse(lua_State *L);
