/* Checks a loop module in one walk: that each value and symbol is in scope where it is used, that
 * each instruction has the operands and types that LOOP_OPS gives it, and that control ends well.
 * It does not check that an access stays inside its buffer. */
#include "loops/loop.h"

#include <limits.h>

typedef struct {
    const LoopModule *module;
    const LoopFunction *function;
    const Instruction *at;
    const char *problem;
    const Instruction **visible; /* by id */
    LIST(Size) symbols;          /* those in scope */
    int loop_depth;
} Verifier;

/* The operands that each op takes, whether it has a result, and whether it has a `size`. */
static const struct {
    int fewest, most;
    bool has_result, has_size;
} forms[] = {
    [LOOP_PARAMETER] = {0, 0, true, false}, [LOOP_CONSTANT] = {0, 0, true, false},
    [LOOP_SIZE] = {0, 0, true, true},       [LOOP_BIND] = {1, 1, false, false},
    [LOOP_ELEMENT] = {1, 3, true, false},   [LOOP_REINTERPRET] = {1, 1, true, false},
    [LOOP_SPLAT] = {1, 1, true, false},     [LOOP_RAMP] = {0, 0, true, false},
    [LOOP_SHUFFLE] = {2, 2, true, false},   [LOOP_INSERT] = {2, 2, true, false},
    [LOOP_REDUCE] = {1, 1, true, false},    [LOOP_DOT] = {3, 3, true, false},
    [LOOP_BLOCK_DOT] = {3, 3, true, false}, [LOOP_LOAD] = {1, 2, true, true},
    [LOOP_STORE] = {2, 3, false, true},     [LOOP_GATHER] = {2, 3, true, true},
    [LOOP_PREFETCH] = {1, 1, false, true},  [LOOP_OFFSET] = {1, 1, true, true},
    [LOOP_LOCAL] = {0, 0, true, false},     [LOOP_ADDRESS] = {0, 0, true, false},
    [LOOP_VARIABLE] = {1, 1, true, false},  [LOOP_GET] = {1, 1, true, false},
    [LOOP_SET] = {2, 2, false, false},      [LOOP_FOR] = {0, 0, false, true},
    [LOOP_IF] = {0, 0, false, true},        [LOOP_BREAK] = {0, 0, false, false},
    [LOOP_RETURN] = {0, 1, false, false},   [LOOP_CALL] = {0, INT_MAX, true, false},
};

static bool expect(Verifier *v, bool holds, const char *problem)
{
    if (holds || v->problem)
        return holds;
    Context *context = v->module->context;
    const Instruction *x = v->at;
    if (x) {
        const char *name =
            x->op == LOOP_ELEMENT ? element_info(x->element)->name : loop_op_name(x->op);
        problem = x->type.kind == LOOP_VOID
                      ? format_string(context, "%s %s", name, problem)
                      : format_string(context, "%%%d = %s %s", x->id, name, problem);
    }
    v->problem = format_string(context, "in @%s: %s", v->function->name, problem);
    return false;
}

static bool same_type(LoopType a, LoopType b)
{
    return a.kind == b.kind &&
           (a.kind != LOOP_NUMBER || (a.dtype == b.dtype && a.lanes == b.lanes));
}

static bool is_integer(LoopType type)
{
    return type.kind == LOOP_NUMBER && dtype_is_integer(type.dtype);
}

static bool is_countable(LoopType type)
{
    return type.kind == LOOP_NUMBER && type.lanes == 1 && !dtype_is_float(type.dtype);
}

static bool is_mask(LoopType type, int lanes)
{
    return same_type(type, loop_type(DTYPE_BOOL, 1)) ||
           same_type(type, loop_type(DTYPE_BOOL, lanes));
}

static bool is_power_of_two(int64_t number)
{
    return number > 0 && !(number & (number - 1));
}

/* Loops have these beside the graph's, for a target with half-precision arithmetic. */
static bool is_half_arithmetic(const Instruction *x)
{
    return x->type.dtype == DTYPE_F16 &&
           (x->element == ELEMENT_MULADD || x->element == ELEMENT_ADD ||
            x->element == ELEMENT_MIN || x->element == ELEMENT_MAX);
}

static bool element_is_typed(const Instruction *x)
{
    const ElementInfo *info = element_info(x->element);
    LoopType type = x->operands[x->operand_count - 1]->type;
    bool selects = x->element == ELEMENT_SELECT;
    if (x->operand_count != info->arity || (selects && !is_mask(x->operands[0]->type, type.lanes)))
        return false;
    for (int i = selects; i < x->operand_count; i++)
        if (!same_type(x->operands[i]->type, type))
            return false;
    if (type.kind == LOOP_POINTER
            ? !selects && x->element != ELEMENT_EQ && x->element != ELEMENT_NE
            : !element_accepts(x->element, type.dtype) && !is_half_arithmetic(x))
        return false;
    if (x->element == ELEMENT_CAST || x->element == ELEMENT_BITCAST)
        return same_type(x->type, loop_type(x->type.dtype, type.lanes)) &&
               (x->element == ELEMENT_CAST ||
                dtype_bytes(x->type.dtype) == dtype_bytes(type.dtype));
    return same_type(x->type, info->gives_bool ? loop_type(DTYPE_BOOL, type.lanes) : type);
}

static bool lanes_are_typed(const Instruction *x, const LoopType *in)
{
    LoopType out = x->type, lane = loop_type(out.dtype, 1);
    if (out.kind != LOOP_NUMBER || (x->operand_count && in[0].kind != LOOP_NUMBER))
        return false;
    switch (x->op) {
    case LOOP_REINTERPRET:
        return out.dtype != DTYPE_BOOL && in[0].dtype != DTYPE_BOOL &&
               out.lanes * dtype_bytes(out.dtype) == in[0].lanes * dtype_bytes(in[0].dtype);
    case LOOP_SPLAT:
        return same_type(in[0], lane);
    case LOOP_RAMP:
        return is_integer(out);
    case LOOP_SHUFFLE:
        for (int i = 0; i < out.lanes; i++)
            if (x->picks[i] < 0 || x->picks[i] >= 2 * in[0].lanes)
                return false;
        return same_type(in[0], in[1]) && in[0].dtype == out.dtype;
    case LOOP_INSERT:
        return same_type(in[0], out) && same_type(in[1], lane) && x->number >= 0 &&
               x->number < out.lanes;
    case LOOP_REDUCE:
        return out.lanes == 1 && in[0].dtype == out.dtype &&
               element_accepts(x->element, out.dtype) &&
               (x->element == ELEMENT_ADD || x->element == ELEMENT_MUL ||
                x->element == ELEMENT_MIN || x->element == ELEMENT_MAX);
    case LOOP_BLOCK_DOT:
        return same_type(out, loop_type(DTYPE_I32, 4)) && same_type(in[0], out) &&
               same_type(in[1], loop_type(DTYPE_I8, 16)) && same_type(in[1], in[2]);
    default:
        return (out.dtype == DTYPE_I32 ||
                (out.dtype == DTYPE_I16 && out.lanes > 1 && in[1].lanes == 2 * out.lanes)) &&
               same_type(in[0], out) && is_integer(in[1]) && is_integer(in[2]) &&
               dtype_bytes(in[1].dtype) <= 2 && dtype_bytes(in[2].dtype) <= 2 &&
               in[1].lanes == in[2].lanes && in[1].lanes % out.lanes == 0;
    }
}

static bool access_is_typed(const Instruction *x, const LoopType *in)
{
    LoopType moved = x->op == LOOP_STORE ? in[1] : x->type;
    int mask = x->op == LOOP_LOAD ? 1 : 2;
    if (x->op == LOOP_GATHER &&
        (moved.kind != LOOP_NUMBER || !is_integer(in[1]) || in[1].lanes != moved.lanes))
        return false;
    return in[0].kind == LOOP_POINTER &&
           (x->operand_count <= mask || is_mask(in[mask], moved.lanes)) &&
           (!x->number || is_power_of_two(x->number));
}

static bool call_is_typed(const Instruction *x)
{
    const LoopFunction *callee = x->function;
    if (!callee)
        return x->name;
    for (int i = 0; i < x->operand_count && i < callee->parameters.count; i++)
        if (!same_type(x->operands[i]->type, callee->parameters.items[i]->type))
            return false;
    return x->operand_count == callee->parameters.count && same_type(x->type, callee->result);
}

static bool is_typed(const Verifier *v, const Instruction *x)
{
    LoopType in[3] = {{0}};
    for (int i = 0; i < x->operand_count && i < (int)COUNT_OF(in); i++)
        in[i] = x->operands[i]->type;
    bool gives_pointer = x->type.kind == LOOP_POINTER;
    switch (x->op) {
    case LOOP_CONSTANT:
        return !gives_pointer || x->scalar.integer == 0;
    case LOOP_SIZE:
        return is_countable(x->type);
    case LOOP_BIND:
        return is_countable(in[0]);
    case LOOP_ELEMENT:
        return element_is_typed(x);
    case LOOP_LOAD:
    case LOOP_STORE:
    case LOOP_GATHER:
        return access_is_typed(x, in);
    case LOOP_PREFETCH:
        return in[0].kind == LOOP_POINTER;
    case LOOP_OFFSET:
        return in[0].kind == LOOP_POINTER && gives_pointer;
    case LOOP_LOCAL:
        return gives_pointer && x->number >= 0;
    case LOOP_ADDRESS:
        return gives_pointer && (x->function || x->data || x->name);
    case LOOP_VARIABLE:
    case LOOP_GET:
        return same_type(x->type, in[0]);
    case LOOP_SET:
        return same_type(in[0], in[1]);
    case LOOP_FOR:
        return x->number > 0;
    case LOOP_RETURN:
        return same_type(x->operand_count ? in[0] : loop_void_type(), v->function->result);
    case LOOP_CALL:
        return call_is_typed(x);
    case LOOP_PARAMETER:
    case LOOP_IF:
    case LOOP_BREAK:
        return true;
    default:
        return lanes_are_typed(x, in);
    }
}

static void check_leaf(Size leaf, void *data)
{
    Verifier *v = data;
    int i = v->symbols.count - 1;
    while (i >= 0 && v->symbols.items[i] != leaf)
        i--;
    expect(v, i >= 0, "uses a symbol where it is not bound");
}

static bool check_form(Verifier *v, const Instruction *x)
{
    bool has_result = x->type.kind != LOOP_VOID;
    bool may_be_partial = x->op == LOOP_LOAD || x->op == LOOP_STORE;
    return expect(v,
                  x->operand_count >= forms[x->op].fewest && x->operand_count <= forms[x->op].most,
                  "has the wrong number of operands") &&
           expect(v, x->op == LOOP_CALL || has_result == forms[x->op].has_result,
                  has_result ? "gives no result" : "needs a result") &&
           expect(v, !x->size == !forms[x->op].has_size && (may_be_partial || !x->active),
                  "has the wrong sizes") &&
           expect(v, is_power_of_two(x->type.lanes), "has lanes that are no power of two");
}

static bool check_operands(Verifier *v, const Instruction *x)
{
    for (int i = 0; i < x->operand_count; i++) {
        const Instruction *operand = x->operands[i];
        bool wants_variable = i == 0 && (x->op == LOOP_GET || x->op == LOOP_SET);
        if (!expect(v,
                    operand->id < v->function->instruction_count &&
                        v->visible[operand->id] == operand && operand->type.kind != LOOP_VOID,
                    "uses a value where it is not defined") ||
            !expect(v, wants_variable == (operand->op == LOOP_VARIABLE),
                    wants_variable ? "needs a variable" : "uses a variable without get"))
            return false;
    }
    const Size sizes[] = {x->size, x->end, x->active};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (sizes[i])
            size_visit_leaves(sizes[i], check_leaf, v);
    return true;
}

static bool check_block(Verifier *v, const Block *block);

/* Gives whether it always returns. */
static bool check_instruction(Verifier *v, const Instruction *x, bool is_last)
{
    v->at = x;
    if (!check_form(v, x) || !check_operands(v, x) ||
        !expect(v, is_typed(v, x), "has types or numbers that do not fit"))
        return false;
    expect(v, is_last || (x->op != LOOP_BREAK && x->op != LOOP_RETURN), "is not last in its block");
    expect(v, x->op != LOOP_BREAK || v->loop_depth, "is outside any loop");
    if (x->symbol)
        PUSH(v->module->context, v->symbols, x->symbol);
    if (x->op == LOOP_FOR) {
        v->loop_depth++;
        check_block(v, x->blocks[0]);
        v->loop_depth--;
        v->symbols.count--;
    } else if (x->op == LOOP_IF) {
        bool first_returns = check_block(v, x->blocks[0]);
        return check_block(v, x->blocks[1]) && first_returns;
    }
    v->visible[x->id] = x;
    return x->op == LOOP_RETURN;
}

static bool check_block(Verifier *v, const Block *block)
{
    int outer_symbols = v->symbols.count;
    bool returns = false;
    for (int i = 0; i < block->count && !v->problem; i++)
        returns |= check_instruction(v, block->items[i], i == block->count - 1);
    for (int i = 0; i < block->count; i++)
        v->visible[block->items[i]->id] = NULL;
    v->symbols.count = outer_symbols;
    return returns;
}

const char *loop_module_verify(const LoopModule *module)
{
    for (int i = 0; i < module->data.count; i++)
        if (!is_power_of_two(module->data.items[i]->alignment))
            return format_string(module->context, "the alignment of @%s is no power of two",
                                 module->data.items[i]->name);
    Verifier v = {.module = module};
    for (int i = 0; i < module->functions.count && !v.problem; i++) {
        const LoopFunction *function = v.function = module->functions.items[i];
        v.visible = NEW_ARRAY(module->context, const Instruction *, function->instruction_count);
        for (int k = 0; k < function->parameters.count; k++)
            check_instruction(&v, function->parameters.items[k], false);
        bool returns = check_block(&v, &function->body);
        v.at = NULL;
        expect(&v, returns || function->result.kind == LOOP_VOID, "it may end without a return");
    }
    return v.problem;
}

void loop_module_verify_or_abort(const LoopModule *module)
{
    const char *problem = loop_module_verify(module);
    if (problem)
        assertion_failed(problem, __FILE__, __LINE__);
}
