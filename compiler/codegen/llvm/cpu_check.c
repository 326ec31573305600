/* A function that asks the CPU whether it has the features that a target's code may use. It needs
 * no library and no data, so it is mostly a few lines of assembly.
 *
 * It says yes where a program cannot ask: on Cortex-M, and on ARM outside Linux. */
#include "codegen/llvm/emitter.h"
#include "support/text.h"

#include <string.h>

typedef struct {
    const char *feature;
    const char *place; /* a register */
    unsigned leaf, subleaf;
    int bit;
} FeatureBit;

#define EXTENDED 0x80000001U

/* Those that LLVM may choose for our code. */
static const FeatureBit x86_bits[] = {
    {"sse3", "ecx", 1, 0, 0},
    {"ssse3", "ecx", 1, 0, 9},
    {"fma", "ecx", 1, 0, 12},
    {"sse4.1", "ecx", 1, 0, 19},
    {"sse4.2", "ecx", 1, 0, 20},
    {"movbe", "ecx", 1, 0, 22},
    {"popcnt", "ecx", 1, 0, 23},
    {"avx", "ecx", 1, 0, 27}, /* the system saves registers */
    {"avx", "ecx", 1, 0, 28},
    {"f16c", "ecx", 1, 0, 29},
    {"bmi", "ebx", 7, 0, 3},
    {"avx2", "ebx", 7, 0, 5},
    {"bmi2", "ebx", 7, 0, 8},
    {"avx512f", "ebx", 7, 0, 16},
    {"avx512dq", "ebx", 7, 0, 17},
    {"avx512ifma", "ebx", 7, 0, 21},
    {"avx512cd", "ebx", 7, 0, 28},
    {"avx512bw", "ebx", 7, 0, 30},
    {"avx512vl", "ebx", 7, 0, 31},
    {"avx512vbmi", "ecx", 7, 0, 1},
    {"avx512vbmi2", "ecx", 7, 0, 6},
    {"gfni", "ecx", 7, 0, 8},
    {"avx512vnni", "ecx", 7, 0, 11},
    {"avx512bitalg", "ecx", 7, 0, 12},
    {"avx512vpopcntdq", "ecx", 7, 0, 14},
    {"avx512fp16", "edx", 7, 0, 23},
    {"avxvnni", "eax", 7, 1, 4},
    {"lzcnt", "ecx", EXTENDED, 0, 5},
    {"sse4a", "ecx", EXTENDED, 0, 6},
};

enum { AT_HWCAP = 16, AT_HWCAP2 = 26 };

/* What Linux says of an ARM CPU. Older kernels trap a program that reads the ID registers. */
static const struct {
    Architecture architecture;
    const char *feature;
    int entry, bit;
} capabilities[] = {
    {ARCH_ARM, "neon", AT_HWCAP, 12},        {ARCH_ARM, "vfp4", AT_HWCAP, 16},
    {ARCH_ARM, "hwdiv-arm", AT_HWCAP, 17},   {ARCH_AARCH64, "fullfp16", AT_HWCAP, 10},
    {ARCH_AARCH64, "dotprod", AT_HWCAP, 20}, {ARCH_AARCH64, "sve", AT_HWCAP, 22},
    {ARCH_AARCH64, "i8mm", AT_HWCAP2, 13},
};

/* Leaves its answer in operand 0. */
static void ask_x86(Text *code, const Target *target)
{
    const FeatureBit *asked = NULL;
    text_print(code, "xor $0, $0\n");
    for (const FeatureBit *bit = x86_bits; bit < x86_bits + COUNT_OF(x86_bits); bit++) {
        if (!target_has(target, bit->feature))
            continue;
        if (!asked || asked->leaf != bit->leaf || asked->subleaf != bit->subleaf)
            text_print(code,
                       "mov $$%u, %%eax; cpuid; cmp $$%u, %%eax; jb 1f\n"
                       "mov $$%u, %%eax; mov $$%u, %%ecx; cpuid\n",
                       bit->leaf & 0x80000000U, bit->leaf, bit->leaf, bit->subleaf);
        text_print(code, "bt $$%d, %%%s; jnc 1f\n", bit->bit, bit->place);
        asked = bit;
    }
    int saved_state = target_has(target, "avx512f") ? 0xe6 : target_has(target, "avx") ? 0x6 : 0;
    if (saved_state)
        text_print(code, "xor %%ecx, %%ecx; xgetbv; not %%eax; test $$%d, %%eax; jnz 1f\n",
                   saved_state);
    text_print(code, "inc $0\n1:");
}

/* Finds an entry in /proc/self/auxv, by system calls. Without that file, AArch64 is taken to have
 * only what all such CPUs have, and ARMv7 to have everything, since none of its vectors are sure.
 */
static LLVMValueRef read_auxiliary_file(Emitter *e, int entry)
{
    static const char arm[] =
        "push {r7}; sub sp, #8; mvn r5, #0\n"
        "adr r0, 4f; mov r1, #0; mov r7, #5; svc #0; movs r4, r0; bmi 3f\n"               /* open */
        "1: mov r0, r4; mov r1, sp; mov r2, #8; mov r7, #3; svc #0; cmp r0, #8; bne 2f\n" /* read */
        "ldr r0, [sp]; cmp r0, #%d; bne 1b; ldr r5, [sp, #4]\n"
        "2: mov r0, r4; mov r7, #6; svc #0; b 3f\n" /* close */
        ".balign 4; 4: .asciz \"/proc/self/auxv\"\n"
        "3: add sp, #8; pop {r7}; mov $0, r5";
    static const char aarch64[] =
        "sub sp, sp, #16; mov $0, #0\n"
        "mov x0, #-100; adr x1, 4f; mov x2, #0; mov x8, #56; svc #0; mov x3, x0\n" /* openat */
        "tbnz x3, #63, 3f\n"
        "1: mov x0, x3; mov x1, sp; mov x2, #16; mov x8, #63; svc #0; cmp x0, #16; b.ne 2f\n"
        "ldp x0, x1, [sp]; cmp x0, #%d; b.ne 1b; mov $0, x1\n"
        "2: mov x0, x3; mov x8, #57; svc #0; b 3f\n" /* close */
        "4: .asciz \"/proc/self/auxv\"\n"
        "3: add sp, sp, #16";
    if (e->target->architecture == ARCH_ARM)
        return build_assembly(e, e->index_type, format_string(e->context, arm, entry),
                              "=&r,~{r0},~{r1},~{r2},~{r4},~{r5},~{cc},~{memory}", 0, NULL);
    return build_assembly(e, e->index_type, format_string(e->context, aarch64, entry),
                          "=&r,~{x0},~{x1},~{x2},~{x3},~{x8},~{cc},~{memory}", 0, NULL);
}

/* Android's apps may not read the file, and a static program may lack the function. */
static LLVMValueRef auxiliary_entry(Emitter *e, int entry)
{
    LLVMValueRef number = LLVMConstInt(e->index_type, (uint64_t)entry, false);
    LLVMValueRef function = LLVMGetNamedFunction(e->module, "getauxval");
    if (!function)
        function = LLVMAddFunction(e->module, "getauxval",
                                   LLVMFunctionType(e->index_type, &e->index_type, 1, false));
    LLVMSetLinkage(function, LLVMExternalWeakLinkage);
    LLVMValueRef zero = LLVMConstNull(e->index_type);
    LLVMValueRef branch = begin_branch(e, LLVMBuildIsNotNull(e->builder, function, ""));
    LLVMValueRef value =
        end_branch(e, branch, build_call(e, e->index_type, "getauxval", 1, &number), zero);
    branch = begin_branch(e, LLVMBuildIsNull(e->builder, function, ""));
    return end_branch(e, branch, read_auxiliary_file(e, entry), value);
}

static LLVMValueRef ask_linux(Emitter *e)
{
    static const int entries[] = {AT_HWCAP, AT_HWCAP2};
    LLVMValueRef missing = LLVMConstNull(e->index_type);
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        int64_t needed = 0;
        for (size_t k = 0; k < COUNT_OF(capabilities); k++)
            if (capabilities[k].architecture == e->target->architecture &&
                capabilities[k].entry == entries[i] &&
                target_has(e->target, capabilities[k].feature))
                needed |= 1 << capabilities[k].bit;
        if (!needed)
            continue;
        LLVMValueRef absent = LLVMBuildNot(e->builder, auxiliary_entry(e, entries[i]), "");
        absent = LLVMBuildAnd(e->builder, absent, integer_like(absent, needed), "");
        missing = LLVMBuildOr(e->builder, missing, absent, "");
    }
    return LLVMBuildZExt(e->builder, LLVMBuildIsNull(e->builder, missing, ""), integer_type(e, 32),
                         "");
}

static LLVMValueRef ask(Emitter *e)
{
    const Target *target = e->target;
    if (target->architecture == ARCH_X86_64) {
        Text code = text_new(e->context);
        ask_x86(&code, target);
        return build_assembly(e, integer_type(e, 32), code.data,
                              "=&r,~{eax},~{ebx},~{ecx},~{edx},~{flags}", 0, NULL);
    }
    bool is_linux = target->system == SYSTEM_LINUX || target->system == SYSTEM_ANDROID;
    return is_linux && target->simd == SIMD_NEON ? ask_linux(e) : lane_number(e, 1);
}

/* The function has only assembly, branches and bit operations, so LLVM adds nothing that needs a
 * feature. */
static void emit_check(Emitter *e, const void *symbol)
{
    LLVMTypeRef signature = LLVMFunctionType(integer_type(e, 32), NULL, 0, false);
    LLVMValueRef function = LLVMAddFunction(e->module, symbol, signature);
    LLVMPositionBuilderAtEnd(e->builder, LLVMAppendBasicBlockInContext(e->llvm, function, ""));
    LLVMBuildRet(e->builder, ask(e));
}

Object codegen_cpu_check(Context *context, const Target *target, const char *symbol)
{
    return emit_object(context, target, (CodegenOptions){.optimize_size = true}, emit_check,
                       symbol);
}
