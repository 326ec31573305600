/* The elementary functions that float and double share. math.c includes this once for each. */
#include "kernels/math_primitives.h"

#include "kernels/math_exact.h"
#include "kernels/math_exponential.h"
#include "kernels/math_trigonometry.h"

#undef Real
#undef Word
