/* Emits the steps of an integer tile on a Cortex-M exactly as they were lowered.
 *
 * Such a tile fills the registers. Left to itself LLVM loads early, keeps what a later step loads
 * again, and gives distant addresses pointers of their own, and then spills a third as much as it
 * computes. So each product, and each load just before its first use, is one instruction of inline
 * assembly, which LLVM neither moves nor merges. It still allocates the registers. */
#include "codegen/llvm/emitter.h"

#include <stdlib.h>

/* A register that points `bytes` past where its loads' varying address does. */
typedef struct {
    const Instruction *pointer;
    Size varying;
    int64_t bytes;
    LLVMValueRef address;
} Cursor;

struct Pins {
    Table *is_fresh; /* loads after which nothing has been stored */
    Table *values;
    LIST(Cursor) cursors;
};

/* An instruction, and the displacements that it takes. */
typedef struct {
    const char *name;
    int low, high, step;
} Form;

static bool is_cortex_m(const Target *target)
{
    return target->architecture == ARCH_ARM && target->is_single_issue &&
           triple_read(target->triple).is_thumb;
}

void note_for_pinning(Emitter *e, const Instruction *x)
{
    if (!x || may_change_loads(x))
        e->pins = NULL;
    if (!x || x->op != LOOP_LOAD || x->operand_count > 1 || x->active ||
        x->type.kind != LOOP_NUMBER || !dtype_is_integer(x->type.dtype) || !is_cortex_m(e->target))
        return;
    if (!e->pins) {
        e->pins = NEW(e->context, struct Pins);
        e->pins->is_fresh = table_new(e->context);
        e->pins->values = table_new(e->context);
    }
    table_set_pointer(e->pins->is_fresh, x, x);
}

static bool is_fresh_load(const Emitter *e, const Instruction *x, int bytes)
{
    return e->pins && table_get_pointer(e->pins->is_fresh, x) &&
           x->type.lanes * dtype_bytes(x->type.dtype) == bytes;
}

/* A register from which `form` reaches `extra` bytes into a load. A new one is made from the last,
 * which can then die, and looks as far ahead as it can. */
static LLVMValueRef base_for(Emitter *e, const Instruction *load, int extra, Form form,
                             int64_t *displacement)
{
    enum { LARGEST_ADDITION = 4095 };
    int element = dtype_bytes(load->type.dtype);
    Size size = load->size;
    int64_t constant = size->kind == SIZE_SUM || size_is_constant(size) ? size->value : 0;
    Cursor next = {load->operands[0], size_add_int(size, -constant), 0, NULL};
    int64_t bytes = constant * element + extra;
    const Cursor *last = NULL;
    for (int i = e->pins->cursors.count - 1; i >= 0; i--) {
        const Cursor *cursor = &e->pins->cursors.items[i];
        if (cursor->pointer != next.pointer || cursor->varying != next.varying)
            continue;
        *displacement = bytes - cursor->bytes;
        if (*displacement >= form.low && *displacement <= form.high &&
            *displacement % form.step == 0)
            return cursor->address;
        last = last ? last : cursor;
    }
    next.bytes = bytes - (last || form.high < LARGEST_ADDITION ? form.low : 0);
    int64_t distance = last ? next.bytes - last->bytes : next.bytes;
    if (last && e->target->is_thumb_1 && distance > 0 && distance <= UINT8_MAX) {
        const char *code = format_string(e->context, "adds $0, #%d", (int)distance);
        next.address = build_assembly(e, e->pointer_type, code, "=l,0,~{cc}", 1, &last->address);
    } else if (last && !e->target->is_thumb_1 && llabs(distance) <= LARGEST_ADDITION) {
        const char *code = format_string(e->context, "%sw $0, $1, #%lld",
                                         distance < 0 ? "sub" : "add", llabs(distance));
        next.address = build_assembly(e, e->pointer_type, code, "=r,r", 1, &last->address);
    } else {
        LLVMValueRef start =
            last ? last->address
                 : emit_address(e, e->values[next.pointer->id], next.varying, element);
        next.address = emit_address(e, start, size_constant(e->context, distance), 1);
    }
    PUSH(e->context, e->pins->cursors, next);
    *displacement = bytes - next.bytes;
    return next.address;
}

static LLVMValueRef load_as(Emitter *e, const Instruction *load, int extra, Form form,
                            LLVMTypeRef type)
{
    struct {
        const void *load, *type;
        int64_t extra;
    } key = {load, type, extra};
    LLVMValueRef value = table_get(e->pins->values, &key, sizeof key);
    if (value)
        return value;
    int64_t displacement = 0;
    LLVMValueRef base = base_for(e, load, extra, form, &displacement);
    bool is_pair = LLVMGetTypeKind(type) == LLVMStructTypeKind;
    bool is_vector = LLVMGetTypeKind(type) == LLVMVectorTypeKind;
    const char *code =
        format_string(e->context, is_pair ? "%s $0, $1, [$2, #%lld]" : "%s $0, [$1, #%lld]",
                      form.name, (long long)displacement);
    const char *constraints = is_pair ? "=r,=r,r" : "=r,r";
    if (is_vector) /* one that widens takes only r0 to r7 */
        constraints = LLVMGetVectorSize(type) < 16 ? "=w,l" : "=w,r";
    value = build_assembly(e, type, code, constraints, 1, &base);
    table_set(e->pins->values, &key, sizeof key, value);
    return value;
}

/* Word `word` of a load of one or two. */
static LLVMValueRef load_word(Emitter *e, const Instruction *load, int word)
{
    LLVMTypeRef type = integer_type(e, 32);
    if (load->number < 4 || load->type.lanes * dtype_bytes(load->type.dtype) == 4)
        return load_as(e, load, 4 * word, (Form){"ldr", -255, 4095, 1}, type);
    LLVMTypeRef pair = LLVMStructTypeInContext(e->llvm, (LLVMTypeRef[]){type, type}, 2, false);
    return LLVMBuildExtractValue(
        e->builder, load_as(e, load, 0, (Form){"ldrd", -1020, 1020, 4}, pair), (unsigned)word, "");
}

LLVMValueRef pinned_word(Emitter *e, const Instruction *x, int word)
{
    if (is_fresh_load(e, x, 4) || is_fresh_load(e, x, 8))
        return load_word(e, x, word);
    int words = x->type.lanes * dtype_bytes(x->type.dtype) / 4;
    return build_slice(
        e, LLVMBuildBitCast(e->builder, e->values[x->id], number_type(e, DTYPE_I32, words), ""),
        word, 1, 1);
}

static LLVMValueRef pinned_bytes(Emitter *e, const Instruction *x)
{
    if (!is_fresh_load(e, x, 16))
        return e->values[x->id];
    Form form =
        x->number >= 4 ? (Form){"vldrw.u32", -508, 508, 4} : (Form){"vldrb.u8", -127, 127, 1};
    return load_as(e, x, 0, form, number_type(e, DTYPE_I8, 16));
}

/* Eight of sixteen lanes, in 16 bits. */
static LLVMValueRef pinned_half(Emitter *e, const Instruction *x, int half)
{
    LLVMTypeRef type = number_type(e, DTYPE_I16, 8);
    if (is_fresh_load(e, x, 16))
        return load_as(e, x, 8 * half, (Form){"vldrb.s16", -127, 127, 1}, type);
    if (is_fresh_load(e, x, 32))
        return load_as(e, x, 16 * half, (Form){"vldrh.u16", -254, 254, 2}, type);
    return LLVMBuildIntCast2(e->builder, build_slice(e, e->values[x->id], 8 * half, 1, 8), type,
                             true, "");
}

LLVMValueRef emit_pinned_helium_dot(Emitter *e, const Instruction *dot)
{
    int parts = dtype_bytes(dot->operands[1]->type.dtype);
    LLVMValueRef x[3] = {NULL, NULL, e->values[dot->operands[0]->id]};
    for (int part = 0; part < parts; part++) {
        for (int i = 0; i < 2; i++)
            x[i] = parts == 1 ? pinned_bytes(e, dot->operands[1 + i])
                              : pinned_half(e, dot->operands[1 + i], part);
        bool adds = !LLVMIsNull(x[2]);
        const char *code =
            format_string(e->context, "vmlav%s.s%d $0, $1, $2", adds ? "a" : "", 8 * parts);
        x[2] = build_assembly(e, LLVMTypeOf(x[2]), code, adds ? "=^Te,w,w,0" : "=^Te,w,w", 2 + adds,
                              x);
    }
    return x[2];
}

/* The load of 8 or 16 bits that a factor is or widens, or NULL. */
static const Instruction *narrow_load(const Emitter *e, const Instruction *x)
{
    if (x->op == LOOP_ELEMENT && x->element == ELEMENT_CAST && x->type.dtype == DTYPE_I32)
        x = x->operands[0];
    return is_fresh_load(e, x, x->type.lanes) || is_fresh_load(e, x, 2 * x->type.lanes) ? x : NULL;
}

/* Thumb-1 loads a signed number only at an offset in a register, so it extends the sign apart. */
static LLVMValueRef short_factor(Emitter *e, const Instruction *load)
{
    bool is_byte = dtype_bytes(load->type.dtype) == 1;
    Form form = is_byte ? (Form){"ldrb", 0, 31, 1} : (Form){"ldrh", 0, 62, 2};
    LLVMValueRef x = load_as(e, load, 0, form, integer_type(e, 32));
    if (dtype_kind(load->type.dtype) == KIND_UNSIGNED)
        return x;
    x = LLVMBuildTrunc(e->builder, x, number_type(e, load->type.dtype, 1), "");
    return LLVMBuildSExt(e->builder, x, integer_type(e, 32), "");
}

static LLVMValueRef pinned_factor(Emitter *e, const Instruction *load)
{
    static const Form forms[DTYPE_COUNT][2] = {
        [DTYPE_I8] = {{"ldrsb", -255, 4095, 1}, {"vldrb.s32", -127, 127, 1}},
        [DTYPE_U8] = {{"ldrb", -255, 4095, 1}, {"vldrb.u32", -127, 127, 1}},
        [DTYPE_I16] = {{"ldrsh", -255, 4095, 1}, {"vldrh.s32", -254, 254, 2}},
        [DTYPE_U16] = {{"ldrh", -255, 4095, 1}, {"vldrh.u32", -254, 254, 2}},
    };
    int lanes = load->type.lanes;
    if (e->target->is_thumb_1)
        return short_factor(e, load);
    return load_as(e, load, 0, forms[load->type.dtype][lanes > 1],
                   number_type(e, DTYPE_I32, lanes));
}

LLVMValueRef emit_pinned_integer_product(Emitter *e, const Instruction *x, const Instruction *y,
                                         const Instruction *sum)
{
    bool is_helium = sum->type.lanes == 4 && e->target->simd == SIMD_HELIUM;
    if (sum->type.dtype != DTYPE_I32 || (sum->type.lanes > 1 && !is_helium) ||
        x->type.lanes != sum->type.lanes || !narrow_load(e, x) || !narrow_load(e, y))
        return NULL;
    LLVMValueRef operands[3] = {0};
    operands[0] = pinned_factor(e, narrow_load(e, x));
    operands[1] = pinned_factor(e, narrow_load(e, y));
    operands[2] = e->values[sum->id];
    LLVMTypeRef type = LLVMTypeOf(operands[2]);
    if (e->target->is_thumb_1) {
        operands[1] = build_assembly(e, type, "muls $0, $1, $0", "=l,l,0,~{cc}", 2, operands);
        return build_assembly(e, type, "adds $0, $1, $2", "=l,l,l,~{cc}", 2, operands + 1);
    }
    if (!is_helium)
        return build_assembly(e, type, "mla $0, $1, $2, $3", "=r,r,r,r", 3, operands);
    operands[1] = build_assembly(e, type, "vmul.i32 $0, $1, $2", "=w,w,w", 2, operands);
    return build_assembly(e, type, "vadd.i32 $0, $1, $2", "=w,w,w", 2, operands + 1);
}
