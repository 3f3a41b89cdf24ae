// What turns a socket's bytes into a stream's, and back: TLS.
//
// A layer never waits to write. What it has to send, even in answer to a read, goes to `unsent`,
// which its endpoint sends as it can. So a read waits only for input, a write only for room, and a
// write that is given up leaves no half of a record behind.
#pragma once

#include <sys/types.h>

#include "core/io/buffer.h"

typedef struct Layer Layer;

typedef struct {
  // These return a count, or a negated errno.
  ssize_t (*read)(Layer *layer, char *bytes, size_t length);
  ssize_t (*write)(Layer *layer, const char *bytes, size_t length);
  void (*end_output)(Layer *layer); // harmless twice
  void (*free)(Layer *layer);
} LayerClass;

struct Layer {
  const LayerClass *class;
  Buffer unsent;
  bool has_pending;   // a read would return something that no poll can see
  bool expects_input; // the peer may send bytes that are meant for the layer alone
};

// Gives each connection that a server accepts its layer, or NULL when memory has run out.
typedef struct LayerMaker {
  Layer *(*make)(struct LayerMaker *maker, int fd);
} LayerMaker;
