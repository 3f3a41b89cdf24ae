// evhost.tls: OpenSSL as a stream's layer. evhost/net/tls.lua reads the options.
#pragma once

#include <openssl/ssl.h>

#include "native/loop/extension.h"

#define CONTEXT_TYPE "evhost.tls.context"

// A side's certificate, and whom it trusts.
typedef struct {
  LayerMaker maker; // first, for the HTTP server
  SSL_CTX *ssl;
  bool is_server;
} Context;

typedef struct {
  Layer layer;
  SSL *ssl;
  int fd;
  int error;         // the errno that has ended it
  bool is_starved;   // OpenSSL has asked for input in this call, and got none
  bool is_at_end;    // of the socket's input
  bool has_read_any; // and so has had all that a server sends after the handshake
} Tls;

// layer.c
Layer *tls_make(LayerMaker *maker, int fd);

// Takes the handshake as far as it can. Returns 0 once it is done, or a negated errno.
int tls_shake_hands(Tls *tls);

// context.c
int tls_new_context(lua_State *L);
int tls_free_context(lua_State *L);

// OpenSSL's words for its first error. Clears its queue.
const char *tls_take_reason(void);

// certificate.c
void tls_push_certificate(lua_State *L, X509 *certificate);
