/* The body of a C function: a declaration for each lane of each value, and structured control. */
#include "codegen/c/printer.h"

#include <inttypes.h>
#include <string.h>

#define FORMAT(...) format_string(p->context, __VA_ARGS__)
#define LINE(...) text_print(&p->code, "%*s%s\n", 4 * p->depth, "", FORMAT(__VA_ARGS__))

const char *c_global_name(CPrinter *p, const char *name, bool is_exported)
{
    return is_exported ? name : FORMAT("%s_%s", p->prefix, name);
}

static const char *access_name(LoopType type)
{
    return type.kind == LOOP_POINTER ? "pointer" : dtype_name(type.dtype);
}

/* The condition under which a lane of a load, store or gather is touched, or NULL for always. */
static const char *lane_condition(CPrinter *p, const Instruction *x, int mask_operand, int lane)
{
    const char *mask =
        x->operand_count > mask_operand ? c_lane(p, x->operands[mask_operand], lane) : NULL;
    if (!x->active || size_range(x->active).low > lane)
        return mask;
    const char *is_active = FORMAT("%s > %d", c_size(p, x->active), lane);
    return mask ? FORMAT("%s && %s", is_active, mask) : is_active;
}

static const char *read_lane(CPrinter *p, const Instruction *x, int lane)
{
    bool is_gather = x->op == LOOP_GATHER;
    const char *index =
        is_gather ? FORMAT("%s + (intptr_t)%s", c_size(p, x->size), c_lane(p, x->operands[1], lane))
                  : c_size(p, size_add_int(x->size, lane));
    const char *load =
        FORMAT("load_%s(%s, %s)", access_name(x->type), c_lane(p, x->operands[0], 0), index);
    const char *condition = lane_condition(p, x, is_gather ? 2 : 1, lane);
    return condition ? FORMAT("%s ? %s : 0", condition, load) : load;
}

static void print_store(CPrinter *p, const Instruction *x)
{
    const Instruction *value = x->operands[1];
    for (int lane = 0; lane < value->type.lanes; lane++) {
        const char *condition = lane_condition(p, x, 2, lane);
        const char *store =
            FORMAT("store_%s(%s, %s, %s);", access_name(value->type), c_lane(p, x->operands[0], 0),
                   c_size(p, size_add_int(x->size, lane)), c_lane(p, value, lane));
        LINE("%s", condition ? FORMAT("if (%s) { %s }", condition, store) : store);
    }
}

/* Reads a lane of another type out of the bytes of the operand's lanes. */
static const char *reinterpret_lane(CPrinter *p, const Instruction *x, int lane)
{
    const Instruction *source = x->operands[0];
    Text lanes = text_new(p->context);
    for (int i = 0; i < source->type.lanes; i++)
        text_print(&lanes, "%s%s", i ? ", " : "", c_lane(p, source, i));
    return FORMAT("load_%s((const char *)(const %s[]){%s}, %d)", access_name(x->type),
                  c_type(source->type), lanes.data, lane);
}

static const char *element_lane(CPrinter *p, const Instruction *x, int lane)
{
    if (x->element == ELEMENT_BITCAST)
        return reinterpret_lane(p, x, lane);
    const char *operands[3] = {0};
    for (int i = 0; i < x->operand_count; i++)
        operands[i] = c_lane(p, x->operands[i], lane);
    DType dtype = x->operands[x->operand_count - 1]->type.dtype;
    return x->element == ELEMENT_CAST ? c_cast(p, x->type.dtype, dtype, operands[0])
                                      : c_element(p, x->element, dtype, operands);
}

static const char *dot_lane(CPrinter *p, const Instruction *x, int lane)
{
    int group = x->operands[1]->type.lanes / x->type.lanes;
    Text sum = text_new(p->context);
    text_print(&sum, "(uint32_t)%s", c_lane(p, x->operands[0], lane));
    for (int i = lane * group; i < (lane + 1) * group; i++)
        text_print(&sum, " + (uint32_t)%s * (uint32_t)%s", c_lane(p, x->operands[1], i),
                   c_lane(p, x->operands[2], i));
    return FORMAT("(%s)(%s)", c_type(x->type), sum.data);
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static void declare_once(CPrinter *p, const char *name, const char *declaration)
{
    if (!table_get_string(p->declared, name))
        text_print(&p->declarations, "extern %s;\n", declaration);
    table_set_string(p->declared, name, name);
}

/* Notes where a function that is called by name will come from. */
static void provide(CPrinter *p, const Instruction *call)
{
    const char *name = call->name;
    if (!strcmp(name, "ingot_fft_i32")) {
        p->uses_fixed_fft = true;
    } else if (starts_with(name, "ingot_fft_")) {
        p->uses_fft = true;
    } else if (starts_with(name, "ingot_sort_")) {
        p->uses_sort = true;
    } else if (starts_with(name, "ingot_factor_")) {
        p->uses_factor = true;
    } else if (starts_with(name, "ingot_")) {
        p->uses_runtime = true;
    } else if (strcmp(name, "memcpy") != 0 && strcmp(name, "memmove") != 0 &&
               strcmp(name, "memset") != 0) {
        Text types = text_new(p->context);
        for (int i = 0; i < call->operand_count; i++)
            text_print(&types, "%s%s", i ? ", " : "", c_type(call->operands[i]->type));
        declare_once(
            p, name,
            FORMAT("%s %s(%s)", c_type(call->type), name, types.length ? types.data : "void"));
    }
}

static const char *call_text(CPrinter *p, const Instruction *x)
{
    if (x->name)
        provide(p, x);
    Text call = text_new(p->context);
    text_print(&call, "%s%s(", x->type.kind == LOOP_POINTER ? "(Pointer)" : "",
               x->name ? x->name : c_global_name(p, x->function->name, x->function->is_exported));
    for (int i = 0; i < x->operand_count; i++) {
        const Instruction *argument = x->operands[i];
        const LoopFunction *function = argument->op == LOOP_ADDRESS ? argument->function : NULL;
        text_print(&call, "%s", i ? ", " : "");
        if (function && x->name)
            text_print(&call, "%s", c_global_name(p, function->name, function->is_exported));
        else
            text_print(&call, "%s%s", argument->type.kind == LOOP_POINTER ? "(void *)" : "",
                       c_lane(p, argument, 0));
    }
    text_print(&call, ")");
    return call.data;
}

static const char *address_text(CPrinter *p, const Instruction *x)
{
    if (x->function)
        return FORMAT("(Pointer)(uintptr_t)%s",
                      c_global_name(p, x->function->name, x->function->is_exported));
    if (x->name)
        declare_once(p, x->name, FORMAT("const uint64_t %s[]", x->name));
    return FORMAT("(Pointer)%s",
                  x->name ? x->name : c_global_name(p, x->data->name, x->data->is_exported));
}

static const char *lane_text(CPrinter *p, const Instruction *x, int lane)
{
    switch (x->op) {
    case LOOP_CONSTANT:
        return c_constant(p, x->type, x->scalar);
    case LOOP_SIZE:
        if (x->type.dtype == DTYPE_BOOL)
            return FORMAT("%s != 0", c_size(p, x->size));
        return FORMAT("(%s)%s", c_type(x->type), c_size(p, x->size));
    case LOOP_ELEMENT:
        return element_lane(p, x, lane);
    case LOOP_REINTERPRET:
        return reinterpret_lane(p, x, lane);
    case LOOP_RAMP:
        return c_constant(p, x->type, scalar_from_int(x->type.dtype, lane));
    case LOOP_SHUFFLE: {
        int width = x->operands[0]->type.lanes;
        return c_lane(p, x->operands[x->picks[lane] / width], x->picks[lane] % width);
    }
    case LOOP_INSERT:
        return c_lane(p, x->operands[lane == x->number], lane);
    case LOOP_DOT:
        return dot_lane(p, x, lane);
    case LOOP_LOAD:
    case LOOP_GATHER:
        return read_lane(p, x, lane);
    case LOOP_OFFSET:
        return FORMAT("offset_by(%s, %s)", c_lane(p, x->operands[0], 0), c_size(p, x->size));
    case LOOP_LOCAL:
        LINE("uint64_t local%d[%" PRId64 "] = {0};", x->id, max_int(1, divide_up(x->number, 8)));
        return FORMAT("(Pointer)local%d", x->id);
    case LOOP_ADDRESS:
        return address_text(p, x);
    case LOOP_CALL:
        return call_text(p, x);
    default: /* a copy, or the first lane of a reduction */
        return c_lane(p, x->operands[0], lane);
    }
}

/* Names a lane without counting that as reading it. */
static const char *destination(CPrinter *p, const Instruction *x, int lane)
{
    bool was_read = p->is_read[x->id];
    const char *name = c_lane(p, x, lane);
    p->is_read[x->id] = was_read;
    return name;
}

static void print_value(CPrinter *p, const Instruction *x)
{
    for (int lane = 0; lane < x->type.lanes; lane++) {
        const char *value = lane_text(p, x, lane);
        LINE("%s %s = %s;", c_type(x->type), destination(p, x, lane), value);
    }
    for (int lane = 1; x->op == LOOP_REDUCE && lane < x->operands[0]->type.lanes; lane++) {
        const char *operands[] = {destination(p, x, 0), c_lane(p, x->operands[0], lane)};
        LINE("%s = %s;", operands[0], c_element(p, x->element, x->type.dtype, operands));
    }
}

static void print_block(CPrinter *p, const Block *block);

static const char *define_symbol(CPrinter *p, const Instruction *x)
{
    const char *name = FORMAT("s%d", x->id);
    table_set_pointer(p->symbols, x->symbol, name);
    return name;
}

static void print_bind(CPrinter *p, const Instruction *x)
{
    Range range = size_range(x->symbol);
    bool is_wide =
        (range.low < INT32_MIN || range.high > INT32_MAX) &&
        (dtype_bytes(x->operands[0]->type.dtype) == 8 || x->operands[0]->type.dtype == DTYPE_U32);
    const char *type = is_wide ? "int64_t" : "intptr_t";
    LINE("%s %s = (%s)%s;", type, define_symbol(p, x), type, c_lane(p, x->operands[0], 0));
    LINE("(void)s%d;", x->id);
}

static void print_for(CPrinter *p, const Instruction *x)
{
    const char *begin = c_size(p, x->size);
    const char *end = c_size(p, x->end);
    const char *counter = define_symbol(p, x);
    LINE("for (intptr_t %s = %s; %s < %s; %s += %" PRId64 ") {", counter, begin, counter, end,
         counter, x->number);
    print_block(p, x->blocks[0]);
    LINE("}");
}

static void print_if(CPrinter *p, const Instruction *x)
{
    LINE("if (%s != 0) {", c_size(p, x->size));
    print_block(p, x->blocks[0]);
    if (x->blocks[1]->count > 0) {
        LINE("} else {");
        print_block(p, x->blocks[1]);
    }
    LINE("}");
}

static void print_statement(CPrinter *p, const Instruction *x)
{
    switch (x->op) {
    case LOOP_BIND:
        print_bind(p, x);
        break;
    case LOOP_STORE:
        print_store(p, x);
        break;
    case LOOP_SET:
        for (int lane = 0; lane < x->operands[0]->type.lanes; lane++)
            LINE("%s = %s;", destination(p, x->operands[0], lane), c_lane(p, x->operands[1], lane));
        break;
    case LOOP_FOR:
        print_for(p, x);
        break;
    case LOOP_IF:
        print_if(p, x);
        break;
    case LOOP_BREAK:
        LINE("break;");
        break;
    case LOOP_RETURN:
        if (x->operand_count == 0)
            LINE("return;");
        else
            LINE("return %s%s;", x->operands[0]->type.kind == LOOP_POINTER ? "(void *)" : "",
                 c_lane(p, x->operands[0], 0));
        break;
    case LOOP_CALL:
        LINE("%s;", call_text(p, x));
        break;
    default:
        ASSERT(x->op == LOOP_PREFETCH);
    }
}

static void excuse_unread(CPrinter *p, const Block *block)
{
    for (int i = 0; i < block->count; i++) {
        const Instruction *x = block->items[i];
        if (x->type.kind != LOOP_VOID && (!p->is_read[x->id] || x->type.lanes > 1))
            for (int lane = 0; lane < x->type.lanes; lane++)
                LINE("(void)%s;", c_lane(p, x, lane));
    }
}

/* A symbol that a block binds again has its outer name once the block ends. */
static void print_block(CPrinter *p, const Block *block)
{
    const char **outer_names = NEW_ARRAY(p->context, const char *, block->count);
    p->depth++;
    for (int i = 0; i < block->count; i++) {
        const Instruction *x = block->items[i];
        if (x->symbol)
            outer_names[i] = table_get_pointer(p->symbols, x->symbol);
        (x->type.kind == LOOP_VOID ? print_statement : print_value)(p, x);
    }
    excuse_unread(p, block);
    p->depth--;
    for (int i = block->count - 1; i >= 0; i--)
        if (outer_names[i])
            table_set_pointer(p->symbols, block->items[i]->symbol, outer_names[i]);
}

/* The parameters are called p0, p1 and so on. */
void c_print_body(CPrinter *p, const LoopFunction *function)
{
    p->is_read = NEW_ARRAY(p->context, bool, function->instruction_count);
    p->symbols = table_new(p->context);
    LINE("{");
    p->depth++;
    for (int i = 0; i < function->parameters.count; i++) {
        const Instruction *x = function->parameters.items[i];
        ASSERT(x->type.lanes == 1);
        LINE("%s v%d = (%s)p%d;", c_type(x->type), x->id, c_type(x->type), i);
    }
    excuse_unread(p, &function->parameters);
    p->depth--;
    print_block(p, &function->body);
    LINE("}");
}
