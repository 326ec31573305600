/* Makes a vector function out of a scalar one in kernels/math.c.
 *
 * Those functions have no branch that depends on their arguments, so each instruction becomes the
 * same one on vectors. The primitives of kernels/math_primitives.h, which the bitcode only
 * declares, become what the target does best. */
#include "codegen/llvm/emitter.h"

#include <string.h>

enum { MOST_OPERANDS = 5 };

typedef struct {
    Emitter *e;
    int lanes;
    Table *values; /* scalar to vector */
} Widener;

static LLVMValueRef widened(Widener *w, LLVMValueRef scalar)
{
    if (LLVMIsAFunction(scalar))
        return scalar;
    if (LLVMIsConstant(scalar))
        return build_splat(w->e, scalar, w->lanes);
    return table_get_pointer(w->values, scalar);
}

static LLVMValueRef scale_piece(Emitter *e, const LLVMValueRef *x, const void *unused)
{
    (void)unused;
    enum { CURRENT_ROUNDING = 4 };
    int bits = lanes_of(x[0]) * element_bits_of(x[0]);
    const char *name = format_string(e->context, "llvm.x86.avx512.mask.scalef.%s.%d",
                                     element_bits_of(x[0]) == 32 ? "ps" : "pd", bits);
    LLVMValueRef all = LLVMConstAllOnes(integer_type(e, (int)max_int(8, lanes_of(x[0]))));
    LLVMValueRef arguments[] = {x[0], x[1], x[0], all, lane_number(e, CURRENT_ROUNDING)};
    return build_intrinsic(e, name, NULL, bits == 512 ? 5 : 4, arguments);
}

static LLVMValueRef emit_scale(Emitter *e, const LLVMValueRef *x)
{
    int words = element_bits_of(x[0]) / 32;
    int lanes = register_lanes(e, words * lanes_of(x[0])) / words;
    return build_in_pieces(e, lanes, 2, x, scale_piece, NULL);
}

static void expect_not_taken(Emitter *e, LLVMValueRef branch)
{
    const char *label = "branch_weights";
    LLVMMetadataRef weights[] = {LLVMMDStringInContext2(e->llvm, label, strlen(label)),
                                 LLVMValueAsMetadata(lane_number(e, 1)),
                                 LLVMValueAsMetadata(lane_number(e, 2000))};
    LLVMSetMetadata(branch, LLVMGetMDKindIDInContext(e->llvm, "prof", 4),
                    LLVMMetadataAsValue(e->llvm, LLVMMDNodeInContext2(e->llvm, weights, 3)));
}

/* unless_rare(usual, is_rare, routine, x, y). If any lane is rare, a loop calls the routine for
 * every lane. */
static LLVMValueRef emit_unless_rare(Emitter *e, const LLVMValueRef *operands)
{
    LLVMBuilderRef b = e->builder;
    int lanes = lanes_of(operands[0]);
    LLVMTypeRef type = LLVMTypeOf(operands[0]);
    LLVMTypeRef element = element_type_of(operands[0]);
    LLVMValueRef bits = LLVMBuildBitCast(b, operands[1], integer_type(e, lanes), "");
    LLVMValueRef branch = begin_branch(e, LLVMBuildIsNotNull(b, bits, ""));
    if (!LLVMIsConstant(bits))
        expect_not_taken(e, branch);

    LLVMValueRef slots[2];
    for (int i = 0; i < 2; i++) {
        slots[i] = build_stack_slot(e, type);
        LLVMSetAlignment(slots[i], 8);
        LLVMSetAlignment(LLVMBuildStore(b, operands[3 + i], slots[i]), 8);
    }
    LLVMValueRef lane = lanes > 1 ? begin_loop(e, lane_number(e, 0)) : lane_number(e, 0);
    LLVMValueRef places[2];
    LLVMValueRef arguments[2];
    for (int i = 0; i < 2; i++) {
        places[i] = LLVMBuildGEP2(b, element, slots[i], &lane, 1, "");
        arguments[i] = LLVMBuildLoad2(b, element, places[i], "");
    }
    LLVMBuildStore(b, build_call(e, element, name_of(operands[2]), 2, arguments), places[0]);
    if (lanes > 1)
        end_loop(e, lane, 1, lane_number(e, lanes), new_block(e));

    LLVMValueRef exact = LLVMBuildLoad2(b, type, slots[0], "");
    LLVMSetAlignment(exact, 8);
    return end_branch(e, branch, LLVMBuildSelect(b, operands[1], exact, operands[0], ""),
                      operands[0]);
}

static bool is_named(const char *name, const char *stem)
{
    return strncmp(name, stem, strlen(stem)) == 0 && name[strlen(stem)] == '_';
}

/* `name` ends in its type, as in "fused_f32". */
static LLVMValueRef emit_primitive(Widener *w, const char *name, const LLVMValueRef *operands)
{
    static const struct {
        const char *name;
        ElementOp op;
    } elementwise[] = {
        {"fused", ELEMENT_MULADD},
        {"choose", ELEMENT_SELECT},
        {"at_most", ELEMENT_MIN},
        {"at_least", ELEMENT_MAX},
    };
    Emitter *e = w->e;
    DType dtype = strstr(name, "_f64") ? DTYPE_F64 : DTYPE_F32;
    for (size_t i = 0; i < COUNT_OF(elementwise); i++)
        if (is_named(name, elementwise[i].name))
            return emit_element(e, elementwise[i].op, dtype, operands);
    if (is_named(name, "scale"))
        return emit_scale(e, operands);
    if (is_named(name, "unless_rare"))
        return emit_unless_rare(e, operands);

    ASSERT(is_named(name, "has_scale") || is_named(name, "has_fused"));
    bool has = is_named(name, "has_scale") ? e->target->simd == SIMD_AVX512
                                           : has_fused_multiply(e->target, dtype);
    return build_splat(e, LLVMConstInt(integer_type(e, 1), has, false), w->lanes);
}

static LLVMValueRef widen_call(Widener *w, LLVMValueRef call, LLVMValueRef *operands)
{
    LLVMValueRef callee = LLVMGetCalledValue(call);
    if (LLVMGetIntrinsicID(callee) == 0)
        return emit_primitive(w, name_of(callee), operands);

    /* Such as the flags of llvm.is.fpclass, which stay scalar. */
    int count = (int)LLVMGetNumArgOperands(call);
    for (int i = 1; i < count; i++)
        if (LLVMTypeOf(LLVMGetOperand(call, (unsigned)i)) != element_type_of(operands[0]))
            operands[i] = LLVMGetOperand(call, (unsigned)i);
    const char *name = name_of(callee);
    int untyped_length = (int)(strrchr(name, '.') - name);
    return build_simple_intrinsic(w->e, format_string(w->e->context, "%.*s", untyped_length, name),
                                  count, operands);
}

static LLVMValueRef widen_instruction(Widener *w, LLVMValueRef x)
{
    LLVMBuilderRef b = w->e->builder;
    LLVMValueRef operands[MOST_OPERANDS + 1] = {0};
    ASSERT(LLVMGetNumOperands(x) <= MOST_OPERANDS + 1);
    for (int i = 0; i < LLVMGetNumOperands(x); i++)
        operands[i] = widened(w, LLVMGetOperand(x, (unsigned)i));

    LLVMOpcode opcode = LLVMGetInstructionOpcode(x);
    switch (opcode) {
    case LLVMCall:
        return widen_call(w, x, operands);
    case LLVMFNeg:
        return LLVMBuildFNeg(b, operands[0], "");
    case LLVMFreeze:
        return LLVMBuildFreeze(b, operands[0], "");
    case LLVMICmp:
        return LLVMBuildICmp(b, LLVMGetICmpPredicate(x), operands[0], operands[1], "");
    case LLVMFCmp:
        return build_compare(w->e, LLVMGetFCmpPredicate(x), operands[0], operands[1]);
    case LLVMSelect:
        return LLVMBuildSelect(b, operands[0], operands[1], operands[2], "");
    default:
        if (LLVMIsACastInst(x))
            return LLVMBuildCast(b, opcode, operands[0], vector_type(LLVMTypeOf(x), w->lanes), "");
        ASSERT(LLVMIsABinaryOperator(x));
        return LLVMBuildBinOp(b, opcode, operands[0], operands[1], "");
    }
}

static LLVMValueRef incoming(LLVMValueRef phi, LLVMBasicBlockRef from)
{
    unsigned i = 0;
    while (LLVMGetIncomingBlock(phi, i) != from)
        i++;
    return LLVMGetIncomingValue(phi, i);
}

/* Follows the one path that the target's answers choose, and gives the function's result. */
static LLVMValueRef widen_from(Widener *w, LLVMBasicBlockRef block, LLVMBasicBlockRef previous)
{
    LLVMValueRef last = LLVMGetBasicBlockTerminator(block);
    for (LLVMValueRef x = LLVMGetFirstInstruction(block); x != last; x = LLVMGetNextInstruction(x))
        table_set_pointer(w->values, x,
                          LLVMIsAPHINode(x) ? widened(w, incoming(x, previous))
                                            : widen_instruction(w, x));
    if (LLVMIsAReturnInst(last))
        return widened(w, LLVMGetOperand(last, 0));
    LLVMValueRef condition = LLVMIsConditional(last) ? widened(w, LLVMGetCondition(last)) : NULL;
    ASSERT(!condition || LLVMIsConstant(condition));
    return widen_from(w, LLVMGetSuccessor(last, condition && LLVMIsNull(condition)), block);
}

static void define_widened(Emitter *e, LLVMValueRef function, LLVMValueRef scalar, int lanes)
{
    Widener w = {e, lanes, table_new(e->context)};
    for (unsigned i = 0; i < LLVMCountParams(scalar); i++)
        table_set_pointer(w.values, LLVMGetParam(scalar, i), LLVMGetParam(function, i));
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->builder);
    LLVMPositionBuilderAtEnd(e->builder, LLVMAppendBasicBlockInContext(e->llvm, function, ""));
    LLVMBuildRet(e->builder, widen_from(&w, LLVMGetEntryBasicBlock(scalar), NULL));
    LLVMPositionBuilderAtEnd(e->builder, here);

    add_attribute(e, function, "memory"); /* whose value 0 means none */
    add_attribute(e, function, "willreturn");
    /* Without SIMD a call costs little beside the work, and flash is scarce. */
    LLVMSetLinkage(function, LLVMInternalLinkage);
    if (e->target->vector_bytes > 0 && !e->options.optimize_size)
        add_attribute(e, function, "alwaysinline");
}

LLVMValueRef emit_math(Emitter *e, const char *name, DType dtype, const LLVMValueRef *arguments)
{
    name = format_string(e->context, "ingot_%s_%s", name, dtype_name(dtype));
    LLVMValueRef scalar = LLVMGetNamedFunction(load_math(e), name);
    ASSERT(scalar);
    int lanes = lanes_of(arguments[0]);
    int count = (int)LLVMCountParams(scalar);
    LLVMTypeRef result = vector_type(LLVMGetReturnType(LLVMGlobalGetValueType(scalar)), lanes);
    LLVMValueRef call =
        build_call(e, result, format_string(e->context, "%sx%d", name, lanes), count,
                   duplicate(e->context, (const void *)arguments, (size_t)count, sizeof(call)));
    if (LLVMIsDeclaration(LLVMGetCalledValue(call)))
        define_widened(e, LLVMGetCalledValue(call), scalar, lanes);
    return call;
}
