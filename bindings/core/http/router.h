// Finds the route for a method and a path, in a tree of segments. At each segment a literal is
// tried first, then ":name", then "*name", so the order in which routes were added never matters.
#pragma once

#include <stdint.h>

#include "core/http/span.h"

// Methods are llhttp's numbers, all of which are below ANY_METHOD.
enum { ANY_METHOD = 63, MOST_PARAMETERS = 16, MOST_SEGMENTS = 64 };

typedef struct RouteNode RouteNode;

// All zeros is an empty one.
typedef struct {
  RouteNode *root;
} Router;

typedef struct {
  int route;        // 0 for none
  uint64_t allowed; // with none, a bit for each method that the path does have
  int parameter_count;
  Span parameters[MOST_PARAMETERS]; // still escaped
} RouteMatch;

// `route` is above 0. Returns NULL, or what is wrong with the pattern.
const char *router_add(Router *router, int method, Span pattern, int route);

// A GET route serves HEAD too.
void router_match(const Router *router, int method, Span path, RouteMatch *match);

void router_free(Router *router);
