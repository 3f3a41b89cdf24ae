// Describes a certificate in a table.
#include <arpa/inet.h>
#include <openssl/x509v3.h>

#include "native/modules/tls/tls.h"

// What OpenSSL has allocated, to be freed even if Lua raises.
typedef struct {
  const X509 *certificate;
  GENERAL_NAMES *names;
  BIO *text;
} Source;

// As RFC 2253 has it, with control characters escaped and UTF-8 left as it is.
static void set_name(lua_State *L, const char *field, const X509_NAME *name, BIO *text) {
  char *bytes = NULL;
  (void)BIO_reset(text);
  X509_NAME_print_ex(text, name, 0, XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB);
  long length = BIO_get_mem_data(text, &bytes);
  lua_pushlstring(L, bytes, (size_t)length);
  lua_setfield(L, -2, field);
}

static void set_time(lua_State *L, const char *field, const ASN1_TIME *time) {
  struct tm date;
  if (!ASN1_TIME_to_tm(time, &date)) return;
  lua_pushinteger(L, timegm(&date));
  lua_setfield(L, -2, field);
}

static bool push_host(lua_State *L, const GENERAL_NAME *name) {
  int type = 0;
  const ASN1_STRING *value = GENERAL_NAME_get0_value(name, &type);
  if (type != GEN_DNS && type != GEN_IPADD) return false;
  const unsigned char *bytes = ASN1_STRING_get0_data(value);
  int length = ASN1_STRING_length(value);
  char text[INET6_ADDRSTRLEN];
  if (type == GEN_DNS)
    lua_pushlstring(L, (const char *)bytes, (size_t)length);
  else if (length == sizeof(struct in_addr) || length == sizeof(struct in6_addr))
    lua_pushstring(L, inet_ntop(length == sizeof(struct in_addr) ? AF_INET : AF_INET6, bytes, text,
                                sizeof text));
  else
    return false;
  return true;
}

static int describe(lua_State *L) {
  const Source *source = lua_touserdata(L, 1);
  if (!source->text) api->raise_out_of_memory(L);
  lua_createtable(L, 0, 5);
  set_name(L, "subject", X509_get_subject_name(source->certificate), source->text);
  set_name(L, "issuer", X509_get_issuer_name(source->certificate), source->text);
  set_time(L, "starts", X509_get0_notBefore(source->certificate));
  set_time(L, "expires", X509_get0_notAfter(source->certificate));
  lua_newtable(L);
  for (int i = 0, count = 0; i < sk_GENERAL_NAME_num(source->names); i++)
    if (push_host(L, sk_GENERAL_NAME_value(source->names, i))) lua_rawseti(L, -2, ++count);
  lua_setfield(L, -2, "names");
  return 1;
}

void tls_push_certificate(lua_State *L, X509 *certificate) {
  X509_up_ref(certificate); // a finalizer may close its stream
  Source source = {certificate, X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL),
                   BIO_new(BIO_s_mem())};
  lua_pushcfunction(L, describe);
  lua_pushlightuserdata(L, &source);
  int status = lua_pcall(L, 1, 1, 0);
  GENERAL_NAMES_free(source.names);
  BIO_free(source.text);
  X509_free(certificate);
  if (status != LUA_OK) lua_error(L);
}
