// Tells libcurl what to send.
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "native/modules/curl/transfer.h"

enum { BUFFER_SIZE = 100 << 10 };

// The table keeps the string alive.
static const char *text_field(lua_State *L, int index, const char *name, size_t *length) {
  const char *text =
      lua_getfield(L, index, name) == LUA_TSTRING ? lua_tolstring(L, -1, length) : NULL;
  lua_pop(L, 1);
  return text;
}

static double number_field(lua_State *L, int index, const char *name) {
  lua_getfield(L, index, name);
  double number = lua_tonumber(L, -1);
  lua_pop(L, 1);
  return number;
}

#if !CLIENT_CAN_LEAVE_LOOKUP
static int note_lookup(void *resolver, void *reserved, void *transfer) {
  (void)resolver, (void)reserved;
  ((Transfer *)transfer)->is_looking_up = true;
  return 0;
}
#endif

static curl_socket_t open_socket(void *data, curlsocktype purpose, struct curl_sockaddr *address) {
  (void)purpose;
  ((Transfer *)data)->is_looking_up = false;
  int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
  if (fd < 0 && (errno == EMFILE || errno == ENFILE))
    transfer_fail(data, errno, "%s", error_text(errno).reason);
  return fd;
}

static void set_constants(Transfer *transfer) {
  CURL *easy = transfer->easy;
  curl_easy_setopt(easy, CURLOPT_PRIVATE, transfer);
  curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->reason);
  curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, transfer_take_header);
  curl_easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, transfer_take_body);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
  curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
  curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, transfer);
  curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "");
  curl_easy_setopt(easy, CURLOPT_USERAGENT, "evhost/" EVHOST_VERSION);
  curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)BUFFER_SIZE);
  curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
#if CLIENT_CAN_LEAVE_LOOKUP
  // Leaves a slow look-up's thread to end by itself, where libcurl would join it.
  curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#else
  curl_easy_setopt(easy, CURLOPT_RESOLVER_START_FUNCTION, note_lookup);
  curl_easy_setopt(easy, CURLOPT_RESOLVER_START_DATA, transfer);
#endif
}

static void set_peer(lua_State *L, CURL *easy, int index) {
  static const struct {
    const char *field;
    CURLoption option;
  } TEXTS[] = {{"url", CURLOPT_URL},           {"user", CURLOPT_USERNAME},
               {"password", CURLOPT_PASSWORD}, {"proxy", CURLOPT_PROXY},
               {"ca_file", CURLOPT_CAINFO},    {"unix_socket", CURLOPT_UNIX_SOCKET_PATH}};
  for (size_t i = 0; i < sizeof TEXTS / sizeof *TEXTS; i++) {
    const char *text = text_field(L, index, TEXTS[i].field, NULL);
    if (text) curl_easy_setopt(easy, TEXTS[i].option, text);
  }
  // With a folder of authorities beside the file, libcurl parses the file for each connection.
  if (text_field(L, index, "ca_file", NULL) || curl_version_info(CURLVERSION_NOW)->cainfo)
    curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
}

static void set_timeouts(lua_State *L, Transfer *transfer, int index) {
  CURL *easy = transfer->easy;
  transfer->timeout = number_field(L, index, "timeout");
  double silence = number_field(L, index, "silence");
  if (silence == 0) return;
  curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, (long)silence);
  curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, (long)silence);
  curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
}

static bool set_headers(lua_State *L, Transfer *transfer, int index) {
  lua_getfield(L, index, "headers");
  for (int i = 1; lua_rawgeti(L, -1, i) == LUA_TSTRING; i++, lua_pop(L, 1)) {
    struct curl_slist *list = curl_slist_append(transfer->request_headers, lua_tostring(L, -1));
    if (!list) return transfer_fail(transfer, ENOMEM, "not enough memory");
    transfer->request_headers = list;
  }
  lua_pop(L, 2);
  curl_easy_setopt(transfer->easy, CURLOPT_HTTPHEADER, transfer->request_headers);
  return true;
}

static size_t read_upload(char *into, size_t unit, size_t count, void *data) {
  Transfer *transfer = data;
  size_t wanted = unit * count < transfer->unsent ? unit * count : transfer->unsent;
  off_t offset = (off_t)(transfer->upload_size - transfer->unsent);
  ssize_t got = pread(transfer->upload_fd, into, wanted, offset);
  if (got > 0 || wanted == 0) {
    transfer->unsent -= (size_t)got;
    return (size_t)got;
  }
  transfer_fail(transfer, got ? errno : EIO, "cannot read the body's file: %s",
                got ? error_text(errno).reason : "it has shrunk");
  return CURL_READFUNC_ABORT;
}

// For a second try, when a reused connection turns out to be dead.
static int seek_upload(void *data, curl_off_t offset, int whence) {
  (void)whence;
  Transfer *transfer = data;
  transfer->unsent = transfer->upload_size - (size_t)offset;
  return CURL_SEEKFUNC_OK;
}

static bool set_upload(Transfer *transfer, const char *path) {
  struct stat file;
  transfer->upload_fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (transfer->upload_fd < 0 || fstat(transfer->upload_fd, &file) < 0)
    return transfer_fail(transfer, errno, "cannot read %s: %s", path, error_text(errno).reason);
  if (!S_ISREG(file.st_mode))
    return transfer_fail(transfer, EINVAL, "cannot read %s: not a regular file", path);
  transfer->unsent = transfer->upload_size = (size_t)file.st_size;
  CURL *easy = transfer->easy;
  curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
  curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)file.st_size);
  curl_easy_setopt(easy, CURLOPT_READFUNCTION, read_upload);
  curl_easy_setopt(easy, CURLOPT_READDATA, transfer);
  curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, seek_upload);
  curl_easy_setopt(easy, CURLOPT_SEEKDATA, transfer);
  return true;
}

static bool set_method_and_body(lua_State *L, Transfer *transfer, int index) {
  const char *method = text_field(L, index, "method", NULL);
  curl_easy_setopt(transfer->easy, CURLOPT_CUSTOMREQUEST, method);
  if (strcmp(method, "HEAD") == 0) curl_easy_setopt(transfer->easy, CURLOPT_NOBODY, 1L);
  size_t length = 0;
  const char *body = text_field(L, index, "body", &length);
  if (body) {
    curl_easy_setopt(transfer->easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)length);
    curl_easy_setopt(transfer->easy, CURLOPT_POSTFIELDS, body);
  }
  const char *path = text_field(L, index, "body_file", NULL);
  return !path || set_upload(transfer, path);
}

static bool set_output(lua_State *L, Transfer *transfer, int index) {
  transfer->memory_limit = (size_t)fmin(number_field(L, index, "memory_limit"), 0x1p62);
  transfer->file_limit = (size_t)fmin(number_field(L, index, "file_limit"), 0x1p62);
  const char *path = transfer->output_path = text_field(L, index, "output_file", NULL);
  int error = path ? new_file_open(&transfer->download, path, NEW_FILE_USUAL_MODE) : 0;
  return !error || transfer_fail_output(transfer, error);
}

bool transfer_prepare(lua_State *L, Transfer *transfer, int index) {
  transfer->easy = curl_easy_init();
  if (!transfer->easy) return transfer_fail(transfer, ENOMEM, "not enough memory");
  set_constants(transfer);
  set_peer(L, transfer->easy, index);
  set_timeouts(L, transfer, index);
  return set_headers(L, transfer, index) && set_method_and_body(L, transfer, index) &&
         set_output(L, transfer, index);
}

void transfer_free(Transfer *transfer) {
  curl_easy_cleanup(transfer->easy);
  curl_slist_free_all(transfer->request_headers);
  if (transfer->upload_fd >= 0) close(transfer->upload_fd);
  new_file_close(&transfer->download);
  api->buffer_free(&transfer->head);
  api->buffer_free(&transfer->body);
  transfer->easy = NULL;
  transfer->request_headers = NULL;
  transfer->upload_fd = -1;
}
