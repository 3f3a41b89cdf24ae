// evhost.crypto: digests, random bytes and their usual text forms, on OpenSSL.
#include <lauxlib.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <stdbool.h>
#include <string.h>

// OpenSSL counts bytes in an int.
enum { MOST_BYTES = 1 << 30 };

typedef struct {
  const unsigned char *bytes;
  size_t size;
} Bytes;

static Bytes check_bytes(lua_State *L, int index) {
  Bytes text;
  luaL_checktype(L, index, LUA_TSTRING);
  text.bytes = (const unsigned char *)lua_tolstring(L, index, &text.size);
  luaL_argcheck(L, text.size <= MOST_BYTES, index, "over the limit of 1 GiB");
  return text;
}

static void check_last(lua_State *L, int last) {
  luaL_argcheck(L, lua_isnoneornil(L, last + 1), last + 1, "no more arguments expected");
}

static int raise_from_openssl(lua_State *L, const char *what) {
  const char *reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return luaL_error(L, "%s: %s", what, reason ? reason : "OpenSSL failed");
}

static int push_malformed(lua_State *L, const char *form) {
  lua_pushnil(L);
  lua_pushfstring(L, "the text is not %s", form);
  lua_pushliteral(L, "EINVAL");
  return 3;
}

static const EVP_MD *check_algorithm(lua_State *L) {
  static const char UNKNOWN[] = "unknown algorithm (such as \"sha256\", \"sha512\" or \"sha1\")";
  Bytes name = check_bytes(L, 1);
  const EVP_MD *algorithm = EVP_get_digestbyname((const char *)name.bytes);
  luaL_argcheck(L, algorithm && strlen((const char *)name.bytes) == name.size, 1, UNKNOWN);
  return algorithm;
}

static int l_hash(lua_State *L) {
  const EVP_MD *algorithm = check_algorithm(L);
  Bytes text = check_bytes(L, 2);
  check_last(L, 2);
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned size;
  if (!EVP_Digest(text.bytes, text.size, digest, &size, algorithm, NULL))
    return raise_from_openssl(L, "crypto.hash");
  lua_pushlstring(L, (const char *)digest, size);
  return 1;
}

static int l_hmac(lua_State *L) {
  const EVP_MD *algorithm = check_algorithm(L);
  Bytes key = check_bytes(L, 2), text = check_bytes(L, 3);
  check_last(L, 3);
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned size;
  if (!HMAC(algorithm, key.bytes, (int)key.size, text.bytes, text.size, digest, &size))
    return raise_from_openssl(L, "crypto.hmac");
  lua_pushlstring(L, (const char *)digest, size);
  return 1;
}

static int l_random(lua_State *L) {
  lua_Integer count = luaL_checkinteger(L, 1);
  luaL_argcheck(L, count >= 0 && count <= MOST_BYTES, 1, "count must be from 0 to 1 GiB");
  check_last(L, 1);
  luaL_Buffer result;
  if (RAND_bytes((unsigned char *)luaL_buffinitsize(L, &result, count), (int)count) != 1)
    return raise_from_openssl(L, "crypto.random");
  luaL_pushresultsize(&result, count);
  return 1;
}

static int l_equal(lua_State *L) {
  Bytes a = check_bytes(L, 1), b = check_bytes(L, 2);
  check_last(L, 2);
  lua_pushboolean(L, a.size == b.size && CRYPTO_memcmp(a.bytes, b.bytes, a.size) == 0);
  return 1;
}

static int l_hex(lua_State *L) {
  static const char DIGITS[] = "0123456789abcdef";
  Bytes text = check_bytes(L, 1);
  check_last(L, 1);
  luaL_Buffer result;
  char *out = luaL_buffinitsize(L, &result, 2 * text.size);
  for (size_t i = 0; i < text.size; i++) {
    *out++ = DIGITS[text.bytes[i] >> 4];
    *out++ = DIGITS[text.bytes[i] & 15];
  }
  luaL_pushresultsize(&result, 2 * text.size);
  return 1;
}

static int l_from_hex(lua_State *L) {
  Bytes text = check_bytes(L, 1);
  check_last(L, 1);
  luaL_Buffer result;
  char *out = luaL_buffinitsize(L, &result, text.size / 2);
  for (size_t i = 0; i < text.size; i += 2) {
    // An odd count ends at the string's closing zero, which is no digit.
    int high = OPENSSL_hexchar2int(text.bytes[i]), low = OPENSSL_hexchar2int(text.bytes[i + 1]);
    if (high < 0 || low < 0) return push_malformed(L, "hexadecimal");
    *out++ = (char)(high << 4 | low);
  }
  luaL_pushresultsize(&result, text.size / 2);
  return 1;
}

static int l_base64(lua_State *L) {
  static const char *const ALPHABETS[] = {"standard", "url", NULL};
  Bytes text = check_bytes(L, 1);
  bool is_for_url = luaL_checkoption(L, 2, "standard", ALPHABETS);
  check_last(L, 2);
  luaL_Buffer result;
  char *out = luaL_buffinitsize(L, &result, (text.size + 2) / 3 * 4 + 1);
  size_t size = EVP_EncodeBlock((unsigned char *)out, text.bytes, (int)text.size);
  if (is_for_url) {
    size = strcspn(out, "=");
    for (size_t i = 0; i < size; i++)
      out[i] = out[i] == '+' ? '-' : out[i] == '/' ? '_' : out[i];
  }
  luaL_pushresultsize(&result, size);
  return 1;
}

// OpenSSL takes only the standard alphabet, padded and on one line, and "=" anywhere in it.
static int l_from_base64(lua_State *L) {
  Bytes text = check_bytes(L, 1);
  check_last(L, 1);
  unsigned char *digits = lua_newuserdatauv(L, text.size + 4, 0);
  size_t count = 0, padding = 0;
  for (size_t i = 0; i < text.size; i++) {
    unsigned char c = text.bytes[i];
    if (c == '=')
      padding++;
    else if (c != ' ' && c != '\t' && c != '\r' && c != '\n')
      digits[count++] = padding ? '?' : c == '-' ? '+' : c == '_' ? '/' : c;
  }
  size_t missing = (4 - count % 4) % 4;
  memset(digits + count, 'A', missing);
  luaL_Buffer result;
  char *out = luaL_buffinitsize(L, &result, count + 3);
  int size = EVP_DecodeBlock((unsigned char *)out, digits, (int)(count + missing));
  if (size != (int)((count + missing) / 4 * 3) || missing == 3 || (padding && padding != missing))
    return push_malformed(L, "base64");
  luaL_pushresultsize(&result, size - missing);
  return 1;
}

__attribute__((visibility("default"))) int luaopen_evhost_crypto(lua_State *L) {
  static const luaL_Reg FUNCTIONS[] = {{"hash", l_hash},     {"hmac", l_hmac},
                                       {"random", l_random}, {"equal", l_equal},
                                       {"hex", l_hex},       {"from_hex", l_from_hex},
                                       {"base64", l_base64}, {"from_base64", l_from_base64},
                                       {NULL, NULL}};
  // A thread may still be hashing as the process exits, so OpenSSL must not clean up then.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
  luaL_newlib(L, FUNCTIONS);
  return 1;
}
