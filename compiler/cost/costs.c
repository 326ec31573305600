#include "cost/costs.h"

const Costs costs = {
#define COST(name, value, origin, meaning) .name = value,
#include "cost/costs.def"
#undef COST
};
