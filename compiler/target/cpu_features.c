/* Learns what a CPU has. LLVM's C API does not say, so this compiles a sample for the CPU and reads
 * which instructions LLVM chose. */
#include "codegen/llvm/emitter.h"
#include "support/text.h"

#include <llvm-c/IRReader.h>
#include <llvm-c/Linker.h>
#include <string.h>

static const char sample[] =
    "define void @sample(ptr %a, ptr %b, ptr %c, ptr %d, ptr %e, ptr %f) {\n"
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
    "  %z = load <16 x i8>, ptr %f\n"
    "  %signed_z = sext <16 x i8> %z to <16 x i32>\n"
    "  %like = mul <16 x i32> %signed_z, %signed_z\n"
    "  %like_sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %like)\n"
    "  store i32 %like_sum, ptr %f\n"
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
    {ARCH_AARCH64, "sdot", "", "+dotprod"},
    {ARCH_ARM, ".fpu\tvfp", "", "+vfp2"},
    {ARCH_ARM, ".fpu\tfpv4-sp", "", "+vfp4d16sp"},
    {ARCH_ARM, ".fpu\tfpv5-sp", "", "+fp-armv8d16sp"},
    {ARCH_ARM, ".fpu\tfpv5-d16", "", "+fp-armv8d16"},
    {ARCH_ARM, ".fpu\tneon", "", "+neon"},
    {ARCH_ARM, "neon-vfpv4", "", "+vfp4"},
    {ARCH_ARM, "neon-fp-armv8", "", "+neon,+fp-armv8"},
    {ARCH_ARM, ".eabi_attribute\t48, 2", "", "+mve.fp"},
};

const char *codegen_cpu_features(Context *context, const char *triple, const char *cpu)
{
    Target target = {.triple = triple, .cpu = cpu, .features = "", .architecture = ARCH_OTHER};
    target.pointer_bytes = codegen_check_target(context, &target);
    Emitter *e = emitter_open(context, &target, (CodegenOptions){.wants_assembly = true});
    LLVMModuleRef parsed = NULL;
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRange(sample, strlen(sample), "sample", true);
    bool failed =
        LLVMParseIRInContext(e->llvm, buffer, &parsed, NULL) || LLVMLinkModules2(e->module, parsed);
    ASSERT(!failed);
    Object object = emitter_finish(e);
    const char *assembly =
        format_string(context, "%.*s", (int)object.length, (const char *)object.bytes);

    Text features = text_new(context);
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (signs[i].architecture == triple_architecture(triple) &&
            strstr(assembly, signs[i].sign) && strstr(assembly, signs[i].other_sign))
            text_print(&features, "%s%s", features.length ? "," : "", signs[i].features);
    return features.data;
}
