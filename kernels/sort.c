/* Sorting and selection of positions by their keys.
 *
 * Each key is read as an unsigned ordinal that orders as it does, with NaN above every number and
 * the two zeros equal. Equal keys stay in the order of their positions. */
#include "kernels/kernels.h"

#include <stdbool.h>

enum {
    SORT_DIGITS = 4, /* of the half of an item that holds its ordinal */
    SORT_BUCKETS = 256,
#ifdef INGOT_VECTORS
    SORT_FEW = 96, /* for which comparing every pair, without a branch, is fastest */
#else
    SORT_FEW = 32,
#endif
    SORT_FEW_SELECTED = 12,
    SORT_LANES = 8,
    SORT_SHORT = 320,      /* up to which a pass for each of the first keys beats a heap */
    SORT_BLOCK = 16,       /* keys that one test can pass over */
    SORT_LUCKY_ROUNDS = 48 /* of selection, after which it halves the range of ordinals instead */
};
_Static_assert(INGOT_RADIX_WORK_COUNT(0) * 2 == SORT_DIGITS * SORT_BUCKETS, "the counts fit");

static inline uint32_t sort_ordinal_f32(float key)
{
    const uint32_t top = 1U << 31;
    uint32_t bits;
    __builtin_memcpy(&bits, &key, sizeof bits);
    uint32_t magnitude = bits & ~top, negative = 0 - (bits >> 31);
    return (top + ((magnitude ^ negative) - negative)) | (0 - (uint32_t)(magnitude > 0x7f800000));
}

static inline uint64_t sort_ordinal_f64(double key)
{
    const uint64_t top = 1ULL << 63;
    uint64_t bits;
    __builtin_memcpy(&bits, &key, sizeof bits);
    uint64_t magnitude = bits & ~top, negative = 0 - (bits >> 63);
    return (top + ((magnitude ^ negative) - negative)) |
           (0 - (uint64_t)(magnitude > 0x7ff0000000000000));
}

static inline uint64_t sort_ordinal_i64(int64_t key)
{
    return (uint64_t)key ^ 1ULL << 63;
}

/* Sorts items by their upper halves, a byte at a time from the lowest, and passes over a byte that
 * they all share. Gives whichever of `items` and `spare` ends up with them. */
static uint64_t *sort_items(uint64_t *items, uint64_t *spare, uint32_t *counts, intptr_t n)
{
    for (int i = 0; i < SORT_DIGITS * SORT_BUCKETS; i++)
        counts[i] = 0;
    for (intptr_t i = 0; i < n; i++)
        for (int digit = 0; digit < SORT_DIGITS; digit++)
            counts[digit * SORT_BUCKETS + (uint8_t)(items[i] >> (32 + 8 * digit))]++;
    for (int shift = 32; shift < 64; shift += 8, counts += SORT_BUCKETS) {
        if (counts[(uint8_t)(items[0] >> shift)] == (uint32_t)n)
            continue;
        for (uint32_t bucket = 0, start = 0; bucket < SORT_BUCKETS; bucket++) {
            uint32_t count = counts[bucket];
            counts[bucket] = start;
            start += count;
        }
        for (intptr_t i = 0; i < n; i++)
            spare[counts[(uint8_t)(items[i] >> shift)]++] = items[i];
        uint64_t *sorted = spare;
        spare = items;
        items = sorted;
    }
    return items;
}

#ifdef INGOT_VECTORS
typedef float SortBlock __attribute__((ext_vector_type(SORT_BLOCK), aligned(4)));

/* Whether a whole block sorts after `last`. That stays true if denormals are read as zero. */
static inline bool sort_block_loses_f32(const float *keys, float last, bool descending)
{
    float sign = descending ? -1.0F : 1.0F;
    return __builtin_reduce_and(*(const SortBlock *)keys * sign > last * sign);
}
#define BLOCK_LOSES sort_block_loses_f32

typedef int32_t SortLanes __attribute__((ext_vector_type(SORT_LANES), aligned(4)));

static inline SortLanes sort_signed_ordinals(const float *keys, bool descending)
{
    SortLanes bits, reversal = -(int32_t)descending;
    __builtin_memcpy(&bits, keys, sizeof bits);
    SortLanes magnitude = __builtin_elementwise_min(bits & INT32_MAX, (SortLanes)0x7f800001);
    SortLanes negative = (bits >> 31 & (magnitude <= 0x7f800000)) ^ reversal;
    return (magnitude ^ negative) - negative;
}

/* Each pass over a short row finds the next key, with no branch to mispredict. */
static void sort_first_by_passes_f32(int64_t *positions, const float *keys, intptr_t count,
                                     int32_t n, bool descending)
{
    const SortLanes ramp = {0, 1, 2, 3, 4, 5, 6, 7}, none = INT32_MAX;
    int32_t last = -INT32_MAX, last_at = 0;
    for (intptr_t i = 0; i < count; i++) {
        SortLanes best = none, where = none;
        for (int32_t next = 0; next < n; next += SORT_LANES) {
            int32_t start = next + SORT_LANES <= n ? next : n - SORT_LANES;
            SortLanes at = start + ramp, ordinals = sort_signed_ordinals(keys + start, descending);
            SortLanes wins = (ordinals > last + (at > last_at)) & (ordinals < best);
            best = (ordinals & wins) | (best & ~wins);
            where = (at & wins) | (where & ~wins);
        }
        last = __builtin_reduce_min(best);
        positions[i] = last_at = __builtin_reduce_min(where | ((best != last) & none));
    }
}
#define FIRST_BY_PASSES sort_first_by_passes_f32
#endif

#define TYPED(name) name##_f32
#define Key float
#define Ordinal uint32_t
#include "kernels/sort_typed.h"

#define TYPED(name) name##_f64
#define Key double
#define Ordinal uint64_t
#include "kernels/sort_typed.h"

#define TYPED(name) name##_i64
#define Key int64_t
#define Ordinal uint64_t
#include "kernels/sort_typed.h"
