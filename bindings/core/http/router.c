#include "core/http/router.h"

#include <llhttp.h>
#include <stdlib.h>

#include "core/http/url.h"

// In the order in which they are tried.
typedef enum { LITERAL, PARAMETER, WILDCARD } SegmentKind;

struct RouteNode {
  RouteNode *sibling, *children;
  SegmentKind kind;
  uint64_t methods; // a bit for each that has a route
  size_t length;
  int routes[ANY_METHOD + 1];
  char literal[];
};

static SegmentKind kind_of(Span segment) {
  if (segment.length == 0) return LITERAL;
  return segment.bytes[0] == ':' ? PARAMETER : segment.bytes[0] == '*' ? WILDCARD : LITERAL;
}

static RouteNode *find_or_add(RouteNode **siblings, Span segment) {
  SegmentKind kind = kind_of(segment);
  if (kind != LITERAL) segment.length = 0;
  for (; *siblings && (*siblings)->kind <= kind; siblings = &(*siblings)->sibling) {
    RouteNode *node = *siblings;
    if (node->kind == kind && span_equals(segment, (Span){node->literal, node->length}))
      return node;
  }
  RouteNode *node = calloc(1, sizeof *node + segment.length);
  if (!node) return NULL;
  node->sibling = *siblings;
  node->kind = kind;
  node->length = segment.length;
  memcpy(node->literal, segment.bytes, segment.length);
  return *siblings = node;
}

const char *router_add(Router *router, int method, Span pattern, int route) {
  if (pattern.length == 0 || pattern.bytes[0] != '/') return "its path must begin with '/'";
  Span rest = span_between(pattern.bytes + 1, span_end(pattern));
  RouteNode *node = NULL;
  for (int segments = 1, parameters = 0; rest.bytes; segments++) {
    Span segment = span_cut(&rest, '/');
    parameters += kind_of(segment) != LITERAL;
    if (kind_of(segment) == WILDCARD && rest.bytes) return "'*' must be in its last segment";
    if (parameters > MOST_PARAMETERS) return "it has over 16 parameters";
    if (segments > MOST_SEGMENTS) return "it has over 64 segments";
    node = find_or_add(node ? &node->children : &router->root, segment);
    if (!node) return "not enough memory";
  }
  if (node->routes[method]) return "another route matches the same requests";
  node->routes[method] = route;
  node->methods |= (uint64_t)1 << method;
  return NULL;
}

static bool choose_route(const RouteNode *node, int method, RouteMatch *match) {
  match->route = node->routes[method];
  if (!match->route && method == HTTP_HEAD) match->route = node->routes[HTTP_GET];
  if (!match->route) match->route = node->routes[ANY_METHOD];
  match->allowed |= node->methods;
  return match->route != 0;
}

// What "*name" takes is often used as a file's path, which must not turn out absolute.
static bool is_relative(Span path) {
  char first[3];
  return url_decode((Span){path.bytes, path.length < 3 ? path.length : 3}, false, first) == 0 ||
         first[0] != '/';
}

static bool match_among(const RouteNode *node, int method, Span path, RouteMatch *match) {
  Span rest = path;
  Span segment = span_cut(&rest, '/');
  for (int count = match->parameter_count; node; node = node->sibling) {
    if (node->kind == LITERAL && !url_equals(segment, (Span){node->literal, node->length}))
      continue;
    if (node->kind == PARAMETER && segment.length == 0) continue;
    if (node->kind == WILDCARD && !is_relative(path)) continue;
    match->parameter_count = count + (node->kind != LITERAL);
    if (node->kind != LITERAL) match->parameters[count] = node->kind == WILDCARD ? path : segment;
    bool is_last = node->kind == WILDCARD || !rest.bytes;
    if (is_last ? choose_route(node, method, match)
                : match_among(node->children, method, rest, match))
      return true;
  }
  return false;
}

void router_match(const Router *router, int method, Span path, RouteMatch *match) {
  match->route = match->parameter_count = 0;
  match->allowed = 0;
  if (path.length > 0 && path.bytes[0] == '/' &&
      match_among(router->root, method, span_between(path.bytes + 1, span_end(path)), match))
    return;
  match->parameter_count = 0;
  if (match->allowed & (uint64_t)1 << HTTP_GET) match->allowed |= (uint64_t)1 << HTTP_HEAD;
}

static void free_nodes(RouteNode *node) {
  for (RouteNode *next; node; node = next) {
    next = node->sibling;
    free_nodes(node->children);
    free(node);
  }
}

void router_free(Router *router) {
  free_nodes(router->root);
  router->root = NULL;
}
