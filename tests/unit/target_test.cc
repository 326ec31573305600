// What a name and the user's flags make of a target.
#include <gtest/gtest.h>

#include <csignal>

extern "C" {
#include "target/machine.h"
}

namespace
{

// The main facts about the target, or the error.
std::string describe(const char *name, TargetOverrides overrides)
{
    struct Request {
        Context *context;
        const char *name;
        TargetOverrides overrides;
        Target target;
    } request = {context_create(), name, overrides};
    auto configure = [](void *data) {
        auto *r = static_cast<Request *>(data);
        r->target = target_configure(r->context, r->name, r->overrides);
    };
    const Target &t = request.target;
    std::string text =
        context_try(request.context, configure, &request) != STATUS_OK
            ? request.context->error
            : format_string(
                  request.context, "%s vectors=%d fma=%d dot=%d%s abi=%s pic=%d%s%s%s%s", t.triple,
                  t.vector_bytes, t.has_fma, t.dot.group,
                  t.dot.order == DOT_IN_HALVES ? " halves" : "", t.float_abi ? t.float_abi : "-",
                  t.is_pic, t.dot.has_blocks ? " blocks" : "", t.has_scarce_ram ? " scarce" : "",
                  t.has_fpu ? " fpu" : "", t.object_format == OBJECT_MACH_O ? " mach-o" : "");
    context_destroy(request.context);
    return text;
}

TEST(Target, FlagsChangeWhatFollowsFromThem)
{
    const struct {
        const char *name;
        TargetOverrides overrides;
        const char *expected;
    } rows[] = {
        {"x86-64-v4", {.features = "-avx512f"}, "vectors=32 fma=1 dot=2"},
        {"x86-64-v4", {.features = "-avx"}, "vectors=16 fma=0"},
        {"x86-64-v4", {.features = "+avx512vnni"}, "vectors=64 fma=1 dot=4"},
        {"x86-64-v4", {.cpu = "nehalem"}, "vectors=16 fma=0 dot=2"},
        {"x86-64", {.cpu = "haswell"}, "vectors=32 fma=1 dot=2"},
        {"x86-64", {.cpu = "alderlake"}, "vectors=32 fma=1 dot=4"},
        {"x86-64", {.cpu = "skylake-avx512"}, "vectors=64 fma=1 dot=2"},
        {"x86-64", {.cpu = "znver4"}, "vectors=64 fma=1 dot=4"},
        {"cortex-a53", {.cpu = "cortex-a78"}, "vectors=16 fma=1 dot=4 abi"},
        {"cortex-a76", {.cpu = "cortex-a57"}, "vectors=16 fma=1 dot=4 halves"},
        {"x86-64",
         {.triple = "aarch64-linux-android"},
         "vectors=16 fma=1 dot=4 halves abi=- pic=1"},
        {"x86-64",
         {.triple = "arm64-apple-macos", .cpu = "apple-m1"},
         "vectors=16 fma=1 dot=4 abi"},
        {"x86-64",
         {.triple = "armv7a-linux-androideabi"},
         "vectors=16 fma=0 dot=4 halves abi=softfp"},
        {"x86-64",
         {.triple = "thumbv6m-none-eabi", .cpu = "cortex-m0plus"},
         "vectors=0 fma=0 dot=1 abi=soft pic=0 scarce"},
        {"x86-64",
         {.triple = "thumbv8.1m.main-none-eabihf", .cpu = "cortex-m85"},
         "vectors=16 fma=1 dot=16 abi=hard pic=0 scarce"},
        {"cortex-a76", {.cpu = "neoverse-v2"}, "dot=4 abi=- pic=1 blocks"},
        {"cortex-a76", {.cpu = "neoverse-n1"}, "dot=4 abi=- pic=1 fpu"},
        {"x86-64", {.triple = "aarch64-none-linux-android24"}, "pic=1 fpu"},
        {"x86-64", {.triple = "aarch64-none-elf"}, "pic=0 fpu"},
        {"x86-64", {.triple = "x86_64-unknown-darwin"}, "pic=1 fpu mach-o"},
        {"x86-64", {.triple = "riscv32-unknown-elf", .cpu = "sifive-e76"}, "pic=0 scarce fpu"},
        {"x86-64",
         {.triple = "thumbv7em-none-eabi", .cpu = "cortex-m4"},
         "fma=1 dot=4 abi=softfp pic=0 scarce"},
        {"x86-64", {.triple = "thumbv8m.main-none-eabihf", .cpu = "cortex-m35p"}, "dot=4"},
        {"x86-64", {.triple = "thumbv7m-none-eabi"}, "vectors=0 fma=0 dot=1 abi=soft pic=0 scarce"},
        {"cortex-m4", {.float_abi = "softfp"}, "none-eabi vectors=0 fma=1 dot=4 abi=softfp"},
        {"cortex-m4", {.float_abi = "soft"}, "none-eabi vectors=0 fma=0 dot=4 abi=soft"},
        {"cortex-m4", {.pic = TargetOverrides::PIC_ON}, "abi=hard pic=1"},

        {"pentium", {}, "unknown target 'pentium'; the targets are native, x86-64, "},
        {"x86-64", {.triple = "nonsense"}, "LLVM has no back end for the triple 'nonsense'"},
        {"x86-64", {.triple = "powerpc64-linux-gnu"}, "is not little-endian"},
        {"x86-64", {.cpu = "cortex-a78"}, "'cortex-a78' is not a recognized processor"},
        {"x86-64", {.features = "+neon"}, "'+neon' is not a recognized feature"},
        {"x86-64", {.features = "avx2"}, "must start with + or -"},
        {"x86-64", {.float_abi = "hard"}, "only 32-bit ARM"},
        {"cortex-m3", {.float_abi = "hard"}, "needs an FPU"},
        {"cortex-m4", {.float_abi = "firm"}, "it is soft, softfp or hard"},
        {"cortex-m4", {.cpu = "cortex-m0"}, "needs --triple too"},
    };
    for (const auto &row : rows)
        EXPECT_PRED_FORMAT2(testing::IsSubstring, row.expected, describe(row.name, row.overrides));
}

TEST(TargetDeathTest, ACrashInLlvmIsAnError)
{
    auto crash = [](void *) { raise(SIGSEGV); };
    EXPECT_EXIT(machine_guard(context_create(), "z80", crash, nullptr), testing::ExitedWithCode(1),
                "error: LLVM cannot generate code for z80: it crashed");
}

} // namespace
