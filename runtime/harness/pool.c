/* The thread pool with exported functions, as a shared object for the Python package. */
#define INGOT_POOL_API
#include "ingot_pool.h"
