// Starts TLS on a stream.
#include <errno.h>
#include <openssl/x509v3.h>

#include "native/modules/tls/tls.h"

enum { AT_STREAM = 1, AT_CONTEXT, AT_HOST };

static int fail(lua_State *L, const char *what, const char *reason, const char *code) {
  lua_pushnil(L);
  lua_pushfstring(L, "%s: %s", what, reason);
  lua_pushstring(L, code);
  return 3;
}

static int push_handshake_failure(lua_State *L, const Tls *tls, int error) {
  static const char WHAT[] = "the TLS handshake failed";
  long verdict = SSL_get_verify_result(tls->ssl);
  const char *reason = tls_take_reason();
  if (verdict != X509_V_OK)
    return fail(L, "the certificate is not trusted", X509_verify_cert_error_string(verdict),
                "ECERT");
  return error == EPROTO && reason ? fail(L, WHAT, reason, "EPROTO")
                                   : api->push_failure(L, WHAT, error);
}

static int shake_hands(lua_State *L, Loop *loop, Fiber *fiber) {
  Stream *stream = stream_at(L, AT_STREAM);
  if (stream->is_closed) return api->stream_push_closed(L);
  Poller *poller = stream->endpoint.poller;
  Tls *tls = (Tls *)poller->layer;
  int result = tls_shake_hands(tls);
  api->stream_flush(loop, stream);
  if (result == -EAGAIN) return api->stream_await_input(L, fiber, stream, shake_hands);
  if (result) return push_handshake_failure(L, tls, -result);
  poller->drained = false;
  lua_settop(L, AT_STREAM);
  return 1;
}

// An address is checked as one, and is not sent as the server's name.
static bool expect_host(SSL *ssl, const char *host) {
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host)) return true;
  SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  return SSL_set_tlsext_host_name(ssl, host) && SSL_set1_host(ssl, host);
}

// What was written before goes out as it is. What has been read ahead came in the clear, and anyone
// on the way could have added it.
static int add_layer(lua_State *L, Loop *loop, Fiber *fiber) {
  Stream *stream = stream_at(L, AT_STREAM);
  if (stream->is_closed) return api->stream_push_closed(L);
  api->stream_flush(loop, stream);
  if (stream->is_flushing) return api->stream_await_room(L, fiber, stream, add_layer);
  Poller *poller = stream->endpoint.poller;
  if (poller->layer || !list_is_empty(&stream->readers) || !list_is_empty(&stream->writers))
    return fail(L, "cannot start TLS", "another task is using the stream", "EBUSY");
  if (buffer_length(&stream->input) > 0)
    return fail(L, "cannot start TLS", "the peer has sent plain text that was not read", "EPROTO");
  Context *context = lua_touserdata(L, AT_CONTEXT);
  poller->layer = tls_make(&context->maker, poller->fd);
  if (!poller->layer) return api->push_failure(L, "cannot start TLS", ENOMEM);
  if (!context->is_server && !expect_host(((Tls *)poller->layer)->ssl, lua_tostring(L, AT_HOST)))
    return fail(L, "cannot start TLS", "the host's name is not valid", "EINVAL");
  return shake_hands(L, loop, fiber);
}

// start(stream, context, host | nil) -> stream | nil, message, code
// If it fails or is cancelled, the stream must be closed.
static int l_start(lua_State *L) {
  Loop *loop = loop_of(L);
  api->stream_check(L, loop);
  const Context *context = luaL_checkudata(L, AT_CONTEXT, CONTEXT_TYPE);
  if (!context->is_server) luaL_checkstring(L, AT_HOST);
  return api->wait_perform(L, loop, add_layer);
}

// certificate(stream) -> the peer's | nil
static int l_certificate(lua_State *L) {
  const Tls *tls = (Tls *)api->stream_check(L, loop_of(L))->endpoint.poller->layer;
  bool is_verified = tls && SSL_is_init_finished(tls->ssl);
  X509 *certificate = is_verified ? SSL_get0_peer_certificate(tls->ssl) : NULL;
  if (certificate)
    tls_push_certificate(L, certificate);
  else
    lua_pushnil(L);
  return 1;
}

// failure(what, errno) -> nil, message, code
static int l_failure(lua_State *L) {
  return api->push_failure(L, luaL_checkstring(L, 1), (int)luaL_checkinteger(L, 2));
}

static const luaL_Reg FUNCTIONS[] = {{"failure", l_failure},
                                     {"new_context", tls_new_context},
                                     {"start", l_start},
                                     {"certificate", l_certificate},
                                     {NULL, NULL}};

__attribute__((visibility("default"))) int luaopen_evhost_tls(lua_State *L) {
  Loop *loop = extension_open(L);
  luaL_newmetatable(L, CONTEXT_TYPE);
  lua_pushcfunction(L, tls_free_context);
  lua_setfield(L, -2, "__gc");
  lua_newtable(L);
  api->loop_set_functions(L, loop, FUNCTIONS);
  return 1;
}
