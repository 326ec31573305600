/* A function that asks the CPU whether it has the features that a target's code may use. It needs
 * no library and no data, so it is a few lines of assembly.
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

static const FeatureBit aarch64_bits[] = {
    {"dotprod", "id_aa64isar0_el1", 0, 0, 44},
    {"i8mm", "id_aa64isar1_el1", 0, 0, 52},
    {"fullfp16", "id_aa64pfr0_el1", 0, 0, 20},
    {"sve", "id_aa64pfr0_el1", 0, 0, 32},
};

/* Each of these leaves its answer in operand 0. */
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

/* Linux has answered reads of these registers since 4.11. A field of 0 means absent. */
static void ask_aarch64(Text *code, const Target *target)
{
    text_print(code, "mov ${0:w}, #0\n");
    for (size_t i = 0; i < COUNT_OF(aarch64_bits); i++)
        if (target_has(target, aarch64_bits[i].feature))
            text_print(code, "mrs x1, %s\nubfx x1, x1, #%d, #4\ncbz x1, 1f\n",
                       aarch64_bits[i].place, aarch64_bits[i].bit);
    text_print(code, "mov ${0:w}, #1\n1:");
}

/* Finds AT_HWCAP in /proc/self/auxv, by system calls. */
static void ask_arm(Text *code, const Target *target)
{
    enum { READ = 3, OPEN = 5, CLOSE = 6, HWCAP = 16, NEON = 1 << 12, VFP4 = 1 << 16 };
    int needed = (target->simd == SIMD_NEON ? NEON : 0) | (target->has_fma ? VFP4 : 0);
    text_print(code,
               "push {r7}; sub sp, #8; mvn r5, #0\n"
               "adr r0, 4f; mov r1, #0; mov r7, #%d; svc #0; movs r4, r0; bmi 3f\n"
               "1: mov r0, r4; mov r1, sp; mov r2, #8; mov r7, #%d; svc #0; cmp r0, #8; bne 2f\n"
               "ldr r0, [sp]; cmp r0, #%d; bne 1b; ldr r5, [sp, #4]\n"
               "2: mov r0, r4; mov r7, #%d; svc #0; b 3f\n"
               ".balign 4; 4: .asciz \"/proc/self/auxv\"\n"
               "3: add sp, #8; pop {r7}; mov r1, #%d; bic r1, r1, r5; clz r1, r1; lsr $0, r1, #5",
               OPEN, READ, HWCAP, CLOSE, needed);
}

static LLVMValueRef ask(Emitter *e, const Target *target, LLVMTypeRef signature)
{
    Text code = text_new(e->context);
    const char *constraints = NULL;
    bool is_linux = target->system == SYSTEM_LINUX || target->system == SYSTEM_ANDROID;
    if (target->architecture == ARCH_X86_64) {
        ask_x86(&code, target);
        constraints = "=&r,~{eax},~{ebx},~{ecx},~{edx},~{flags}";
    } else if (target->architecture == ARCH_AARCH64 && is_linux) {
        ask_aarch64(&code, target);
        constraints = "=&r,~{x1}";
    } else if (target->architecture == ARCH_ARM && is_linux && target->simd == SIMD_NEON) {
        ask_arm(&code, target);
        constraints = "=&r,~{r0},~{r1},~{r2},~{r4},~{r5},~{cc},~{memory}";
    } else {
        return lane_number(e, 1);
    }
    LLVMValueRef assembly =
        LLVMGetInlineAsm(signature, code.data, code.length, constraints, strlen(constraints), true,
                         false, LLVMInlineAsmDialectATT, false);
    return LLVMBuildCall2(e->builder, signature, assembly, NULL, 0, "");
}

/* The function has only the assembly, a move and a return, so LLVM adds nothing that needs a
 * feature. */
static void emit_check(Emitter *e, const void *symbol)
{
    LLVMTypeRef signature = LLVMFunctionType(integer_type(e, 32), NULL, 0, false);
    LLVMValueRef function = LLVMAddFunction(e->module, symbol, signature);
    LLVMPositionBuilderAtEnd(e->builder, LLVMAppendBasicBlockInContext(e->llvm, function, ""));
    LLVMBuildRet(e->builder, ask(e, e->target, signature));
}

Object codegen_cpu_check(Context *context, const Target *target, const char *symbol)
{
    return emit_object(context, target, (CodegenOptions){.optimize_size = true}, emit_check,
                       symbol);
}
