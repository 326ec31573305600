/* What follows from a nest's tile: the instructions that it can use, and how it covers the axes. */
#ifndef INGOT_SCHEDULE_TILE_H
#define INGOT_SCHEDULE_TILE_H

#include "schedule/nest.h"

enum { MAX_STRETCHES = 3, MOST_INTERLEAVED = 4, MOST_JOINED = 8 };

enum { BLOCK_VECTORS = 4 }; /* the vectors in a panel of weights in blocks divide this */

/* `count` tiles of `units` rows, vectors or steps each, from `start` on. */
typedef struct {
    Size start, count;
    int units;
    bool is_ragged; /* its last vector may be partial */
} Stretch;

typedef struct {
    int count;
    Stretch items[MAX_STRETCHES];
} Stretches;

/* The choice that the program holds for this nest, or NULL. */
TileChoice *tile_choice_of(const Nest *nest);
/* Gives the nest that tile. Fails, saying why, if the loops would be wrong. */
void tile_obey(Nest *nest);
/* Fills in what follows from the tile's axes and lanes, if its unroll is still to be chosen. With
 * `multiplies_lanes`, that must then be its lanes. */
void tile_derive(const Nest *nest, Tile *tile);

/* The most lanes that suit the nest's types. */
int natural_lanes(const Nest *nest);
/* The axis along which a sparse transform's matrix has its rows, or NO_AXIS. */
int sparse_axis(const Nest *nest);
/* The two loads that an integer sum multiplies, if DOT can: the broadcast one first. The other
 * may have yet to be unpacked. */
bool nest_dot_operands(const Nest *nest, const Term **operands);

/* The part of tile_derive() that says how DOT is used, if it is. */
void tile_find_dot(const Nest *nest, Tile *tile);
DType unpacked_type(const Nest *nest, const Tile *tile);
/* Whether a term is evaluated at each step of the innermost sum. */
bool is_in_inner_sum(const Nest *nest, const Term *term);

/* Whether its dot products add into the integer registers of a small core, which they fill. */
bool tile_has_scalar_dots(const Nest *nest, const Tile *tile);
/* Whether a single row can take another number of vectors than the weights are packed for. */
bool tile_can_widen(const Nest *nest, const Tile *tile);
/* Whether its weights have the target's `panel_columns`, whatever its own width. */
bool tile_has_common_panels(const Nest *nest, const Tile *tile);
/* The results along the vector axis whose weights are packed together. */
int tile_panel_width(const Nest *nest);
/* Whether a tile can test this part of its sum's guard before the innermost loop, row by row. */
bool tests_before_sum(const Nest *nest, const Tile *tile, Size guard);

/* Whether up to MOST_JOINED vectors take the steps of the summand or the tail together. That
 * overlaps long chains, for which a core looks too few instructions ahead, and narrows to bytes a
 * register at a time. */
bool tile_joins_vectors(const Nest *nest, bool is_summed);
bool tile_can_join(const Nest *nest, const Term *term); /* whether it is one of those steps */
/* The short axis whose points are stored between one lane of `axis` and the next, or NO_AXIS. */
int interleaved_axis(const Nest *nest, int axis, int lanes);

bool sums_across_lanes(const Nest *nest);
/* Whether a load's constant is rearranged into the order in which the tile reads it. */
bool tile_packs(const Nest *nest, const Term *term);

/* The parallel axes, outermost first. */
void order_loops(const Nest *nest, int *order);
/* The rows, the vectors or the one point that a tile has along a parallel axis. */
int units_along(const Nest *nest, int axis);
/* The elements in one row, vector or step along an axis. */
int unit_of(const Nest *nest, int axis);
/* Whole tiles, and then what is left: in one piece if its size is known, else in smaller tiles. */
Stretches stretches_of(const Nest *nest, int axis, int units);
Size tile_count(const Nest *nest, int axis);
/* Rows left over at a dynamic edge are taken this many at a time, and then singly. */
int tile_tail_rows(int rows);

#endif
