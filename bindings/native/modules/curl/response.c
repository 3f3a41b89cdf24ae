// Takes in what libcurl receives, within limits, and shows it to Lua.
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "native/modules/curl/transfer.h"

enum { HEAD_LIMIT = 256 << 10, MOST_HEADERS = 1000 };

bool transfer_fail(Transfer *transfer, int error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(transfer->own_reason, sizeof transfer->own_reason, format, arguments);
  va_end(arguments);
  transfer->own_error = error;
  return false;
}

bool transfer_fail_output(Transfer *transfer, int error) {
  return transfer_fail(transfer, error, "cannot write %s: %s", transfer->output_path,
                       error == ESPIPE ? "not a regular file" : error_text(error).reason);
}

static bool keep(Transfer *transfer, Buffer *buffer, const char *bytes, size_t count) {
  return api->buffer_append(buffer, bytes, count) ||
         transfer_fail(transfer, ENOMEM, "not enough memory");
}

size_t transfer_take_header(char *line, size_t unit, size_t count, void *data) {
  Transfer *transfer = data;
  count *= unit;
  transfer->head_size += count;
  if (transfer->head_size > HEAD_LIMIT || ++transfer->header_count > MOST_HEADERS)
    return transfer_fail(transfer, EMSGSIZE,
                         "the headers are over the limit of %d bytes or %d lines", HEAD_LIMIT,
                         MOST_HEADERS);
  // What came before was an interim response, such as 100 Continue.
  if (count > 5 && memcmp(line, "HTTP/", 5) == 0) transfer->head.end = 0;
  return keep(transfer, &transfer->head, line, count) ? count : 0;
}

static long long_info(const Transfer *transfer, CURLINFO info) {
  long value = 0;
  curl_easy_getinfo(transfer->easy, info, &value);
  return value;
}

// An error page, or a 304's empty body, is not the file that was asked for.
static bool goes_to_file(const Transfer *transfer) {
  return transfer->output_path && long_info(transfer, CURLINFO_RESPONSE_CODE) / 100 == 2;
}

size_t transfer_take_body(char *bytes, size_t unit, size_t count, void *data) {
  Transfer *transfer = data;
  count *= unit;
  bool is_file = goes_to_file(transfer);
  size_t limit = is_file ? transfer->file_limit : transfer->memory_limit;
  transfer->received += count;
  if (transfer->received > limit)
    return transfer_fail(transfer, EMSGSIZE,
                         "the body is over the limit of %zu bytes (see option 'limit')", limit);
  if (!is_file) return keep(transfer, &transfer->body, bytes, count) ? count : 0;
  int error = new_file_write(&transfer->download, bytes, count);
  return error ? transfer_fail_output(transfer, error) : count;
}

static void push_trimmed(lua_State *L, const char *start, const char *end) {
  while (start < end && (unsigned char)*start <= ' ')
    start++;
  while (start < end && (unsigned char)end[-1] <= ' ')
    end--;
  lua_pushlstring(L, start, (size_t)(end - start));
}

// The stack has the table and the name, which stays.
static void add_value(lua_State *L, const char *separator, const char *start, const char *end) {
  int table = lua_gettop(L) - 1;
  lua_pushvalue(L, -1);
  lua_pushvalue(L, -1);
  if (lua_rawget(L, table) == LUA_TNIL)
    lua_pop(L, 1);
  else
    lua_pushstring(L, separator);
  push_trimmed(L, start, end);
  lua_concat(L, lua_gettop(L) - table - 2);
  lua_rawset(L, table);
}

static void add_header(lua_State *L, char *line, const char *end) {
  if (*line == ' ' || *line == '\t') { // folded from the line before
    if (!lua_isnil(L, -1)) add_value(L, " ", line, end);
    return;
  }
  char *colon = memchr(line, ':', (size_t)(end - line));
  if (!colon) return;
  for (char *at = line; at < colon; at++)
    if (*at >= 'A' && *at <= 'Z') *at += 'a' - 'A';
  lua_pop(L, 1);
  push_trimmed(L, line, colon);
  // A cookie can hold a comma.
  add_value(L, strcmp(lua_tostring(L, -1), "set-cookie") == 0 ? "\n" : ", ", colon + 1, end);
}

// Pushes the status line, and then a table of the headers.
static void push_head(lua_State *L, const Transfer *transfer) {
  char *line = buffer_front(&transfer->head);
  char *end = line + buffer_length(&transfer->head);
  char *line_end = memchr(line, '\n', (size_t)(end - line));
  push_trimmed(L, line, line_end ? line_end : end);
  lua_createtable(L, 0, transfer->header_count);
  lua_pushnil(L);
  while (line_end) {
    line = line_end + 1;
    line_end = memchr(line, '\n', (size_t)(end - line));
    if (line_end) add_header(L, line, line_end);
  }
  lua_pop(L, 1);
}

static const char *failure_code(CURLcode result) {
  switch (result) {
  case CURLE_COULDNT_RESOLVE_HOST:
  case CURLE_COULDNT_RESOLVE_PROXY:
    return "ENOTFOUND";
  case CURLE_OPERATION_TIMEDOUT:
    return "ETIMEDOUT";
  case CURLE_PEER_FAILED_VERIFICATION:
  case CURLE_SSL_CACERT_BADFILE:
    return "ECERT";
  case CURLE_OUT_OF_MEMORY:
    return "ENOMEM";
  case CURLE_COULDNT_CONNECT:
    return "ECONNREFUSED";
  case CURLE_GOT_NOTHING:
  case CURLE_PARTIAL_FILE:
  case CURLE_SEND_ERROR:
  case CURLE_RECV_ERROR:
    return "ECONNRESET";
  default:
    return "EPROTO";
  }
}

static int push_reason(lua_State *L, const char *reason, const char *code) {
  lua_pushnil(L);
  lua_pushstring(L, reason);
  lua_pushstring(L, code);
  return 3;
}

static int push_failed_transfer(lua_State *L, const Transfer *transfer) {
  if (transfer->own_error)
    return push_reason(L, transfer->own_reason, error_text(transfer->own_error).code);
  // libcurl says only that it could not connect.
  int cause = (int)long_info(transfer, CURLINFO_OS_ERRNO);
  if (transfer->result == CURLE_COULDNT_CONNECT && cause)
    return push_reason(L, error_text(cause).reason, error_text(cause).code);
  const char *reason = *transfer->reason ? transfer->reason : curl_easy_strerror(transfer->result);
  return push_reason(L, reason, failure_code(transfer->result));
}

int transfer_push_outcome(lua_State *L, Transfer *transfer) {
  if (transfer->result != CURLE_OK) return push_failed_transfer(L, transfer);
  bool is_file = goes_to_file(transfer);
  int error = is_file ? new_file_commit(&transfer->download) : 0;
  if (error) {
    transfer_fail_output(transfer, error);
    return push_failed_transfer(L, transfer);
  }
  lua_createtable(L, 0, 5);
  push_head(L, transfer);
  lua_setfield(L, -3, "headers");
  lua_pushinteger(L, long_info(transfer, CURLINFO_RESPONSE_CODE));
  lua_setfield(L, -3, "status");
  if (!is_file) {
    lua_pushlstring(L, buffer_front(&transfer->body), buffer_length(&transfer->body));
    lua_setfield(L, -3, "body");
  }
  curl_off_t microseconds = 0;
  curl_easy_getinfo(transfer->easy, CURLINFO_TOTAL_TIME_T, &microseconds);
  lua_pushnumber(L, (double)microseconds / 1e6);
  lua_setfield(L, -3, "elapsed");
  char *location = NULL;
  curl_easy_getinfo(transfer->easy, CURLINFO_REDIRECT_URL, &location);
  lua_pushstring(L, location);
  return 3;
}
