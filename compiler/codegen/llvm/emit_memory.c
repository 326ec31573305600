/* Loads, stores and gathers. None touches a lane that is not active, whatever the target lacks. */
#include "codegen/llvm/emitter.h"

#include <llvm/Config/llvm-config.h>
#include <string.h>

/* Up to here, a branch for each lane is shorter than a loop over the lanes. */
enum { MOST_BRANCHING_LANES = 4 };

typedef struct {
    LLVMValueRef address;
    LLVMTypeRef element; /* as it lies in memory */
    int element_bytes;
    int lanes;
    int fixed_active;    /* at most this many lanes are touched */
    LLVMValueRef active; /* NULL if `fixed_active` says it all */
    LLVMValueRef mask;   /* a vector, or NULL */
    LLVMValueRef guard;  /* a scalar, or NULL */
} Access;

static Access describe(Emitter *e, const Instruction *x, LoopType type, int mask_operand)
{
    bool is_pointer = type.kind == LOOP_POINTER;
    Access access = {
        .element = is_pointer ? e->pointer_type
                              : number_type(e, type.dtype == DTYPE_BOOL ? DTYPE_U8 : type.dtype, 1),
        .element_bytes = is_pointer ? e->target->pointer_bytes : dtype_bytes(type.dtype),
        .lanes = type.lanes,
        .fixed_active = type.lanes,
    };
    access.address = emit_address(e, e->values[x->operands[0]->id], x->size, access.element_bytes);
    if (x->operand_count > mask_operand) {
        LLVMValueRef mask = e->values[x->operands[mask_operand]->id];
        *(lanes_of(mask) == 1 ? &access.guard : &access.mask) = mask;
    }
    if (x->active && size_is_constant(x->active)) {
        access.fixed_active = (int)max_int(0, x->active->value);
    } else if (x->active && type.lanes == 1) {
        LLVMValueRef is_active = emit_size(e, x->active, integer_type(e, 1));
        access.guard =
            access.guard ? LLVMBuildAnd(e->builder, access.guard, is_active, "") : is_active;
    } else if (x->active) {
        access.active = emit_size(e, x->active, integer_type(e, 32));
    }
    return access;
}

static bool has_mask_registers(const Emitter *e)
{
    return e->target->simd == SIMD_AVX512;
}

static bool can_mask(const Emitter *e, const Access *access)
{
    if (e->target->architecture == ARCH_ARM)
        return e->target->has_masked_memory && access->element_bytes <= 4;
    return e->target->has_masked_memory && (has_mask_registers(e) || access->element_bytes >= 4);
}

static bool is_power_of_two(int count)
{
    return (count & (count - 1)) == 0;
}

static LLVMValueRef lane_mask(Emitter *e, const Access *access)
{
    LLVMBuilderRef b = e->builder;
    LLVMValueRef active = access->active ? access->active : lane_number(e, access->fixed_active);
    LLVMValueRef mask = NULL;
    if (has_mask_registers(e) && access->lanes <= 32) {
        LLVMValueRef one = LLVMConstInt(integer_type(e, 64), 1, false);
        LLVMValueRef bits = LLVMBuildShl(b, one, LLVMBuildZExt(b, active, LLVMTypeOf(one), ""), "");
        bits =
            LLVMBuildTrunc(b, LLVMBuildSub(b, bits, one, ""), integer_type(e, access->lanes), "");
        mask = LLVMBuildBitCast(b, bits, number_type(e, DTYPE_BOOL, access->lanes), "");
    }
    if (e->target->simd == SIMD_HELIUM && access->active && access->lanes >= 4 &&
        access->lanes <= 16)
        mask = build_intrinsic(
            e, format_string(e->context, "llvm.arm.mve.vctp%d", 128 / access->lanes), NULL, 1,
            &active);
    if (!mask || LLVMIsConstant(mask))
        mask = LLVMBuildICmp(b, LLVMIntSLT, build_ramp(e, LLVMTypeOf(active), access->lanes),
                             build_splat(e, active, access->lanes), "");
    return access->mask ? LLVMBuildAnd(b, mask, access->mask, "") : mask;
}

static LLVMValueRef lane_address(Emitter *e, const Access *access, LLVMValueRef base,
                                 LLVMValueRef lane)
{
    return LLVMIsNull(lane) ? base : LLVMBuildGEP2(e->builder, access->element, base, &lane, 1, "");
}

static LLVMValueRef load_lanes(Emitter *e, const Access *access, LLVMValueRef address, int lanes)
{
    LLVMValueRef load =
        LLVMBuildLoad2(e->builder, vector_type(access->element, lanes), address, "");
    LLVMSetAlignment(load, (unsigned)access->element_bytes);
    return load;
}

static void store_lanes(Emitter *e, const Access *access, LLVMValueRef address, LLVMValueRef x)
{
    LLVMSetAlignment(LLVMBuildStore(e->builder, x, address), (unsigned)access->element_bytes);
}

/* The most lanes that one plain access can take from `first` on. */
static int piece_lanes(const Access *access, int first)
{
    int left = access->fixed_active - first;
    return left == access->lanes ? left : 1 << (31 - __builtin_clz((unsigned)left));
}

static void copy_active_lanes(Emitter *e, const Access *access, LLVMValueRef to, LLVMValueRef from)
{
    LLVMValueRef any = begin_branch(e, LLVMBuildIsNotNull(e->builder, access->active, ""));
    LLVMValueRef lane = begin_loop(e, lane_number(e, 0));
    store_lanes(e, access, lane_address(e, access, to, lane),
                load_lanes(e, access, lane_address(e, access, from, lane), 1));
    end_loop(e, lane, 1, access->active, LLVMGetSuccessor(any, 1));
}

static bool goes_through_stack(const Emitter *e, const Access *access)
{
    return !can_mask(e, access) && !access->mask && access->lanes > MOST_BRANCHING_LANES;
}

static LLVMValueRef vector_slot(Emitter *e, const Access *access, LLVMValueRef contents)
{
    LLVMValueRef slot = build_stack_slot(e, LLVMTypeOf(contents));
    LLVMSetAlignment(slot, 8);
    store_lanes(e, access, slot, contents);
    return slot;
}

/* Calls a masked load or gather, or with `stored` a masked store. Up to LLVM 21 the alignment is an
 * argument after the address, and from 22 on it is an attribute of the address. */
static LLVMValueRef masked_access(Emitter *e, const char *name, const Access *access,
                                  LLVMValueRef stored)
{
    LLVMTypeRef type = vector_type(access->element, access->lanes);
    LLVMValueRef arguments[4];
    int count = 0;
    if (stored)
        arguments[count++] = stored;
    arguments[count++] = access->address;
    if (LLVM_VERSION_MAJOR < 22)
        arguments[count++] = lane_number(e, access->element_bytes);
    arguments[count++] = lane_mask(e, access);
    if (!stored)
        arguments[count++] = LLVMConstNull(type);
    LLVMTypeRef overloads[] = {type, LLVMTypeOf(access->address), NULL};
    LLVMValueRef call = build_intrinsic(e, name, overloads, count, arguments);
    if (LLVM_VERSION_MAJOR >= 22) {
        unsigned align = LLVMGetEnumAttributeKindForName("align", strlen("align"));
        LLVMAddCallSiteAttribute(/* which counts arguments from 1 */
                                 call, stored ? 2 : 1,
                                 LLVMCreateEnumAttribute(e->llvm, align,
                                                         (uint64_t)access->element_bytes));
    }
    return call;
}

static LLVMValueRef load_vector(Emitter *e, const Access *access)
{
    LLVMValueRef x = LLVMConstNull(vector_type(access->element, access->lanes));
    bool is_whole = access->fixed_active == access->lanes || is_power_of_two(access->fixed_active);
    /* LLVM would take part of a Helium register of bytes through the stack. */
    is_whole &= access->fixed_active == access->lanes || e->target->simd != SIMD_HELIUM ||
                access->lanes < 8;
    if (!access->active && !access->mask && (is_whole || !can_mask(e, access))) {
        for (int first = 0; first < access->fixed_active; first += piece_lanes(access, first)) {
            LLVMValueRef address = lane_address(e, access, access->address, lane_number(e, first));
            x = build_overlay(e, x, first,
                              load_lanes(e, access, address, piece_lanes(access, first)));
        }
        return x;
    }
    if (!goes_through_stack(e, access))
        return masked_access(e, "llvm.masked.load", access, NULL);

    LLVMValueRef is_partial =
        LLVMBuildICmp(e->builder, LLVMIntNE, access->active, lane_number(e, access->lanes), "");
    LLVMValueRef branch = begin_branch(e, is_partial);
    LLVMValueRef slot = vector_slot(e, access, x);
    copy_active_lanes(e, access, slot, access->address);
    return load_lanes(e, access, end_branch(e, branch, slot, access->address), access->lanes);
}

static LLVMValueRef zero_bytes(Emitter *e, int count)
{
    const char *name = format_string(e->context, "ingot_zeros_%d", count);
    LLVMValueRef zeros = LLVMGetNamedGlobal(e->module, name);
    if (!zeros) {
        LLVMTypeRef type = LLVMArrayType2(integer_type(e, 8), (uint64_t)count);
        zeros = LLVMAddGlobal(e->module, type, name);
        LLVMSetInitializer(zeros, LLVMConstNull(type));
        LLVMSetGlobalConstant(zeros, true);
        LLVMSetLinkage(zeros, LLVMInternalLinkage);
        LLVMSetAlignment(zeros, (unsigned)max_int(8, e->target->vector_bytes));
    }
    return zeros;
}

/* Makes a scalar mask part of the vector's mask, or else points the load at zeros. */
static void absorb_guard(Emitter *e, Access *access)
{
    if (has_mask_registers(e) && access->lanes > 1)
        access->mask = build_splat(e, access->guard, access->lanes);
    else
        access->address = LLVMBuildSelect(e->builder, access->guard, access->address,
                                          zero_bytes(e, access->lanes * access->element_bytes), "");
}

static LLVMValueRef from_memory(Emitter *e, LoopType type, LLVMValueRef x)
{
    bool is_bool = type.kind == LOOP_NUMBER && type.dtype == DTYPE_BOOL;
    return is_bool ? LLVMBuildIsNotNull(e->builder, x, "") : x;
}

LLVMValueRef emit_load(Emitter *e, const Instruction *load)
{
    Access access = describe(e, load, load->type, 1);
    if (access.guard)
        absorb_guard(e, &access);
    LLVMValueRef x = load_vector(e, &access);
    if (load->number && LLVMIsALoadInst(x))
        LLVMSetAlignment(x, (unsigned)load->number);
    return from_memory(e, load->type, x);
}

/* AVX2's masked store takes tens of cycles on AMD's cores, so it serves only where it must. */
static bool prefers_masked_store(const Emitter *e, const Access *access)
{
    return can_mask(e, access) && e->target->vector_bytes != 32 &&
           access->fixed_active != access->lanes && !is_power_of_two(access->fixed_active);
}

static void store_vector(Emitter *e, const Access *access, LLVMValueRef x)
{
    if (!access->active && !access->mask && !prefers_masked_store(e, access)) {
        for (int first = 0; first < access->fixed_active; first += piece_lanes(access, first))
            store_lanes(e, access, lane_address(e, access, access->address, lane_number(e, first)),
                        build_slice(e, x, first, 1, piece_lanes(access, first)));
    } else if (goes_through_stack(e, access)) {
        copy_active_lanes(e, access, access->address, vector_slot(e, access, x));
    } else {
        masked_access(e, "llvm.masked.store", access, x);
    }
}

/* Fewer than all lanes, as a plain store for each bit of their count. */
static void store_by_halves(Emitter *e, const Access *access, LLVMValueRef x)
{
    LLVMBuilderRef b = e->builder;
    LLVMValueRef address = access->address;
    for (int half = access->lanes / 2; half; half /= 2) {
        LLVMValueRef bit = LLVMBuildAnd(b, access->active, lane_number(e, half), "");
        LLVMValueRef low = build_slice(e, x, 0, 1, half);
        LLVMValueRef branch = begin_branch(e, LLVMBuildIsNotNull(b, bit, ""));
        store_lanes(e, access, address, low);
        x = end_branch(e, branch, build_slice(e, x, half, 1, half), low);
        address = lane_address(e, access, address, bit);
    }
}

static bool has_slow_masks(const Emitter *e, const Access *access)
{
    return e->target->vector_bytes == 32 && is_power_of_two(access->lanes) && can_mask(e, access) &&
           !e->options.optimize_size;
}

/* Most stores with a run-time count are full, and take a plain store where masks are slow. */
static void store_if_partial(Emitter *e, const Access *access, LLVMValueRef x)
{
    LLVMValueRef is_full =
        LLVMBuildICmp(e->builder, LLVMIntEQ, access->active, lane_number(e, access->lanes), "");
    LLVMValueRef full = begin_branch(e, is_full);
    LLVMBasicBlockRef join = new_block(e);
    store_lanes(e, access, access->address, x);
    LLVMBuildBr(e->builder, join);
    LLVMPositionBuilderAtEnd(e->builder, LLVMGetSuccessor(full, 1));
    if (has_slow_masks(e, access))
        store_by_halves(e, access, x);
    else
        store_vector(e, access, x);
    LLVMBuildBr(e->builder, join);
    LLVMPositionBuilderAtEnd(e->builder, join);
}

void emit_store(Emitter *e, const Instruction *store)
{
    Access access = describe(e, store, store->operands[1]->type, 2);
    LLVMValueRef x = e->values[store->operands[1]->id];
    if (element_type_of(x) != access.element)
        x = LLVMBuildZExt(e->builder, x, vector_type(access.element, access.lanes), "");

    LLVMValueRef branch = access.guard ? begin_branch(e, access.guard) : NULL;
    if (access.active && !access.mask && (!can_mask(e, &access) || has_slow_masks(e, &access)))
        store_if_partial(e, &access, x);
    else
        store_vector(e, &access, x);
    if (branch)
        end_branch(e, branch, NULL, NULL);
}

LLVMValueRef emit_gather(Emitter *e, const Instruction *gather)
{
    Access access = describe(e, gather, gather->type, 2);
    const Instruction *offsets = gather->operands[1];
    LLVMValueRef wide = LLVMBuildIntCast2(e->builder, e->values[offsets->id],
                                          vector_type(e->index_type, access.lanes),
                                          dtype_kind(offsets->type.dtype) == KIND_SIGNED, "");
    access.address = LLVMBuildGEP2(e->builder, access.element, access.address, &wide, 1, "");
    if (access.lanes == 1) {
        if (access.guard)
            absorb_guard(e, &access);
        return from_memory(e, gather->type, load_vector(e, &access));
    }
    if (access.guard)
        access.mask = build_splat(e, access.guard, access.lanes);
    return from_memory(e, gather->type, masked_access(e, "llvm.masked.gather", &access, NULL));
}
