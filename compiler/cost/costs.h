/* The table in costs.def, as costs.NAME. */
#ifndef INGOT_COST_COSTS_H
#define INGOT_COST_COSTS_H

enum { CACHE_LINE_BYTES = 64 };

typedef struct Costs {
#define COST(name, value, origin, meaning) double name;
#include "cost/costs.def"
#undef COST
} Costs;

extern const Costs costs;

#endif
