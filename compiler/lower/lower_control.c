/* Lowers the nodes that run in the entry point itself, because they define sizes, steer the run or
 * call out of it. */
#include "ir/value_facts.h"
#include "lower/entry.h"

#include <inttypes.h>

static Size zero(const EntryBuilder *e)
{
    return size_constant(e->context, 0);
}

static Instruction *integer(LoopBuilder *b, DType dtype, int64_t value)
{
    return loop_integer(b, loop_type(dtype, 1), value);
}

static Size as_condition(LoopBuilder *b, Instruction *truth)
{
    return loop_bind(b, truth, (Range){0, 1});
}

static Instruction *load_scalar(EntryBuilder *e, LoopBuilder *b, const Value *value)
{
    return loop_load(b, loop_type(value->dtype, 1), entry_value_pointer(e, b, value), zero(e));
}

static void require_within(EntryBuilder *e, LoopBuilder *b, Instruction *x, Range range,
                           const char *message)
{
    if (range.low == INT64_MIN && range.high == INT64_MAX)
        return;
    Instruction *holds =
        loop_binary(b, ELEMENT_AND, loop_binary(b, ELEMENT_LE, integer(b, DTYPE_I64, range.low), x),
                    loop_binary(b, ELEMENT_LE, x, integer(b, DTYPE_I64, range.high)));
    entry_require(e, b, as_condition(b, holds), CHECK_SIZE_BOUND, message);
}

static const char *range_text(Context *context, Range range)
{
    if (range.low == INT64_MIN)
        return format_string(context, "at most %" PRId64, range.high);
    if (range.high == INT64_MAX)
        return format_string(context, "at least %" PRId64, range.low);
    return format_string(context, "between %" PRId64 " and %" PRId64, range.low, range.high);
}

/* Everything after this relies on the symbol's range, and the arena on its cap. `known` is what
 * holds of the i64 `x` without a check. */
static void define_symbol(EntryBuilder *e, LoopBuilder *b, Size size, Instruction *x, Range known)
{
    const Symbol *symbol = size->symbol;
    Range range = symbol->range;
    if (symbol->is_capped) /* the cap has a message of its own */
        range = (Range){range.low == -symbol->cap ? INT64_MIN : range.low,
                        range.high == symbol->cap ? INT64_MAX : range.high};
    if (b->module->index_dtype == DTYPE_I32)
        range = (Range){max_int(range.low, INT32_MIN), min_int(range.high, INT32_MAX)};
    if (range.low > known.low || range.high < known.high)
        require_within(e, b, x, range,
                       format_string(e->context, "the size %s must be %s", symbol->label,
                                     range_text(e->context, range)));
    if (symbol->is_capped)
        require_within(
            e, b, x, (Range){-symbol->cap, max_int(symbol->cap, range.low)},
            format_string(e->context,
                          "the size %s is over %" PRId64
                          ", the most that memory was planned for: compile with --max %s=N",
                          symbol->label, symbol->cap, symbol->label));
    loop_bind_symbol(b, size, x);
}

static void lower_read(EntryBuilder *e, LoopBuilder *b, const Node *node)
{
    const Value *x = node->operands[0];
    bool is_truth = value_is_element(x, ELEMENT_CAST) && x->node->operands[0]->dtype == DTYPE_BOOL;
    define_symbol(e, b, node->symbols[0], load_scalar(e, b, x),
                  is_truth ? (Range){0, 1} : RANGE_ANY);
}

/* Without a branch: each position is stored, and kept only if the count then moves on. */
static void lower_compact(EntryBuilder *e, LoopBuilder *b, const Node *node)
{
    const Value *mask = node->operands[0];
    Instruction *flags = entry_value_pointer(e, b, mask);
    Instruction *positions = entry_value_pointer(e, b, node->results[0]);
    Instruction *count = loop_variable(b, integer(b, DTYPE_I64, 0));
    Size i;
    LoopBuilder body = repeat(b, mask->shape.dims[0], &i);
    Instruction *next = loop_get(&body, count);
    loop_store(&body, positions, loop_bind(&body, next, (Range){0, INT64_MAX}),
               loop_size(&body, DTYPE_I64, i));
    Instruction *flag =
        loop_cast(&body, loop_load(&body, loop_type(DTYPE_BOOL, 1), flags, i), DTYPE_I64);
    loop_set(&body, count, loop_binary(&body, ELEMENT_ADD, next, flag));
    define_symbol(e, b, node->symbols[0], loop_get(b, count),
                  (Range){0, size_range(mask->shape.dims[0]).high});
}

static Instruction *scramble(LoopBuilder *b, Instruction *z, int shift, uint64_t multiplier)
{
    z = loop_binary(b, ELEMENT_XOR, z,
                    loop_binary(b, ELEMENT_SHR, z, integer(b, DTYPE_U64, shift)));
    return loop_binary(b, ELEMENT_MUL, z, integer(b, DTYPE_U64, (int64_t)multiplier));
}

/* SplitMix64, from the run's key. */
static void lower_random(EntryBuilder *e, LoopBuilder *b, const Node *node)
{
    const Value *result = node->results[0];
    DType real = result->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    int bits = result->dtype == DTYPE_F64 ? 53 : (result->dtype == DTYPE_F32 ? 24 : 8);
    Instruction *out = entry_value_pointer(e, b, result);
    Instruction *state =
        loop_variable(b, loop_call_named(b, loop_type(DTYPE_U64, 1), "ingot_next_key", 1, &e->run));
    Size i;
    LoopBuilder body = repeat(b, shape_count(e->context, &result->shape), &i);
    Instruction *z = loop_binary(&body, ELEMENT_ADD, loop_get(&body, state),
                                 integer(&body, DTYPE_U64, (int64_t)0x9e3779b97f4a7c15U));
    loop_set(&body, state, z);
    z = scramble(&body, scramble(&body, z, 30, 0xbf58476d1ce4e5b9U), 27, 0x94d049bb133111ebU);
    z = loop_binary(&body, ELEMENT_SHR, scramble(&body, z, 31, 1),
                    integer(&body, DTYPE_U64, 64 - bits));
    Scalar unit = {.real = 1 / (double)((int64_t)1 << bits)};
    z = loop_cast(&body, loop_cast(&body, z, real == DTYPE_F32 ? DTYPE_I32 : DTYPE_I64), real);
    z = loop_binary(&body, ELEMENT_MUL, z, loop_constant(&body, loop_type(real, 1), unit));
    loop_store(&body, out, i, loop_cast(&body, z, result->dtype));
}

static void lower_if(EntryBuilder *e, LoopBuilder *b, const Node *node)
{
    Instruction **sizes = NEW_ARRAY(e->context, Instruction *, node->symbol_count);
    for (int i = 0; i < node->symbol_count; i++)
        sizes[i] = loop_variable(b, integer(b, DTYPE_I64, 0));
    LoopBuilder branches[2];
    branches[0] = loop_if(b, node->attributes.size, &branches[1]);
    bool had_written = e->has_written, has_written = false;
    for (int r = 0; r < 2; r++) {
        const Region *region = node->regions[r];
        e->has_written = had_written;
        entry_lower_region(e, &branches[r], region);
        e->has_written = has_written |= e->has_written;
        for (int i = 0; i < node->symbol_count; i++)
            loop_set(&branches[r], sizes[i],
                     loop_size(&branches[r], DTYPE_I64, region->sizes.items[i]));
    }
    for (int i = 0; i < node->symbol_count; i++)
        define_symbol(e, b, node->symbols[i], loop_get(b, sizes[i]), RANGE_ANY);
}

static bool region_uses(const Region *region, const Value *value)
{
    bool found = false;
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->operand_count; i++)
            found |= node->operands[i] == value;
        for (int i = 0; i < node->region_count && !found; i++)
            found = region_uses(node->regions[i], value);
    }
    for (int i = 0; i < region->yields.count; i++)
        found |= region->yields.items[i] == value;
    return found;
}

static void lower_loop(EntryBuilder *e, LoopBuilder *b, const Node *node)
{
    const Region *region = node->regions[0];
    for (int i = 0; i < node->result_count; i++) { /* an earlier step may have written them */
        Space space = address_of(e->lowering, node->results[i]).buffer->space;
        e->has_written |= space == SPACE_INPUT || space == SPACE_STATE;
    }
    Instruction *go = loop_variable(b, load_scalar(e, b, node->operands[0]));
    int64_t most = b->module->index_dtype == DTYPE_I32 ? INT32_MAX : INT64_MAX;
    Size limit = node->attributes.size ? size_min_int(node->attributes.size, most)
                                       : size_constant(e->context, most);
    Size counter;
    LoopBuilder body = loop_for(b, zero(e), limit, 1, &counter);
    LoopBuilder done = loop_if(&body, size_not(as_condition(&body, loop_get(&body, go))), NULL);
    loop_break(&done);
    if (node->symbols[0]->symbol->is_capped)
        define_symbol(e, &body, node->symbols[0], loop_size(&body, DTYPE_I64, counter), RANGE_ANY);
    else
        loop_bind_symbol(&body, node->symbols[0],
                         loop_size(&body, b->module->index_dtype, counter));
    entry_lower_region(e, &body, region);
    loop_set(&body, go, load_scalar(e, &body, region->yields.items[0]));
    Size is_last = size_or(size_not(as_condition(&body, loop_get(&body, go))),
                           size_less_equal(limit, size_add_int(counter, 1)));
    for (int i = 0; i < region->parameters.count; i++) {
        const Value *parameter = region->parameters.items[i];
        LoopBuilder copier = region_uses(region, parameter) ? body : loop_if(&body, is_last, NULL);
        entry_copy(e, &copier, parameter, region->yields.items[i + 1]);
    }
}

void entry_lower_control(EntryBuilder *e, LoopBuilder *b, const Node *node)
{
    switch (node->op) {
    case OP_CHECK:
        entry_require(e, b, node->attributes.size, node->attributes.check, node->attributes.name);
        break;
    case OP_READ:
        lower_read(e, b, node);
        break;
    case OP_COMPACT:
        lower_compact(e, b, node);
        break;
    case OP_RANDOM:
        lower_random(e, b, node);
        break;
    case OP_IF:
        lower_if(e, b, node);
        break;
    case OP_LOOP:
        lower_loop(e, b, node);
        break;
    default:
        entry_lower_external(e, b, node);
    }
}
