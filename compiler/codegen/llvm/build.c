/* Shorthand for LLVM's builder. A scalar counts as a vector of one lane throughout. */
#include "codegen/llvm/emitter.h"

#include <string.h>

enum { MOST_ARGUMENTS = 6 };

LLVMTypeRef integer_type(Emitter *e, int bits)
{
    return LLVMIntTypeInContext(e->llvm, (unsigned)bits);
}

LLVMTypeRef vector_type(LLVMTypeRef element, int lanes)
{
    return lanes == 1 ? element : LLVMVectorType(element, (unsigned)lanes);
}

LLVMTypeRef number_type(Emitter *e, DType dtype, int lanes)
{
    if (dtype == DTYPE_F32)
        return vector_type(LLVMFloatTypeInContext(e->llvm), lanes);
    if (dtype == DTYPE_F16 && e->target->has_half_arithmetic)
        return vector_type(LLVMHalfTypeInContext(e->llvm), lanes);
    if (dtype == DTYPE_F64)
        return vector_type(LLVMDoubleTypeInContext(e->llvm), lanes);
    return vector_type(integer_type(e, dtype == DTYPE_BOOL ? 1 : 8 * dtype_bytes(dtype)), lanes);
}

static bool is_vector(LLVMValueRef x)
{
    return LLVMGetTypeKind(LLVMTypeOf(x)) == LLVMVectorTypeKind;
}

LLVMTypeRef element_type_of(LLVMValueRef x)
{
    return is_vector(x) ? LLVMGetElementType(LLVMTypeOf(x)) : LLVMTypeOf(x);
}

int lanes_of(LLVMValueRef x)
{
    return is_vector(x) ? (int)LLVMGetVectorSize(LLVMTypeOf(x)) : 1;
}

int element_bits_of(LLVMValueRef x)
{
    LLVMTypeKind kind = LLVMGetTypeKind(element_type_of(x));
    if (kind == LLVMIntegerTypeKind)
        return (int)LLVMGetIntTypeWidth(element_type_of(x));
    return kind == LLVMHalfTypeKind ? 16 : kind == LLVMFloatTypeKind ? 32 : 64;
}

static LLVMValueRef constant_splat(LLVMValueRef x, int lanes)
{
    if (lanes == 1)
        return x;
    LLVMTypeRef number = LLVMInt32TypeInContext(LLVMGetTypeContext(LLVMTypeOf(x)));
    LLVMValueRef poison = LLVMGetPoison(vector_type(LLVMTypeOf(x), lanes));
    return LLVMConstShuffleVector(LLVMConstInsertElement(poison, x, LLVMConstNull(number)), poison,
                                  LLVMConstNull(vector_type(number, lanes)));
}

LLVMValueRef integer_like(LLVMValueRef x, int64_t value)
{
    return constant_splat(LLVMConstInt(element_type_of(x), (uint64_t)value, true), lanes_of(x));
}

LLVMValueRef real_like(LLVMValueRef x, double value)
{
    return constant_splat(LLVMConstReal(element_type_of(x), value), lanes_of(x));
}

LLVMValueRef lane_number(Emitter *e, int lane)
{
    return LLVMConstInt(integer_type(e, 32), (uint64_t)lane, true);
}

LLVMValueRef build_ramp(Emitter *e, LLVMTypeRef element, int lanes)
{
    LLVMValueRef *numbers = NEW_ARRAY(e->context, LLVMValueRef, lanes);
    for (int i = 0; i < lanes; i++)
        numbers[i] = LLVMGetTypeKind(element) == LLVMIntegerTypeKind
                         ? LLVMConstInt(element, (uint64_t)i, false)
                         : LLVMConstReal(element, i);
    return lanes == 1 ? numbers[0] : LLVMConstVector(numbers, (unsigned)lanes);
}

/* x in the first lane of a vector, if it is a scalar. */
static LLVMValueRef as_vector(Emitter *e, LLVMValueRef x, int lanes)
{
    if (is_vector(x))
        return x;
    LLVMValueRef poison = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(x), (unsigned)lanes));
    return LLVMBuildInsertElement(e->builder, poison, x, lane_number(e, 0), "");
}

LLVMValueRef build_splat(Emitter *e, LLVMValueRef x, int lanes)
{
    if (lanes_of(x) == lanes)
        return x;
    LLVMValueRef first = as_vector(e, x, lanes);
    return LLVMBuildShuffleVector(e->builder, first, LLVMGetPoison(LLVMTypeOf(first)),
                                  LLVMConstNull(number_type(e, DTYPE_I32, lanes)), "");
}

LLVMValueRef build_shuffle(Emitter *e, LLVMValueRef x, LLVMValueRef y, int lanes, const int *picks)
{
    int width = lanes_of(x);
    if (lanes == 1) {
        LLVMValueRef source = picks[0] < width ? x : y;
        return width == 1 ? source
                          : LLVMBuildExtractElement(e->builder, source,
                                                    lane_number(e, picks[0] % width), "");
    }
    LLVMValueRef *numbers = NEW_ARRAY(e->context, LLVMValueRef, lanes);
    for (int i = 0; i < lanes; i++)
        numbers[i] = lane_number(e, picks[i]);
    return LLVMBuildShuffleVector(e->builder, as_vector(e, x, 1), as_vector(e, y, 1),
                                  LLVMConstVector(numbers, (unsigned)lanes), "");
}

LLVMValueRef build_slice(Emitter *e, LLVMValueRef x, int first, int stride, int lanes)
{
    if (first == 0 && stride == 1 && lanes == lanes_of(x))
        return x;
    int *picks = NEW_ARRAY(e->context, int, lanes);
    for (int i = 0; i < lanes; i++) {
        int lane = first + i * stride;
        picks[i] = lane >= 0 && lane < lanes_of(x) ? lane : lanes_of(x) + i % lanes_of(x);
    }
    return build_shuffle(e, x, LLVMConstNull(LLVMTypeOf(x)), lanes, picks);
}

LLVMValueRef build_overlay(Emitter *e, LLVMValueRef x, int first, LLVMValueRef part)
{
    int lanes = lanes_of(x);
    if (lanes_of(part) == lanes)
        return part;
    if (!is_vector(part))
        return LLVMBuildInsertElement(e->builder, x, part, lane_number(e, first), "");
    int *picks = NEW_ARRAY(e->context, int, lanes);
    for (int i = 0; i < lanes; i++)
        picks[i] = i >= first && i < first + lanes_of(part) ? lanes + i - first : i;
    return build_shuffle(e, x, build_slice(e, part, 0, 1, lanes), lanes, picks);
}

LLVMValueRef build_intrinsic(Emitter *e, const char *name, LLVMTypeRef *overloads, int count,
                             const LLVMValueRef *arguments)
{
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    ASSERT(id != 0 && count <= MOST_ARGUMENTS);
    size_t overload_count = 0;
    while (overloads && overloads[overload_count])
        overload_count++;
    LLVMValueRef function = LLVMGetIntrinsicDeclaration(e->module, id, overloads, overload_count);
    LLVMValueRef cast[MOST_ARGUMENTS];
    for (int i = 0; i < count; i++)
        cast[i] = LLVMBuildBitCast(e->builder, arguments[i],
                                   LLVMTypeOf(LLVMGetParam(function, (unsigned)i)), "");
    return LLVMBuildCall2(e->builder, LLVMGlobalGetValueType(function), function, cast,
                          (unsigned)count, "");
}

LLVMValueRef build_simple_intrinsic(Emitter *e, const char *name, int count,
                                    const LLVMValueRef *arguments)
{
    LLVMTypeRef overloads[] = {LLVMTypeOf(arguments[0]), NULL};
    return build_intrinsic(e, name, overloads, count, arguments);
}

/* For Helium, LLVM 19 turns `constant > x` into a `less than` that also holds for NaN. A fence
 * costs no instruction, and hides the constant. Comparing a value with itself ends as that too, so
 * an equality, or a value that meets itself, is fenced on one side only. */
LLVMValueRef build_compare(Emitter *e, LLVMRealPredicate predicate, LLVMValueRef x, LLVMValueRef y)
{
    if (e->target->simd == SIMD_HELIUM && is_vector(x)) {
        if (predicate == LLVMRealUNO && (x == y || LLVMIsNull(y))) {
            predicate = LLVMRealUNE;
            y = x;
        }
        if (x != y && predicate != LLVMRealUNE && predicate != LLVMRealOEQ)
            x = build_simple_intrinsic(e, "llvm.arithmetic.fence", 1, &x);
        y = build_simple_intrinsic(e, "llvm.arithmetic.fence", 1, &y);
    }
    return LLVMBuildFCmp(e->builder, predicate, x, y, "");
}

LLVMValueRef build_in_pieces(Emitter *e, int piece_lanes, int count, const LLVMValueRef *arguments,
                             PieceBuilder *build, const void *data)
{
    int lanes = lanes_of(arguments[0]);
    LLVMValueRef whole = NULL;
    for (int first = 0; first < lanes; first += piece_lanes) {
        LLVMValueRef pieces[MOST_ARGUMENTS];
        for (int i = 0; i < count; i++) {
            int ratio = lanes_of(arguments[i]) / lanes;
            pieces[i] = build_slice(e, arguments[i], first * ratio, 1, piece_lanes * ratio);
        }
        LLVMValueRef piece = build(e, pieces, data);
        piece = build_slice(e, piece, 0, 1, (int)min_int(piece_lanes, lanes - first));
        whole = whole ? whole : LLVMConstNull(vector_type(element_type_of(piece), lanes));
        whole = build_overlay(e, whole, first, piece);
    }
    return whole;
}

int register_lanes(const Emitter *e, int lanes)
{
    int fit = 4;
    while (fit < lanes && 4 * fit < e->target->vector_bytes)
        fit *= 2;
    return fit;
}

LLVMValueRef build_call(Emitter *e, LLVMTypeRef result, const char *name, int count,
                        LLVMValueRef *arguments)
{
    LLVMTypeRef *parameters = NEW_ARRAY(e->context, LLVMTypeRef, count);
    for (int i = 0; i < count; i++)
        parameters[i] = LLVMTypeOf(arguments[i]);
    LLVMTypeRef type = LLVMFunctionType(result, parameters, (unsigned)count, false);
    LLVMValueRef function = LLVMGetNamedFunction(e->module, name);
    if (!function)
        function = LLVMAddFunction(e->module, name, type);
    return LLVMBuildCall2(e->builder, type, function, arguments, (unsigned)count, "");
}

LLVMValueRef build_assembly(Emitter *e, LLVMTypeRef result, const char *code,
                            const char *constraints, int count, const LLVMValueRef *operands)
{
    LLVMTypeRef parameters[MOST_ARGUMENTS];
    for (int i = 0; i < count; i++)
        parameters[i] = LLVMTypeOf(operands[i]);
    LLVMTypeRef type = LLVMFunctionType(result, parameters, (unsigned)count, false);
    LLVMValueRef assembly =
        LLVMGetInlineAsm(type, code, strlen(code), constraints, strlen(constraints), true, false,
                         LLVMInlineAsmDialectATT, false);
    return LLVMBuildCall2(e->builder, type, assembly, (LLVMValueRef *)operands, (unsigned)count,
                          "");
}

static LLVMValueRef current_function(Emitter *e)
{
    return LLVMGetBasicBlockParent(LLVMGetInsertBlock(e->builder));
}

LLVMValueRef build_stack_slot(Emitter *e, LLVMTypeRef type)
{
    LLVMBasicBlockRef here = LLVMGetInsertBlock(e->builder);
    LLVMBasicBlockRef entry = LLVMGetEntryBasicBlock(current_function(e));
    LLVMPositionBuilder(e->builder, entry, LLVMGetFirstInstruction(entry));
    LLVMValueRef slot = LLVMBuildAlloca(e->builder, type, "");
    LLVMPositionBuilderAtEnd(e->builder, here);
    return slot;
}

LLVMBasicBlockRef new_block(Emitter *e)
{
    return LLVMAppendBasicBlockInContext(e->llvm, current_function(e), "");
}

LLVMValueRef begin_branch(Emitter *e, LLVMValueRef condition)
{
    LLVMBasicBlockRef taken = new_block(e);
    LLVMValueRef branch = LLVMBuildCondBr(e->builder, condition, taken, new_block(e));
    LLVMPositionBuilderAtEnd(e->builder, taken);
    return branch;
}

LLVMValueRef end_branch(Emitter *e, LLVMValueRef branch, LLVMValueRef taken, LLVMValueRef skipped)
{
    LLVMBasicBlockRef from[] = {LLVMGetInsertBlock(e->builder), LLVMGetInstructionParent(branch)};
    LLVMBuildBr(e->builder, LLVMGetSuccessor(branch, 1));
    LLVMPositionBuilderAtEnd(e->builder, LLVMGetSuccessor(branch, 1));
    if (!taken)
        return NULL;
    LLVMValueRef joined = LLVMBuildPhi(e->builder, LLVMTypeOf(taken), "");
    LLVMAddIncoming(joined, (LLVMValueRef[]){taken, skipped}, from, 2);
    return joined;
}

LLVMValueRef begin_loop(Emitter *e, LLVMValueRef first)
{
    LLVMBasicBlockRef before = LLVMGetInsertBlock(e->builder);
    LLVMBasicBlockRef body = new_block(e);
    LLVMBuildBr(e->builder, body);
    LLVMPositionBuilderAtEnd(e->builder, body);
    LLVMValueRef counter = LLVMBuildPhi(e->builder, LLVMTypeOf(first), "");
    LLVMAddIncoming(counter, &first, &before, 1);
    return counter;
}

void end_loop(Emitter *e, LLVMValueRef counter, int64_t step, LLVMValueRef end,
              LLVMBasicBlockRef exit)
{
    LLVMBasicBlockRef last = LLVMGetInsertBlock(e->builder);
    LLVMValueRef next = LLVMBuildNSWAdd(e->builder, counter, integer_like(counter, step), "");
    LLVMAddIncoming(counter, &next, &last, 1);
    LLVMBuildCondBr(e->builder, LLVMBuildICmp(e->builder, LLVMIntNE, next, end, ""),
                    LLVMGetInstructionParent(counter), exit);
    LLVMPositionBuilderAtEnd(e->builder, exit);
}

void add_attribute(Emitter *e, LLVMValueRef function, const char *name)
{
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                            LLVMCreateEnumAttribute(e->llvm, kind, 0));
}

const char *name_of(LLVMValueRef value)
{
    size_t length = 0;
    return LLVMGetValueName2(value, &length);
}
