/* Works out what a target can do from its triple and its features. */
#include "target/cpu.h"

#include <string.h>

/* Turning a feature on turns on what it needs, and turning one off turns off what needs it. */
static bool needs(const char *feature, size_t length, const char *other, size_t other_length)
{
    static const char *const pairs[][2] = {
        {"sse3", "sse2"},
        {"ssse3", "sse3"},
        {"sse4.1", "ssse3"},
        {"sse4.2", "sse4.1"},
        {"avx", "sse4.2"},
        {"avx2", "avx"},
        {"fma", "avx"},
        {"f16c", "avx"},
        {"avxvnni", "avx2"},
        {"avx512f", "avx2"},
        {"avx512f", "fma"},
        {"avx512f", "f16c"},
        {"avx512bw", "avx512f"},
        {"avx512dq", "avx512f"},
        {"avx512vl", "avx512f"},
        {"avx512cd", "avx512f"},
        {"avx512vnni", "avx512f"},
        {"d", "f"},
        {"dotprod", "neon"},
        {"i8mm", "neon"},
        {"fp16fml", "fullfp16"},
        {"hwdiv-arm", "hwdiv"},
        {"mve.fp", "mve"},
        {"mve", "dsp"},
        {"mve.fp", "fp-armv8d16sp"},
        {"neon", "vfp3"},
        {"vfp3", "vfp2"},
        {"vfp4", "vfp3"},
        {"vfp3d16", "vfp2"},
        {"vfp4", "vfp4d16"},
        {"vfp4d16", "vfp4d16sp"},
        {"vfp4d16", "vfp2"},
        {"vfp4d16sp", "vfp2sp"},
        {"vfp2", "vfp2sp"},
        {"vfp2", "fp64"},
        {"vfp2sp", "fpregs"},
        {"fp-armv8", "vfp4"},
        {"fp-armv8", "fp-armv8d16"},
        {"fp-armv8d16", "fp-armv8d16sp"},
        {"fp-armv8d16", "vfp4d16"},
        {"fp-armv8d16sp", "vfp4d16sp"},
    };
    if (length == other_length && memcmp(feature, other, length) == 0)
        return true;
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (strlen(pairs[i][0]) == length && memcmp(pairs[i][0], feature, length) == 0 &&
            needs(pairs[i][1], strlen(pairs[i][1]), other, other_length))
            return true;
    return false;
}

bool target_has(const Target *target, const char *feature)
{
    bool is_on = false;
    for (const char *at = target->features; *at; at += *at == ',') {
        size_t length = strcspn(at, ",");
        if (*at == '+' && needs(at + 1, length - 1, feature, strlen(feature)))
            is_on = true;
        else if (*at == '-' && needs(feature, strlen(feature), at + 1, length - 1))
            is_on = false;
        at += length;
    }
    return is_on;
}

static void derive_x86(Target *t)
{
    bool has_avx512 =
        target_has(t, "avx512bw") && target_has(t, "avx512dq") && target_has(t, "avx512vl");
    t->simd = has_avx512 ? SIMD_AVX512 : target_has(t, "avx2") ? SIMD_AVX2 : SIMD_SSE;
    t->vector_registers = has_avx512 ? 32 : 16;
    t->has_fpu = t->has_f64_vectors = true;
    t->has_fma = target_has(t, "fma");
    t->has_masked_memory = t->simd != SIMD_SSE;
    t->has_broadcast_operand = has_avx512;
    t->sum_unroll = has_avx512 ? 1 : 2; /* one step of its large tile already fills a loop */
    if (target_has(t, has_avx512 ? "avx512vnni" : "avxvnni"))
        t->dot = (DotShape){4, .x = DTYPE_U8, .y = DTYPE_I8};
    else
        t->dot = (DotShape){2, DTYPE_I16, DTYPE_I16, .has_byte_pairs = target_has(t, "ssse3")};
}

static void derive_aarch64(Target *t)
{
    t->simd = target_has(t, "neon") ? SIMD_NEON : SIMD_NONE;
    t->vector_registers = 32;
    t->has_fpu = t->has_fma = true;
    t->has_f64_vectors = t->has_lane_multiply = t->simd == SIMD_NEON;
    t->has_half_arithmetic = t->simd == SIMD_NEON && target_has(t, "fullfp16");
    if (target_has(t, "dotprod"))
        t->dot = (DotShape){4, DTYPE_I8, DTYPE_I8, .has_blocks = target_has(t, "i8mm")};
    else if (t->simd == SIMD_NEON)
        t->dot = (DotShape){4, DTYPE_I8, DTYPE_I8, .order = DOT_IN_HALVES};
}

static void derive_arm(Target *t)
{
    bool is_soft = strcmp(t->float_abi, "soft") == 0;
    bool has_neon = !is_soft && target_has(t, "neon");
    bool has_helium = !is_soft && target_has(t, "mve");
    t->is_thumb_1 = triple_read(t->triple).is_thumb_1;
    t->has_fpu = !is_soft && target_has(t, "vfp2sp");
    t->has_fma = t->has_fpu && target_has(t, "vfp4d16sp");
    t->simd = has_helium ? SIMD_HELIUM : has_neon ? SIMD_NEON : SIMD_NONE;
    t->vector_registers = has_neon ? 16 : has_helium || !t->has_fpu ? 8 : 32;
    t->has_lane_multiply = has_neon;
    t->has_masked_memory = has_helium;
    t->has_half_arithmetic = has_helium && target_has(t, "mve.fp");
    if (has_neon && !has_helium)
        t->dot = (DotShape){4, DTYPE_I8, DTYPE_I8, .order = DOT_IN_HALVES};
    else if (has_helium)
        t->dot = (DotShape){16, DTYPE_I8, DTYPE_I8, .is_scalar = true};
    else if (target_has(t, "dsp"))
        t->dot = (DotShape){4, DTYPE_I16, DTYPE_I8, DOT_EVEN_FIRST, .is_scalar = true};
}

static void derive_other(Target *t)
{
    t->vector_registers = 16;
    t->has_fpu = t->system != SYSTEM_NONE || target_has(t, "f");
}

static void derive_riscv32(Target *t)
{
    t->vector_registers = 16;
    t->has_fpu = target_has(t, "f");
}

static const char *riscv32_flags(Context *context, const Target *t)
{
    bool has_double = target_has(t, "d");
    return format_string(context, "-march=rv32i%s%s -mabi=ilp32%s --specs=picolibc.specs",
                         target_has(t, "m") ? "m" : "",
                         has_double           ? "afdc"
                         : t->has_fpu         ? "afc"
                         : target_has(t, "c") ? "c"
                                              : "",
                         has_double   ? "d"
                         : t->has_fpu ? "f"
                                      : "");
}

static void derive_board(Context *context, Target *t, const Cpu *cpu)
{
    bool is_arm = t->architecture == ARCH_ARM;
    t->c_compiler = is_arm ? "arm-none-eabi-gcc" : "riscv64-unknown-elf-gcc";
    if (!is_arm)
        t->c_flags = riscv32_flags(context, t);
    if (!cpu->emulated_as || triple_read(cpu->triple).system != SYSTEM_NONE)
        return;
    t->board = cpu->emulated_as;
    t->emulator = is_arm ? "qemu-system-arm" : "qemu-system-riscv32";
    /* The board of a RISC-V target has just the target's own extensions. */
    bool is_extended = !is_arm && strcmp(t->features, cpu->features) != 0;
    t->board_flags = is_extended ? "-bios none" : cpu->board_flags ? cpu->board_flags : "";
    t->link_flags = format_string(
        context,
        is_arm ? "startup.c -nostartfiles --specs=rdimon.specs -T %s.ld -T cortex_m.ld"
               : "--oslib=semihost --crt0=semihost -T %s.ld",
        t->board);
}

static void derive_tools(Context *context, Target *t, const Cpu *cpu)
{
    bool is_on_board = cpu->emulated_as && triple_read(cpu->triple).system == SYSTEM_NONE;
    t->c_flags = "";
    if (t->architecture == ARCH_ARM)
        t->c_flags = format_string(context, "-mcpu=%s%s -mfloat-abi=%s%s%s",
                                   cpu->gcc_name ? cpu->gcc_name : t->cpu,
                                   triple_read(t->triple).is_thumb ? " -mthumb" : "", t->float_abi,
                                   cpu->fpu ? " -mfpu=" : "", cpu->fpu ? cpu->fpu : "");
    if ((t->architecture == ARCH_ARM || t->architecture == ARCH_RISCV32) &&
        t->system == SYSTEM_NONE) {
        derive_board(context, t, cpu);
    } else if (t->system == SYSTEM_LINUX && t->architecture <= ARCH_ARM) {
        static const char *const tools[][2] = {
            [ARCH_X86_64] = {"x86_64-linux-gnu-gcc", "qemu-x86_64"},
            [ARCH_AARCH64] = {"aarch64-linux-gnu-gcc", "qemu-aarch64"},
            [ARCH_ARM] = {"arm-linux-gnueabihf-gcc", "qemu-arm"},
        };
        bool is_armel = t->float_abi && strcmp(t->float_abi, "hard") != 0;
        bool is_beyond_qemu = target_has(t, "avx512f") || target_has(t, "avxvnni");
        bool is_as_listed =
            cpu->emulated_as && !is_on_board && strcmp(t->features, cpu->features) == 0;
        t->c_compiler = is_armel ? "arm-linux-gnueabi-gcc" : tools[t->architecture][0];
        t->emulator = is_beyond_qemu ? NULL : tools[t->architecture][1];
        t->emulator_cpu = is_beyond_qemu ? NULL : is_as_listed ? cpu->emulated_as : "max";
    }
}

void target_derive(Context *context, Target *target, const Cpu *cpu)
{
    static void (*const derive[])(Target *) = {
        [ARCH_X86_64] = derive_x86,      [ARCH_AARCH64] = derive_aarch64, [ARCH_ARM] = derive_arm,
        [ARCH_RISCV32] = derive_riscv32, [ARCH_OTHER] = derive_other,
    };
    static const int vector_bytes[] = {[SIMD_SSE] = 16,
                                       [SIMD_AVX2] = 32,
                                       [SIMD_AVX512] = 64,
                                       [SIMD_NEON] = 16,
                                       [SIMD_HELIUM] = 16};
    target->has_threads = target->system != SYSTEM_NONE;
    target->has_scarce_ram = cpu->core.traits & SCARCE_RAM;
    target->has_slow_floats = cpu->core.traits & SLOW_FLOATS;
    target->is_single_issue = cpu->core.traits & SINGLE_ISSUE;
    target->marks_branches =
        target->object_format == OBJECT_ELF &&
        (target->architecture == ARCH_X86_64 || target->architecture == ARCH_AARCH64 ||
         cpu->core.traits & MARKS_BRANCHES);
    target->sum_unroll = 2;
    target->fma_units = cpu->core.fma_units;
    target->fma_latency = cpu->core.fma_latency;
    target->load_units = cpu->core.load_units;
    target->l1_bytes = cpu->core.l1_kilobytes * 1024;
    target->l2_bytes = cpu->core.l2_kilobytes * 1024;
    target->dot = (DotShape){1, .x = DTYPE_I16, .y = DTYPE_I16};
    derive[target->architecture](target);
    target->vector_bytes = vector_bytes[target->simd];
    target->has_fixed_point = target->simd == SIMD_NEON || target->simd == SIMD_HELIUM;
    derive_tools(context, target, cpu);
}

Target target_without_simd(Target target)
{
    target.simd = SIMD_NONE;
    target.vector_bytes = 0;
    target.sum_unroll = 2;
    target.vector_registers = (int)min_int(target.vector_registers, 16);
    target.has_f64_vectors = target.has_masked_memory = target.has_half_arithmetic = false;
    target.has_lane_multiply = target.has_broadcast_operand = target.has_fixed_point = false;
    target.dot = (DotShape){1, .x = DTYPE_I16, .y = DTYPE_I16};
    return target;
}
