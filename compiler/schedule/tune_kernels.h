/* Offers a tuning file the bands and tiles that the cost table did not choose. The schedule must
 * have a tuning. */
#ifndef INGOT_SCHEDULE_TUNE_KERNELS_H
#define INGOT_SCHEDULE_TUNE_KERNELS_H

#include "cost/schedule_options.h"
#include "schedule/nest.h"

typedef struct {
    Tiling tiling;
    double cycles, band_count;
} PricedTiling;

typedef struct {
    TileChoice choice;
    double cycles;
    bool is_variation; /* of the loops around a tile, which the cost table does not price */
} PricedTile;

typedef LIST(PricedTiling) PricedTilings;
typedef LIST(PricedTile) PricedTiles;

/* These replace the choice in the program, if another among those given was measured to be better.
 */
void tune_bands(const Schedule *schedule, Formula *const *formulas, int count, PricedTilings all);
void tune_tile(const Schedule *schedule, const Value *root, Nest *nest, PricedTiles all);

#endif
