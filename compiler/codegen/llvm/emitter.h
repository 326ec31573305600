/* The state of one translation from loops to LLVM IR, and the parts that do it.
 *
 * A bool is an i1 in registers and a byte in memory. A 16-bit float is an i16. */
#ifndef INGOT_CODEGEN_LLVM_EMITTER_H
#define INGOT_CODEGEN_LLVM_EMITTER_H

#include "codegen/codegen.h"
#include "support/table.h"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

typedef struct {
    Size symbol;
    LLVMValueRef value; /* of the index type, or an i64 where that might not hold it */
    int loop_depth;
} Binding;

typedef struct Emitter {
    Context *context;
    const Target *target;
    CodegenOptions options;
    LLVMTargetMachineRef machine;
    LLVMContextRef llvm;
    LLVMModuleRef module;
    LLVMModuleRef math; /* kernels/math.c, once something needs it */
    LLVMBuilderRef builder;
    LLVMTypeRef index_type, pointer_type;
    Table *globals;    /* LoopFunction or LoopData to LLVM value */
    Table *frames;     /* by function name, filled as code is generated */
    const char *error; /* the first that LLVM reported */

    /* The function in hand. */
    LLVMValueRef *values; /* by instruction id */
    LIST(Binding) bindings;
    Table *sizes; /* what has been computed, valid while `size_epoch` stays the same */
    int size_epoch;
    int loop_depth;
    LLVMBasicBlockRef loop_exit;
    struct Pins *pins;
} Emitter;

/* codegen.c: the object of what `emit` puts into an empty module. */
Object emit_object(Context *context, const Target *target, CodegenOptions options,
                   void (*emit)(Emitter *e, const void *subject), const void *subject);

/* build.c: shorthand for LLVM's builder. */
LLVMTypeRef integer_type(Emitter *e, int bits);
LLVMTypeRef vector_type(LLVMTypeRef element, int lanes); /* `element` itself for one lane */
LLVMTypeRef number_type(Emitter *e, DType dtype, int lanes);
LLVMTypeRef element_type_of(LLVMValueRef x);
int lanes_of(LLVMValueRef x);
int element_bits_of(LLVMValueRef x);
LLVMValueRef integer_like(LLVMValueRef x, int64_t value);
LLVMValueRef real_like(LLVMValueRef x, double value);
LLVMValueRef lane_number(Emitter *e, int lane);
LLVMValueRef build_ramp(Emitter *e, LLVMTypeRef element, int lanes);
LLVMValueRef build_splat(Emitter *e, LLVMValueRef x, int lanes);
LLVMValueRef build_shuffle(Emitter *e, LLVMValueRef x, LLVMValueRef y, int lanes, const int *picks);
/* Lanes first, first + stride, ... of x. Those outside x are 0. */
LLVMValueRef build_slice(Emitter *e, LLVMValueRef x, int first, int stride, int lanes);
/* x with the lanes from `first` on replaced by `part`. */
LLVMValueRef build_overlay(Emitter *e, LLVMValueRef x, int first, LLVMValueRef part);
/* `overloads` ends with NULL. Arguments are bit-cast to the types that the intrinsic takes. */
LLVMValueRef build_intrinsic(Emitter *e, const char *name, LLVMTypeRef *overloads, int count,
                             const LLVMValueRef *arguments);
/* An intrinsic that is overloaded on the type of its first argument alone. */
LLVMValueRef build_simple_intrinsic(Emitter *e, const char *name, int count,
                                    const LLVMValueRef *arguments);
LLVMValueRef build_compare(Emitter *e, LLVMRealPredicate predicate, LLVMValueRef x, LLVMValueRef y);
/* Applies `build`, which takes vectors of `piece_lanes`, to each piece of wider or narrower ones.
 * An argument with a multiple of the first one's lanes gets that multiple in each piece. */
typedef LLVMValueRef PieceBuilder(Emitter *e, const LLVMValueRef *arguments, const void *data);
LLVMValueRef build_in_pieces(Emitter *e, int piece_lanes, int count, const LLVMValueRef *arguments,
                             PieceBuilder *build, const void *data);
/* The lanes of 32 bits in the narrowest register that holds `lanes`, or else in the widest. */
int register_lanes(const Emitter *e, int lanes);
LLVMValueRef build_call(Emitter *e, LLVMTypeRef result, const char *name, int count,
                        LLVMValueRef *arguments);
/* Inline assembly, which LLVM neither merges nor moves across another, or across a load or store.
 */
LLVMValueRef build_assembly(Emitter *e, LLVMTypeRef result, const char *code,
                            const char *constraints, int count, const LLVMValueRef *operands);
LLVMValueRef build_stack_slot(Emitter *e, LLVMTypeRef type);
LLVMBasicBlockRef new_block(Emitter *e);
/* Goes on in a block that runs if `condition` holds. end_branch() joins the returned branch, and
 * gives `taken` or `skipped` by the way that it came, unless they are NULL. */
LLVMValueRef begin_branch(Emitter *e, LLVMValueRef condition);
LLVMValueRef end_branch(Emitter *e, LLVMValueRef branch, LLVMValueRef taken, LLVMValueRef skipped);
/* A loop that runs at least once, until its counter, a phi, equals `end`. With such a test LLVM
 * can drop the counter in favour of a pointer. */
LLVMValueRef begin_loop(Emitter *e, LLVMValueRef first);
void end_loop(Emitter *e, LLVMValueRef counter, int64_t step, LLVMValueRef end,
              LLVMBasicBlockRef exit);
void add_attribute(Emitter *e, LLVMValueRef function, const char *name);
const char *name_of(LLVMValueRef value);

/* emit_function.c */
void emit_module(Emitter *e, const LoopModule *module);
LLVMValueRef emit_constant(Emitter *e, LoopType type, Scalar value);

/* emit_size.c */
void bind_symbol(Emitter *e, Size symbol, LLVMValueRef value, bool is_signed);
LLVMValueRef emit_size(Emitter *e, Size size, LLVMTypeRef type); /* an i1 is whether it is not 0 */
LLVMValueRef emit_address(Emitter *e, LLVMValueRef pointer, Size index, int element_bytes);

/* emit_memory.c */
LLVMValueRef emit_load(Emitter *e, const Instruction *load);
void emit_store(Emitter *e, const Instruction *store);
LLVMValueRef emit_gather(Emitter *e, const Instruction *gather);

/* emit_element.c: any operation but CAST and BITCAST. */
LLVMValueRef emit_element(Emitter *e, ElementOp op, DType dtype, const LLVMValueRef *operands);
LLVMValueRef emit_reduce(Emitter *e, ElementOp op, DType dtype, LLVMValueRef x);
bool has_fused_multiply(const Target *target, DType dtype);

/* emit_fixed_point.c */
LLVMValueRef emit_multiply_high(Emitter *e, const LLVMValueRef *operands);
LLVMValueRef emit_multiply_add_high(Emitter *e, const LLVMValueRef *operands);
LLVMValueRef emit_rounding_shift(Emitter *e, const LLVMValueRef *operands);

/* emit_cast.c */
LLVMValueRef emit_cast(Emitter *e, const Instruction *cast);
/* A register of f32 to i32, truncating unless the bool is set. NaN gives the lowest integer. */
LLVMValueRef convert_x86(Emitter *e, const LLVMValueRef *x, const void *rounds);

/* emit_pack.c: the low bytes of an i32, or NULL where LLVM does as well. */
LLVMValueRef emit_packed_bytes(Emitter *e, const Instruction *source);

/* emit_dot.c */
LLVMValueRef emit_dot(Emitter *e, const Instruction *dot);

/* widen.c: calls ingot_NAME_DTYPE from kernels/math.c, at the lanes of the arguments. */
LLVMValueRef emit_math(Emitter *e, const char *name, DType dtype, const LLVMValueRef *arguments);

/* bitcode.c */
LLVMModuleRef load_math(Emitter *e);
void link_routines(Emitter *e); /* defines what the module declares from kernels/ and runtime/ */

/* pressure.c: what to do before each instruction of a block, or NULL for nothing at all. */
typedef enum { KEEP, RELOAD, RELOAD_AFTER_BARRIER } Reload;
const Reload *find_reloads(Emitter *e, const Block *block);
bool may_change_loads(const Instruction *x);
/* A MULADD in the form that suits a tile, or NULL where LLVM's own form does. */
LLVMValueRef emit_pinned_multiply_add(Emitter *e, const Instruction *x, LLVMValueRef *operands);
void emit_reload(Emitter *e, const Instruction *splat, Reload reload);

/* platform.c: the attributes, sections and marks that the target's linker and system expect. */
void prepare_for_platform(Emitter *e);

/* pinned.c. The first sees each instruction after it is emitted, and NULL as a block begins. */
void note_for_pinning(Emitter *e, const Instruction *x);
LLVMValueRef pinned_word(Emitter *e, const Instruction *x, int word); /* 32 bits of a vector */
LLVMValueRef emit_pinned_helium_dot(Emitter *e, const Instruction *dot);
/* x * y + sum, or NULL unless the factors are narrow loads. */
LLVMValueRef emit_pinned_integer_product(Emitter *e, const Instruction *x, const Instruction *y,
                                         const Instruction *sum);

/* stack.c */
void record_frame(Emitter *e, const char *diagnostic);
int64_t deepest_stack_bytes(Emitter *e);

#endif
