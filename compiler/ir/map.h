/* Building, composing and inverting index maps. */
#ifndef INGOT_IR_MAP_H
#define INGOT_IR_MAP_H

#include "ir/graph.h"

/* index[k] is slot k of `shape`. The usual start for any other map. */
Map map_identity(const Shape *shape);
/* From each point of `to` to the element of `from` with the same row-major position. */
Map map_reshape(Context *context, const Shape *from, const Shape *to);
/* `map` with slot s replaced by indices[s]. */
Map map_at(const Map *map, const Size *indices);
/* First `outer`, then `inner`, whose slots are the axes that `outer` indexes. */
Map map_compose(const Map *inner, const Map *outer);
/* Adds `condition` to the map's. */
void map_require(Map *map, Size condition);
/* The slots that a size uses, and those that a map and its condition use, as bit masks. */
uint32_t size_slots(Size size);
uint32_t map_slots(const Map *map);
/* Whether each axis of `domain` steps alone along some axis, so that no two points meet. */
bool map_steps_apart(const Map *map, const Shape *domain);
bool map_same(const Map *a, const Map *b);
bool map_is_identity(const Map *map, const Shape *source, const Shape *result);
/* If `map` takes the points of `result` one to one onto all of `source`, gives the map back. */
bool map_invert(Context *context, const Map *map, const Shape *source, const Shape *result,
                Map *inverse);

#endif
