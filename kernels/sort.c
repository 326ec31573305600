/* Stable sorting of positions by their keys: a bottom-up merge sort. */
#include "kernels/kernels.h"

#include <stdbool.h>

#define TYPED(name) name##_f32
#define Key float
#define IS_NAN(x) ((x) != (x))
#include "kernels/sort_typed.h"

#define TYPED(name) name##_f64
#define Key double
#define IS_NAN(x) ((x) != (x))
#include "kernels/sort_typed.h"

#define TYPED(name) name##_i64
#define Key int64_t
#define IS_NAN(x) false
#include "kernels/sort_typed.h"
