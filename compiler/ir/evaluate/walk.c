/* Turns a map into offsets. An affine map is walked by strides. Any other is evaluated for a chunk
 * of points at a time, one column of numbers for each of its subexpressions. Either way an index
 * out of range is caught: it means that a pass broke a map's guarantee. */
#include "ir/evaluate/memory.h"

#include <string.h>

typedef struct Column {
    struct Column *next; /* in order of evaluation */
    Size size;
    int64_t values[WALK_CHUNK];
    struct Column *operands[];
} Column;

struct Walk {
    Memory *memory;
    Array source;
    int count;
    int order[MAX_SLOTS];
    int64_t extents[MAX_SLOTS], position[MAX_SLOTS]; /* outermost first */
    int64_t visited;
    const int64_t *const *given;

    bool is_affine;
    int64_t offset, steps[MAX_SLOTS];

    Column *first, **end;
    Column *indices[MAX_RANK], *condition;
    int64_t *slots[MAX_SLOTS];
    int64_t offsets[WALK_CHUNK];
};

static NORETURN void fail_outside(const Walk *w)
{
    fail(w->memory->context, "an index map leads outside its tensor");
}

static bool is_affine(Size size)
{
    if (!size->has_index || size->kind == SIZE_INDEX)
        return true;
    int varying = 0;
    for (int i = 0; i < size->count; i++) {
        if (!is_affine(size->operands[i]))
            return false;
        varying += size->operands[i]->has_index;
    }
    return size->kind == SIZE_SUM || (size->kind == SIZE_PRODUCT && varying == 1);
}

typedef struct {
    Memory *memory;
    int slot;
} UnitPoint;

static int64_t at_unit_point(Size leaf, void *data)
{
    const UnitPoint *point = data;
    return leaf->kind == SIZE_INDEX ? leaf->value == point->slot : memory_size(point->memory, leaf);
}

static void find_steps(Walk *w, const Map *map)
{
    for (int axis = 0; axis < map->rank; axis++) {
        int64_t dim = w->source.dims[axis];
        int64_t start = memory_size(w->memory, map->index[axis]);
        int64_t low = start, high = start;
        w->offset = w->offset * dim + start;
        for (int k = 0; k < w->count; k++) {
            UnitPoint point = {w->memory, w->order[k]};
            int64_t step = w->extents[k] > 1
                               ? size_evaluate(map->index[axis], at_unit_point, &point) - start
                               : 0;
            *(step < 0 ? &low : &high) += step * (w->extents[k] - 1);
            w->steps[k] = w->steps[k] * dim + step;
        }
        if (low < 0 || high >= dim)
            fail_outside(w);
    }
}

static Column *column_of(Walk *w, Size size)
{
    for (Column *column = w->first; column; column = column->next)
        if (column->size == size)
            return column;
    int count = size->has_index && size->kind != SIZE_INDEX ? size->count : 0;
    Column *column = memory_scratch(w->memory, 1, sizeof *column + (size_t)count * sizeof(void *));
    column->size = size;
    for (int i = 0; i < count; i++)
        column->operands[i] = column_of(w, size->operands[i]);
    int64_t fixed = size->has_index ? 0 : memory_size(w->memory, size);
    for (int i = 0; i < WALK_CHUNK; i++)
        column->values[i] = fixed;
    if (size->kind == SIZE_INDEX && !w->slots[size->value])
        w->slots[size->value] = memory_scratch(w->memory, WALK_CHUNK, sizeof(int64_t));
    *w->end = column;
    w->end = &column->next;
    return column;
}

Walk *walk_new(Memory *m, const Map *map, const Array *source, int count, const int *order,
               const int64_t *extents, const int64_t *const *columns)
{
    Walk *w = memory_scratch(m, 1, sizeof *w);
    *w = (Walk){.memory = m, .given = columns, .end = &w->first, .extents = {1}, .order = {-1}};
    for (int k = 0; k < count; k++) {
        if (extents[order[k]] > 1) {
            w->order[w->count] = order[k];
            w->extents[w->count++] = extents[order[k]];
        }
    }
    w->count += !w->count;
    if (source)
        w->source = *source;
    w->is_affine = source && !columns && !map->condition;
    for (int axis = 0; axis < map->rank; axis++)
        w->is_affine &= is_affine(map->index[axis]);
    if (w->is_affine) {
        find_steps(w, map);
        return w;
    }
    for (int axis = 0; axis < map->rank; axis++)
        w->indices[axis] = column_of(w, map->index[axis]);
    w->condition = map->condition ? column_of(w, map->condition) : NULL;
    return w;
}

/* Moves along the innermost slot, at most to its end. */
static void advance(Walk *w, int64_t distance)
{
    int k = w->count - 1;
    w->position[k] += distance;
    w->offset += distance * w->steps[k];
    for (; k > 0 && w->position[k] == w->extents[k]; k--) {
        w->offset += w->steps[k - 1] - w->extents[k] * w->steps[k];
        w->position[k] = 0;
        w->position[k - 1]++;
    }
}

static int64_t apply(SizeKind kind, int64_t a, int64_t b)
{
    if (kind == SIZE_MINIMUM || kind == SIZE_MAXIMUM)
        return kind == SIZE_MINIMUM ? min_int(a, b) : max_int(a, b);
    if (b == 0 || b == -1)
        return kind == SIZE_MOD ? 0 : (int64_t)((uint64_t)a * (uint64_t)b);
    bool is_rounded_up = a % b != 0 && (a < 0) != (b < 0);
    return kind == SIZE_DIV ? a / b - is_rounded_up : a % b + (is_rounded_up ? b : 0);
}

static void compute_column(const Walk *w, Column *column, int count)
{
    Size size = column->size;
    int64_t *out = column->values;
    if (size->kind == SIZE_INDEX) {
        const int64_t *given = w->given ? w->given[size->value] : NULL;
        memcpy(out, given ? given + w->visited : w->slots[size->value],
               (size_t)count * sizeof *out);
        return;
    }
    for (int k = 0; k < size->count; k++) {
        const int64_t *in = column->operands[k]->values;
        if (size->kind == SIZE_SUM) {
            uint64_t coefficient = (uint64_t)size->coefficients[k];
            for (int i = 0; i < count; i++)
                out[i] =
                    (int64_t)((uint64_t)(k ? out[i] : size->value) + coefficient * (uint64_t)in[i]);
        } else if (size->kind == SIZE_PRODUCT) {
            for (int i = 0; i < count; i++)
                out[i] = k ? (int64_t)((uint64_t)out[i] * (uint64_t)in[i]) : in[i];
        } else if (size->kind == SIZE_NONNEGATIVE) {
            for (int i = 0; i < count; i++)
                out[i] = in[i] >= 0;
        } else {
            for (int i = 0; i < count; i++)
                out[i] = k ? apply(size->kind, out[i], in[i]) : in[i];
        }
    }
}

static void combine_columns(Walk *w, int count)
{
    for (Column *column = w->first; column; column = column->next)
        if (column->size->has_index)
            compute_column(w, column, count);
    if (!w->source.data && !w->source.rank && w->indices[0]) {
        memcpy(w->offsets, w->indices[0]->values, sizeof w->offsets);
        return;
    }
    for (int i = 0; i < count; i++) {
        int64_t offset = w->condition && !w->condition->values[i] ? -1 : 0;
        for (int axis = 0; axis < w->source.rank && offset >= 0; axis++) {
            int64_t index = w->indices[axis]->values[i];
            if (index < 0 || index >= w->source.dims[axis])
                fail_outside(w);
            offset = offset * w->source.dims[axis] + index;
        }
        w->offsets[i] = offset;
    }
}

const int64_t *walk_next(Walk *w, int count)
{
    int last = w->count - 1;
    for (int done = 0, run; done < count; done += run) {
        run = (int)min_int(count - done, w->extents[last] - w->position[last]);
        for (int i = 0; w->is_affine && i < run; i++)
            w->offsets[done + i] = w->offset + i * w->steps[last];
        for (int k = 0; !w->is_affine && k <= last; k++) {
            int64_t *slot = w->order[k] < 0 ? NULL : w->slots[w->order[k]];
            for (int i = 0; slot && i < run; i++)
                slot[done + i] = w->position[k] + (k == last ? i : 0);
        }
        advance(w, run);
    }
    if (!w->is_affine)
        combine_columns(w, count);
    w->visited += count;
    return w->offsets;
}
