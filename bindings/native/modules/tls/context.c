// Makes a context from the texts of PEM files.
#include <openssl/err.h>
#include <openssl/pem.h>

#include "native/modules/tls/tls.h"

enum { AT_IS_SERVER = 1, AT_CERTIFICATE, AT_KEY, AT_AUTHORITIES };

// Of TLS 1.2's, only those with forward secrecy and authenticated encryption, for a server.
static const char SERVER_CIPHERS[] = "ECDHE+AESGCM:ECDHE+CHACHA20";

const char *tls_take_reason(void) {
  const char *reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason;
}

// Or OpenSSL would ask for one at the terminal.
static int give_no_password(char *into, int size, int is_writing, void *data) {
  (void)into, (void)size, (void)is_writing, (void)data;
  return -1;
}

static BIO *open_text(lua_State *L, int index) {
  size_t length = 0;
  const char *text = lua_tolstring(L, index, &length);
  return length <= INT_MAX ? BIO_new_mem_buf(text, (int)length) : NULL;
}

// Gives each certificate of the text to `use`, which takes a reference of its own. False if there
// is none, or a bad one.
static bool read_certificates(lua_State *L, int index, SSL_CTX *ssl,
                              bool (*use)(SSL_CTX *, X509 *, bool is_first)) {
  BIO *text = open_text(L, index);
  int count = 0;
  bool is_good = text != NULL;
  for (X509 *next; is_good && (next = PEM_read_bio_X509_AUX(text, NULL, give_no_password, NULL));) {
    is_good = use(ssl, next, count++ == 0);
    X509_free(next);
  }
  BIO_free(text);
  if (!is_good || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) return false;
  ERR_clear_error();
  return count > 0;
}

static bool add_to_chain(SSL_CTX *ssl, X509 *certificate, bool is_first) {
  return is_first ? SSL_CTX_use_certificate(ssl, certificate)
                  : SSL_CTX_add1_chain_cert(ssl, certificate);
}

static bool trust(SSL_CTX *ssl, X509 *certificate, bool is_first) {
  (void)is_first;
  return X509_STORE_add_cert(SSL_CTX_get_cert_store(ssl), certificate);
}

static const char *use_key(lua_State *L, SSL_CTX *ssl) {
  BIO *text = open_text(L, AT_KEY);
  EVP_PKEY *key = text ? PEM_read_bio_PrivateKey(text, NULL, give_no_password, NULL) : NULL;
  BIO_free(text);
  if (!key) return "the key is not a private key in PEM, or has a password";
  bool fits = SSL_CTX_use_PrivateKey(ssl, key) && SSL_CTX_check_private_key(ssl);
  EVP_PKEY_free(key);
  return fits ? NULL : "the key does not belong to the certificate";
}

static bool set_policy(SSL_CTX *ssl, bool is_server) {
  static const unsigned char NAME[] = "evhost"; // a session is resumed only under the same one
  SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_read_ahead(ssl, 1);
  SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF); // tickets need no memory of ours
  SSL_CTX_set_num_tickets(ssl, 1);
  // The system's own setting stands if it is stricter.
  return (SSL_CTX_get_min_proto_version(ssl) >= TLS1_2_VERSION ||
          SSL_CTX_set_min_proto_version(ssl, TLS1_2_VERSION)) &&
         SSL_CTX_set_session_id_context(ssl, NAME, sizeof NAME) &&
         (!is_server || SSL_CTX_set_cipher_list(ssl, SERVER_CIPHERS));
}

// Returns NULL, or the problem.
static const char *set_up(lua_State *L, SSL_CTX *ssl, bool is_server) {
  bool has_authorities = lua_isstring(L, AT_AUTHORITIES);
  if (!ssl || !set_policy(ssl, is_server)) return "cannot set OpenSSL up";
  if (has_authorities && !read_certificates(L, AT_AUTHORITIES, ssl, trust))
    return "ca_file must be certificates in PEM";
  if (!has_authorities && !is_server && !SSL_CTX_set_default_verify_paths(ssl))
    return "cannot load the system's authorities";
  // Whatever the script has chosen to trust need not be a root.
  if (has_authorities)
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(ssl), X509_V_FLAG_PARTIAL_CHAIN);
  if (has_authorities || !is_server)
    SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
  if (!lua_isstring(L, AT_CERTIFICATE)) return NULL;
  if (!read_certificates(L, AT_CERTIFICATE, ssl, add_to_chain))
    return "the certificate is not a usable one in PEM";
  return use_key(L, ssl);
}

// new_context(is_server, certificate | nil, key | nil, authorities | nil) -> context | nil, problem
int tls_new_context(lua_State *L) {
  lua_settop(L, AT_AUTHORITIES);
  Context *context = lua_newuserdatauv(L, sizeof *context, 0);
  *context = (Context){.maker.make = tls_make, .is_server = lua_toboolean(L, AT_IS_SERVER)};
  luaL_setmetatable(L, CONTEXT_TYPE);
  ERR_clear_error();
  context->ssl = SSL_CTX_new(TLS_method());
  const char *problem = set_up(L, context->ssl, context->is_server);
  const char *reason = tls_take_reason();
  if (!problem) return 1;
  lua_pushnil(L);
  lua_pushfstring(L, reason ? "%s (%s)" : "%s", problem, reason);
  return 2;
}

int tls_free_context(lua_State *L) {
  Context *context = lua_touserdata(L, 1);
  SSL_CTX_free(context->ssl);
  context->ssl = NULL;
  return 0;
}
