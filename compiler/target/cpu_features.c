/* Learns what a CPU has. LLVM's C API does not say, so this compiles a sample for the CPU and reads
 * which instructions LLVM chose, and which its assembler accepted. */
#include "support/text.h"
#include "target/cpu.h"
#include "target/machine.h"

#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <string.h>

static const char sample[] =
    "define void @sample(ptr %a, ptr %b, ptr %c, ptr %d, ptr %e) {\n"
    "  %floats = load volatile <4 x float>, ptr %a\n"
    "  %fused = call <4 x float> @llvm.fmuladd.v4f32(<4 x float> %floats, <4 x float> %floats,\n"
    "                                                <4 x float> %floats)\n"
    "  %whole = call <4 x float> @llvm.floor.v4f32(<4 x float> %fused)\n"
    "  store <4 x float> %whole, ptr %a\n"
    "  %halves = load <4 x half>, ptr %b\n"
    "  %singles = fpext <4 x half> %halves to <4 x float>\n"
    "  store <4 x float> %singles, ptr %b\n"
    "  %shorts = load <32 x i16>, ptr %c\n"
    "  %squares = mul <32 x i16> %shorts, %shorts\n"
    "  store <32 x i16> %squares, ptr %c\n"
    "  %x = load <16 x i8>, ptr %d\n"
    "  %y = load <16 x i8>, ptr %e\n"
    "  %unsigned_x = zext <16 x i8> %x to <16 x i32>\n"
    "  %signed_y = sext <16 x i8> %y to <16 x i32>\n"
    "  %mixed = mul <16 x i32> %unsigned_x, %signed_y\n"
    "  %mixed_sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %mixed)\n"
    "  store i32 %mixed_sum, ptr %d\n"
    "  ret void\n"
    "}\n";

/* A CPU has the features if its assembly holds both signs. */
static const struct {
    Architecture architecture;
    const char *sign, *other_sign, *features;
} signs[] = {
    {ARCH_X86_64, "", "", "+sse2"},
    {ARCH_X86_64, "roundps", "", "+sse4.1"},
    {ARCH_X86_64, "vroundps", "", "+avx"},
    {ARCH_X86_64, "vfmadd213", "", "+fma"},
    {ARCH_X86_64, "vcvtph2ps", "", "+f16c"},
    {ARCH_X86_64, "vpmullw\t%ymm", "", "+avx2,+bmi,+bmi2,+lzcnt,+movbe"},
    {ARCH_X86_64, "vpmullw\t%zmm", "",
     "+avx512bw,+avx512dq,+avx512vl,+avx512cd,+bmi,+bmi2,+lzcnt,+movbe"},
    {ARCH_X86_64, "vpdpbusd", "vpmullw\t%ymm", "+avxvnni"},
    {ARCH_X86_64, "vpdpbusd", "vpmullw\t%zmm", "+avx512vnni"},
    {ARCH_AARCH64, "", "", "+neon"},
    {ARCH_ARM, ".eabi_attribute\t7, 77", "", "+mclass"},
    {ARCH_ARM, ".fpu\tvfp", "", "+vfp2"},
    {ARCH_ARM, ".fpu\tfpv4-sp", "", "+vfp4d16sp"},
    {ARCH_ARM, ".fpu\tfpv5-sp", "", "+fp-armv8d16sp"},
    {ARCH_ARM, ".fpu\tfpv5-d16", "", "+fp-armv8d16"},
    {ARCH_ARM, ".fpu\tneon", "", "+neon"},
    {ARCH_ARM, "neon-vfpv4", "", "+vfp4"},
    {ARCH_ARM, "neon-fp-armv8", "", "+neon,+fp-armv8"},
    {ARCH_ARM, ".eabi_attribute\t48, 2", "", "+mve.fp"},
    {ARCH_RISCV32, "\"rv", "_m2p", "+m"}, /* RISC-V lists its extensions */
    {ARCH_RISCV32, "\"rv", "_c2p", "+c"},
    {ARCH_RISCV32, "\"rv", "_f2p", "+f"},
    {ARCH_RISCV32, "\"rv", "_d2p", "+d"},
    {ARCH_OTHER, "\"rv", "_f2p", "+f"},
    {ARCH_OTHER, "\"rv", "_d2p", "+d"},
};

/* For instructions that LLVM chooses only when it is told to. */
static const struct {
    Architecture architecture;
    const char *instruction, *feature;
} probes[] = {
    {ARCH_AARCH64, "sdot v0.4s, v0.16b, v0.16b", "+dotprod"},
    {ARCH_AARCH64, "smmla v0.4s, v0.16b, v0.16b", "+i8mm"},
    {ARCH_AARCH64, "fmla v0.8h, v0.8h, v0.8h", "+fullfp16"},
    {ARCH_ARM, "smlad r0, r0, r0, r0", "+dsp"},
};

typedef struct {
    Context *context;
    Target target;
    const char *source;
    const char *assembly; /* NULL if LLVM refused the source */
    bool has_error;
} Trial;

static void note_error(LLVMDiagnosticInfoRef diagnostic, void *trial)
{
    ((Trial *)trial)->has_error |= LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSError;
}

static void dispose_llvm(void *llvm)
{
    LLVMContextDispose(llvm);
}

static void run_trial(void *data)
{
    Trial *trial = data;
    LLVMTargetMachineRef machine = machine_new(trial->context, &trial->target);
    LLVMContextRef llvm = LLVMContextCreate();
    context_defer(trial->context, dispose_llvm, llvm);
    LLVMContextSetDiagnosticHandler(llvm, note_error, trial);
    LLVMModuleRef module = NULL;
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRange(trial->source, strlen(trial->source), "sample", true);
    char *message = NULL;
    bool failed = LLVMParseIRInContext(llvm, buffer, &module, &message);
    if (!failed)
        LLVMSetTarget(module, trial->target.triple);
    if (failed ||
        LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMAssemblyFile, &message, &buffer))
        fail(trial->context, "LLVM cannot generate code for %s: %s", trial->target.triple,
             take_message(trial->context, message));
    if (!trial->has_error)
        trial->assembly = format_string(trial->context, "%.*s", (int)LLVMGetBufferSize(buffer),
                                        LLVMGetBufferStart(buffer));
    LLVMDisposeMemoryBuffer(buffer);
}

static const char *assembly_of(Context *context, const Target *target, const char *source)
{
    Trial trial = {context, *target, source, NULL, false};
    machine_guard(context, target->triple, run_trial, &trial);
    return trial.assembly;
}

static bool accepts(Context *context, const Target *target, const char *instruction)
{
    return assembly_of(
        context, target,
        format_string(
            context,
            "define void @probe() {\n  call void asm sideeffect \"%s\", \"\"()\n  ret void\n}\n",
            instruction));
}

const char *cpu_features(Context *context, const char *triple, const char *cpu)
{
    Target target = {.triple = triple, .cpu = cpu, .features = ""};
    machine_check(context, &target);
    Architecture architecture = triple_read(triple).architecture;
    const char *assembly = assembly_of(context, &target, architecture <= ARCH_ARM ? sample : "");
    Text features = text_new(context);
    for (size_t i = 0; assembly && i < COUNT_OF(signs); i++)
        if (signs[i].architecture == architecture && strstr(assembly, signs[i].sign) &&
            strstr(assembly, signs[i].other_sign))
            text_print(&features, "%s%s", features.length ? "," : "", signs[i].features);
    for (size_t i = 0; i < COUNT_OF(probes); i++)
        if (probes[i].architecture == architecture &&
            accepts(context, &target, probes[i].instruction))
            text_print(&features, "%s%s", features.length ? "," : "", probes[i].feature);
    return features.data;
}
