// Encrypts and decrypts one connection, as core/io/layer.h says.
#include <errno.h>
#include <openssl/err.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "native/modules/tls/tls.h"

// Four records go out in one send.
enum { LARGEST_WRITE = 64 << 10, RECORD_OVERHEAD = 256 };

// Only a peer that asks for answers and reads none can get this far.
enum { MOST_UNSENT = 1 << 20 };

static int receive(BIO *bio, char *bytes, size_t length, size_t *count) {
  Tls *tls = BIO_get_data(bio);
  ssize_t got = recv(tls->fd, bytes, length, MSG_DONTWAIT);
  if (got < 0 && errno != EAGAIN && errno != EINTR) tls->error = errno;
  tls->is_starved = got <= 0;
  tls->is_at_end = got == 0;
  *count = got > 0 ? (size_t)got : 0;
  if (got <= 0) BIO_set_retry_read(bio); // `outcome` tells the reasons apart
  return got > 0;
}

static int keep_unsent(BIO *bio, const char *bytes, size_t length, size_t *count) {
  Tls *tls = BIO_get_data(bio);
  Buffer *unsent = &tls->layer.unsent;
  BIO_clear_retry_flags(bio);
  if (buffer_length(unsent) > MOST_UNSENT || !buffer_append(unsent, bytes, length)) {
    tls->error = ENOBUFS;
    return 0;
  }
  *count = length;
  return 1;
}

static long control(BIO *bio, int command, long number, void *pointer) {
  (void)bio, (void)number, (void)pointer;
  return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *transport;

static void define_transport(void) {
  transport = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "evhost");
  if (!transport) return;
  BIO_meth_set_read_ex(transport, receive);
  BIO_meth_set_write_ex(transport, keep_unsent);
  BIO_meth_set_ctrl(transport, control);
}

// Why a call of OpenSSL's gave nothing: 0 for the end of input, or a negated errno. Many peers
// close with no alert, so between records that counts as the end too.
static int outcome(Tls *tls) {
  const SSL *ssl = tls->ssl;
  if (tls->error) return -tls->error;
  if (!tls->is_starved) {
    if (SSL_get_error(ssl, 0) == SSL_ERROR_ZERO_RETURN) return 0;
    tls->error = EPROTO;
    return -EPROTO;
  }
  if (!tls->is_at_end) return -EAGAIN;
  if (!SSL_has_pending(ssl) && strcmp(SSL_rstate_string(ssl), "RB") != 0) return 0;
  tls->error = ECONNRESET;
  return -ECONNRESET;
}

int tls_shake_hands(Tls *tls) {
  ERR_clear_error();
  tls->is_starved = false;
  if (SSL_do_handshake(tls->ssl) == 1) {
    tls->layer.has_pending = SSL_has_pending(tls->ssl);
    return 0;
  }
  int result = outcome(tls);
  return result ? result : -ECONNRESET;
}

// Stops where OpenSSL has nothing more at hand, which saves a recv that would find nothing.
static ssize_t decrypt(Layer *layer, char *bytes, size_t length) {
  Tls *tls = (Tls *)layer;
  if (tls->error) return -tls->error;
  size_t total = 0;
  size_t count = 0;
  tls->is_starved = false;
  layer->has_pending = true;
  while (total < length && layer->has_pending) {
    if (!SSL_read_ex(tls->ssl, bytes + total, length - total, &count)) break;
    total += count;
    layer->has_pending = SSL_has_pending(tls->ssl);
  }
  tls->has_read_any |= total > 0;
  layer->expects_input &= total == 0;
  if (total == length || !layer->has_pending) return (ssize_t)total;
  int result = outcome(tls);
  if (result == -EPROTO) ERR_clear_error();
  layer->has_pending = result != -EAGAIN;
  return total > 0 ? (ssize_t)total : result;
}

static ssize_t encrypt(Layer *layer, const char *bytes, size_t length) {
  Tls *tls = (Tls *)layer;
  if (tls->error) return -tls->error;
  if (length > LARGEST_WRITE) length = LARGEST_WRITE;
  if (!buffer_reserve(&layer->unsent, length + RECORD_OVERHEAD)) return -ENOMEM;
  layer->expects_input = !tls->has_read_any && !SSL_is_server(tls->ssl); // session tickets
  size_t count = 0;
  if (SSL_write_ex(tls->ssl, bytes, length, &count)) return (ssize_t)count;
  ERR_clear_error();
  return SSL_is_init_finished(tls->ssl) ? -EPIPE : -ENOTCONN;
}

static void end_output(Layer *layer) {
  Tls *tls = (Tls *)layer;
  if (tls->error || !SSL_is_init_finished(tls->ssl) ||
      SSL_get_shutdown(tls->ssl) & SSL_SENT_SHUTDOWN)
    return;
  if (SSL_shutdown(tls->ssl) < 0) ERR_clear_error();
}

static void free_layer(Layer *layer) {
  SSL_free(((Tls *)layer)->ssl);
  buffer_free(&layer->unsent);
  free(layer);
}

static const LayerClass CLASS = {decrypt, encrypt, end_output, free_layer};

Layer *tls_make(LayerMaker *maker, int fd) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, define_transport);
  const Context *context = (Context *)maker;
  Tls *tls = transport && context->ssl ? malloc(sizeof *tls) : NULL;
  if (!tls) return NULL;
  *tls = (Tls){.layer.class = &CLASS, .ssl = SSL_new(context->ssl), .fd = fd};
  BIO *bio = tls->ssl ? BIO_new(transport) : NULL;
  if (!bio) {
    free_layer(&tls->layer);
    return NULL;
  }
  BIO_set_data(bio, tls);
  SSL_set_bio(tls->ssl, bio, bio);
  (context->is_server ? SSL_set_accept_state : SSL_set_connect_state)(tls->ssl);
  return &tls->layer;
}
