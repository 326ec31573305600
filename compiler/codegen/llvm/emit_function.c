/* Translates a module's data, functions and control flow. Variables become stack slots, which LLVM
 * then keeps in registers. */
#include "codegen/llvm/emitter.h"

#include <string.h>

static LLVMTypeRef value_type(Emitter *e, LoopType type)
{
    if (type.kind == LOOP_NUMBER)
        return number_type(e, type.dtype, type.lanes);
    return type.kind == LOOP_POINTER ? e->pointer_type : LLVMVoidTypeInContext(e->llvm);
}

LLVMValueRef emit_constant(Emitter *e, LoopType type, Scalar value)
{
    LLVMValueRef zero = LLVMConstNull(value_type(e, type));
    if (type.kind == LOOP_POINTER)
        return zero;
    if (LLVMGetTypeKind(element_type_of(zero)) != LLVMIntegerTypeKind)
        return real_like(zero, value.real);
    if (!dtype_is_float(type.dtype))
        return integer_like(zero, value.integer);
    int16_t bits = 0;
    scalar_store(type.dtype, &bits, 0, value);
    return integer_like(zero, bits);
}

/* The weights are defined in the same library, so they need no global offset table. */
static LLVMValueRef outside_symbol(Emitter *e, const char *name)
{
    LLVMValueRef symbol = LLVMGetNamedFunction(e->module, name);
    symbol = symbol ? symbol : LLVMGetNamedGlobal(e->module, name);
    if (symbol)
        return symbol;
    symbol = LLVMAddGlobal(e->module, LLVMArrayType2(integer_type(e, 8), 0), name);
    const char *last_word = strrchr(name, '_');
    if (last_word && strcmp(last_word, "_weights") == 0)
        LLVMSetVisibility(symbol, LLVMHiddenVisibility);
    return symbol;
}

static LLVMValueRef emit_symbol_address(Emitter *e, const Instruction *x)
{
    if (x->name)
        return outside_symbol(e, x->name);
    LLVMValueRef global = x->data ? table_get_pointer(e->globals, x->data)
                                  : table_get_pointer(e->globals, x->function);
    ASSERT(global);
    return global;
}

static LLVMValueRef emit_call(Emitter *e, const Instruction *x, LLVMValueRef *arguments)
{
    if (x->name)
        return build_call(e, value_type(e, x->type), x->name, x->operand_count, arguments);
    LLVMValueRef function = emit_symbol_address(e, x);
    return LLVMBuildCall2(e->builder, LLVMGlobalGetValueType(function), function, arguments,
                          (unsigned)x->operand_count, "");
}

static LLVMValueRef emit_local(Emitter *e, int64_t bytes)
{
    LLVMValueRef slot = build_stack_slot(e, LLVMArrayType2(integer_type(e, 8), (uint64_t)bytes));
    LLVMSetAlignment(slot, 2 * (unsigned)e->target->pointer_bytes);
    return slot;
}

static void emit_prefetch(Emitter *e, LLVMValueRef address)
{
    enum { READ = 0, ALL_LEVELS = 3, DATA = 1 };
    LLVMValueRef arguments[] = {address, lane_number(e, READ), lane_number(e, ALL_LEVELS),
                                lane_number(e, DATA)};
    if (e->target->l1_bytes)
        build_simple_intrinsic(e, "llvm.prefetch", 4, arguments);
}

static void emit_block(Emitter *e, const Block *block);

static void emit_for(Emitter *e, const Instruction *loop)
{
    LLVMValueRef first = emit_size(e, loop->size, e->index_type);
    LLVMValueRef end = emit_size(e, loop->end, e->index_type);
    LLVMValueRef is_entered = size_range(loop->size).high < size_range(loop->end).low
                                  ? LLVMConstAllOnes(integer_type(e, 1))
                                  : LLVMBuildICmp(e->builder, LLVMIntSLT, first, end, "");
    Size step = size_constant(e->context, loop->number);
    Size span = size_sub(loop->end, loop->size);
    if (!size_is(size_mod(span, step), 0))
        end = emit_size(e, size_add(loop->size, size_mul(size_div_up(span, step), step)),
                        e->index_type);
    LLVMValueRef guard = begin_branch(e, is_entered);
    LLVMBasicBlockRef outer_exit = e->loop_exit;
    e->loop_exit = LLVMGetSuccessor(guard, 1);
    e->loop_depth++;

    LLVMValueRef counter = begin_loop(e, first);
    bind_symbol(e, loop->symbol, counter, true);
    emit_block(e, loop->blocks[0]);
    end_loop(e, counter, loop->number, end, e->loop_exit);

    e->bindings.count--;
    e->loop_depth--;
    e->loop_exit = outer_exit;
}

static void emit_if(Emitter *e, const Instruction *x)
{
    LLVMValueRef branch = begin_branch(e, emit_size(e, x->size, integer_type(e, 1)));
    LLVMBasicBlockRef join = new_block(e);
    for (unsigned side = 0; side < 2; side++) {
        LLVMPositionBuilderAtEnd(e->builder, LLVMGetSuccessor(branch, side));
        emit_block(e, x->blocks[side]);
        LLVMBuildBr(e->builder, join);
    }
    LLVMPositionBuilderAtEnd(e->builder, join);
}

/* What follows goes in a block that nothing reaches, so that every block can be closed alike. */
static void emit_jump(Emitter *e, const Instruction *x, const LLVMValueRef *operands)
{
    if (x->op == LOOP_BREAK)
        LLVMBuildBr(e->builder, e->loop_exit);
    else if (x->operand_count == 1)
        LLVMBuildRet(e->builder, operands[0]);
    else
        LLVMBuildRetVoid(e->builder);
    LLVMPositionBuilderAtEnd(e->builder, new_block(e));
}

static void emit_statement(Emitter *e, const Instruction *x, const LLVMValueRef *operands)
{
    switch (x->op) {
    case LOOP_BIND:
        bind_symbol(e, x->symbol, operands[0],
                    dtype_kind(x->operands[0]->type.dtype) == KIND_SIGNED);
        break;
    case LOOP_STORE:
        emit_store(e, x);
        break;
    case LOOP_PREFETCH:
        emit_prefetch(e, emit_address(e, operands[0], x->size, 1));
        break;
    case LOOP_SET:
        LLVMBuildStore(e->builder, operands[1], operands[0]);
        break;
    case LOOP_FOR:
        emit_for(e, x);
        break;
    case LOOP_IF:
        emit_if(e, x);
        break;
    case LOOP_BREAK:
    case LOOP_RETURN:
        emit_jump(e, x, operands);
        break;
    default:
        UNREACHABLE();
    }
}

static LLVMValueRef emit_elementwise(Emitter *e, const Instruction *x, LLVMValueRef *operands)
{
    LLVMValueRef pinned =
        x->element == ELEMENT_MULADD ? emit_pinned_multiply_add(e, x, operands) : NULL;
    if (!pinned && x->element == ELEMENT_MULADD)
        pinned = emit_pinned_integer_product(e, x->operands[0], x->operands[1], x->operands[2]);
    if (pinned)
        return pinned;
    if (x->element == ELEMENT_CAST)
        return emit_cast(e, x);
    if (x->element == ELEMENT_BITCAST)
        return LLVMBuildBitCast(e->builder, operands[0], value_type(e, x->type), "");
    return emit_element(e, x->element, x->operands[x->operand_count - 1]->type.dtype, operands);
}

static LLVMValueRef emit_instruction(Emitter *e, const Instruction *x, LLVMValueRef *operands)
{
    LLVMTypeRef type = value_type(e, x->type);
    switch (x->op) {
    case LOOP_CONSTANT:
        return emit_constant(e, x->type, x->scalar);
    case LOOP_SIZE:
        return emit_size(e, x->size, type);
    case LOOP_ELEMENT:
        return emit_elementwise(e, x, operands);
    case LOOP_REINTERPRET:
        return LLVMBuildBitCast(e->builder, operands[0], type, "");
    case LOOP_SPLAT:
        return build_splat(e, operands[0], x->type.lanes);
    case LOOP_RAMP:
        return build_ramp(e, number_type(e, x->type.dtype, 1), x->type.lanes);
    case LOOP_SHUFFLE:
        return build_shuffle(e, operands[0], operands[1], x->type.lanes, x->picks);
    case LOOP_INSERT:
        return build_overlay(e, operands[0], (int)x->number, operands[1]);
    case LOOP_REDUCE:
        return emit_reduce(e, x->element, x->type.dtype, operands[0]);
    case LOOP_DOT:
    case LOOP_BLOCK_DOT:
        return emit_dot(e, x);
    case LOOP_LOAD:
        return emit_load(e, x);
    case LOOP_GATHER:
        return emit_gather(e, x);
    case LOOP_OFFSET:
        return emit_address(e, operands[0], x->size, 1);
    case LOOP_LOCAL:
        return emit_local(e, x->number);
    case LOOP_ADDRESS:
        return emit_symbol_address(e, x);
    case LOOP_VARIABLE: {
        LLVMValueRef slot = build_stack_slot(e, type);
        LLVMBuildStore(e->builder, operands[0], slot);
        return slot;
    }
    case LOOP_GET:
        return LLVMBuildLoad2(e->builder, type, operands[0], "");
    case LOOP_CALL:
        return emit_call(e, x, operands);
    default:
        emit_statement(e, x, operands);
        return NULL;
    }
}

static void emit_block(Emitter *e, const Block *block)
{
    int outer_bindings = e->bindings.count;
    const Reload *reloads = find_reloads(e, block);
    note_for_pinning(e, NULL);
    for (int i = 0; i < block->count; i++) {
        const Instruction *x = block->items[i];
        if (reloads && reloads[i] != KEEP)
            emit_reload(e, x, reloads[i]);
        LLVMValueRef *operands = NEW_ARRAY(e->context, LLVMValueRef, x->operand_count);
        for (int k = 0; k < x->operand_count; k++) {
            operands[k] = e->values[x->operands[k]->id];
            ASSERT(operands[k]); /* or else it is defined in a block that has ended */
        }
        e->values[x->id] = emit_instruction(e, x, operands);
        note_for_pinning(e, x);
    }
    for (int i = 0; i < block->count; i++)
        e->values[block->items[i]->id] = NULL;
    e->bindings.count = outer_bindings;
    e->size_epoch++;
}

static const char *symbol_name(Emitter *e, const char *name, bool is_exported)
{
    const char *prefix = e->options.prefix;
    return is_exported || !prefix ? name : format_string(e->context, "%s%s", prefix, name);
}

static void define_data(Emitter *e, const LoopData *data)
{
    LLVMValueRef contents = LLVMConstStringInContext2(e->llvm, data->contents, data->bytes, true);
    LLVMValueRef global = LLVMAddGlobal(e->module, LLVMTypeOf(contents),
                                        symbol_name(e, data->name, data->is_exported));
    LLVMSetInitializer(global, contents);
    LLVMSetGlobalConstant(global, true);
    LLVMSetAlignment(global, (unsigned)data->alignment);
    LLVMSetLinkage(global, data->is_exported ? LLVMExternalLinkage : LLVMInternalLinkage);
    table_set_pointer(e->globals, data, global);
}

static void declare_function(Emitter *e, const LoopFunction *function)
{
    int count = function->parameters.count;
    LLVMTypeRef *parameters = NEW_ARRAY(e->context, LLVMTypeRef, count);
    for (int i = 0; i < count; i++)
        parameters[i] = value_type(e, function->parameters.items[i]->type);
    LLVMValueRef declared = LLVMAddFunction(
        e->module, symbol_name(e, function->name, function->is_exported),
        LLVMFunctionType(value_type(e, function->result), parameters, (unsigned)count, false));
    LLVMSetLinkage(declared, function->is_exported ? LLVMExternalLinkage : LLVMInternalLinkage);
    if (function->is_cold) {
        add_attribute(e, declared, "optsize");
        add_attribute(e, declared, "minsize");
    }
    table_set_pointer(e->globals, function, declared);
}

static void define_function(Emitter *e, const LoopFunction *function)
{
    LLVMValueRef declared = table_get_pointer(e->globals, function);
    e->values = NEW_ARRAY(e->context, LLVMValueRef, function->instruction_count);
    for (int i = 0; i < function->parameters.count; i++)
        e->values[function->parameters.items[i]->id] = LLVMGetParam(declared, (unsigned)i);
    LLVMPositionBuilderAtEnd(e->builder, LLVMAppendBasicBlockInContext(e->llvm, declared, ""));
    emit_block(e, &function->body);
    if (function->result.kind == LOOP_VOID)
        LLVMBuildRetVoid(e->builder);
    else
        LLVMBuildUnreachable(e->builder);
}

void emit_module(Emitter *e, const LoopModule *module)
{
    for (int i = 0; i < module->data.count; i++)
        define_data(e, module->data.items[i]);
    for (int i = 0; i < module->functions.count; i++)
        declare_function(e, module->functions.items[i]);
    for (int i = 0; i < module->functions.count; i++)
        define_function(e, module->functions.items[i]);
}
