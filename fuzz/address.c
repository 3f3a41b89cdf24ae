// Any text is refused with a message, is a name, or is an address whose text reads back as itself.
#include "core/net/address.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  Address address;
  if (address_parse(data, size, &address)) return 0;
  assert(address.port >= 0 && address.port <= 65535);
  if (address.socket.size == 0) {
    assert(address.host[0] && memmem(data, size, address.host, strlen(address.host)));
    return 0;
  }
  char text[ADDRESS_TEXT_SIZE];
  char again[ADDRESS_TEXT_SIZE];
  int port = address.port;
  address_format(&address.socket, text);
  const char *problem = address_parse(text, strlen(text), &address);
  assert(!problem && address.socket.size && address.port == port);
  address_format(&address.socket, again);
  assert(strcmp(text, again) == 0);
  return 0;
}
