/* The prices of a nest's candidate tiles, in cycles. */
#ifndef INGOT_SCHEDULE_TILE_COST_H
#define INGOT_SCHEDULE_TILE_COST_H

#include "schedule/tile.h"

/* The loads and operations of one step of the sum, by whether they vary along [rows][vectors]. */
typedef struct {
    double loads[2][2], operations[2][2];
    double vector_bytes;  /* for each vector, that the rows share */
    double guarded_loads; /* with a condition that the whole tile does not share */
    double far_weights;   /* loads of constants that are too many for L1, and that no row shares */
    bool has_dynamic_rows;
    bool has_far_rows; /* each takes vectors from far-apart lines, which no other row uses */
} Summand;

/* For each point of the parallel axes, with vectors of `lanes` along `axis`. */
double vectorised_cycles(const Nest *nest, int axis, int lanes);
/* The axis along which a square block of an access can be loaded and transposed, or NO_AXIS. */
int transposing_axis(const Nest *nest, const Access *access, int lanes);

Summand describe_summand(const Nest *nest, const Tile *tile);
bool fits_registers(const Nest *nest, const Tile *tile, const Summand *s);
/* For each row and all the vectors. */
double nest_cycles(const Nest *nest, const Tile *tile, const Summand *s);

#endif
