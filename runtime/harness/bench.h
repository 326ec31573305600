/* What the benchmark knows of a model. `ingot compile --with-bench` writes the definition. */
#ifndef INGOT_BENCH_H
#define INGOT_BENCH_H

#include "ingot.h"

typedef struct BenchTensor {
    const void *data; /* an input, or the expected output */
    void *buffer;     /* for an output or a mutated input */
    size_t count;
    const int64_t *shape;
} BenchTensor;

typedef struct BenchCase {
    IngotModel model;
    int32_t (*cpu_supported)(void);
    int32_t entry;
    const BenchTensor *stored; /* inputs, then outputs */
    IngotTensor *tensors;      /* room for as many */
    int64_t (*shapes)[16];
    void *arena, *state; /* the arena is for one worker */
    uint64_t *step_ticks;
    uint64_t flash_bytes, stack_bytes;
    double tolerance;
} BenchCase;

extern const BenchCase bench_case;

/* What differs between systems. */
typedef struct BenchOptions {
    int runs; /* 0 to choose */
    int threads;
    bool wants_json, wants_profile;
    const char *weights_path;
} BenchOptions;

uint64_t bench_clock(void);
void bench_put(char character);
/* Reads the options and fills in the context's arena, weights and pool. Returns a problem or NULL.
 */
const char *bench_set_up(int count, char **arguments, BenchOptions *options, IngotContext *context);
const char *bench_cpu_name(void);
const char *bench_clock_unit(void);  /* "ns" or "cycles" */
uint64_t bench_resident_bytes(void); /* the peak, or 0 if it is not known */

#endif
