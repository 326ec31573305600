/* Turns a target's name and the user's flags into a Target. */
#include "codegen/codegen.h"
#include "support/text.h"
#include "targets/cpus.h"

#include <string.h>

const char *target_name(int index)
{
    const Cpu *cpu = cpus;
    for (int i = 1; i < index && cpu->name; i++)
        cpu++;
    return index == 0 ? "native" : cpu->name;
}

static const Cpu *find_row(const char *name)
{
    for (const Cpu *cpu = cpus; cpu->name; cpu++)
        if (strcmp(cpu->name, name) == 0)
            return cpu;
    return NULL;
}

static Cpu find_cpu(Context *context, const char *name)
{
    if (strcmp(name, "native") == 0)
        return cpu_of_host(context);
    const Cpu *cpu = find_row(name);
    if (cpu)
        return *cpu;
    Text names = text_new(context);
    for (int i = 0; target_name(i); i++)
        text_print(&names, "%s%s", i ? ", " : "", target_name(i));
    fail(context, "unknown target '%s'; the targets are %s", name, names.data);
}

/* Without a name, it is the least that the triple allows. */
static Cpu unlisted_cpu(Context *context, const char *name, const char *triple)
{
    Architecture architecture = triple_architecture(triple);
    if (!name)
        name = architecture == ARCH_X86_64 ? "x86-64" : "";
    Cpu cpu = {.name = name, .triple = triple, .features = "", .core = {2, 4, 2, 32, 256}};
    if (architecture != ARCH_OTHER)
        cpu.features = codegen_cpu_features(context, triple, name);
    if (architecture == ARCH_ARM && strstr(triple, "android")) /* which requires NEON */
        cpu.features = format_string(context, "%s%s+neon", cpu.features, *cpu.features ? "," : "");
    return cpu;
}

static Cpu override_cpu(Context *context, Cpu cpu, TargetOverrides overrides)
{
    const char *triple =
        overrides.triple ? codegen_normalize_triple(context, overrides.triple) : cpu.triple;
    const Cpu *row = overrides.cpu ? find_row(overrides.cpu) : NULL;
    if (row && !overrides.triple)
        return *row;
    if (overrides.cpu && !overrides.triple && triple_architecture(triple) == ARCH_ARM)
        fail(context,
             "on 32-bit ARM the triple names the instruction set, so the CPU '%s' needs --triple "
             "too, such as thumbv6m-none-eabi",
             overrides.cpu);
    if (row && triple_architecture(row->triple) == triple_architecture(triple))
        cpu = *row;
    else if (overrides.cpu || triple_architecture(triple) != triple_architecture(cpu.triple) ||
             (overrides.triple && triple_architecture(triple) == ARCH_OTHER))
        cpu = unlisted_cpu(context, overrides.cpu, triple);
    cpu.triple = triple;
    return cpu;
}

static void add_features(Context *context, Target *target, const char *features)
{
    for (const char *at = features; *at; at += *at == ',') {
        int length = (int)strcspn(at, ",");
        if (length < 2 || (*at != '+' && *at != '-'))
            fail(context, "the feature '%.*s' must start with + or -, as in +neon,-dotprod", length,
                 at);
        target->features = format_string(context, "%s%s%.*s", target->features,
                                         *target->features ? "," : "", length, at);
        at += length;
    }
}

/* LLVM takes the calling convention from the end of the triple: "eabihf" or "eabi". */
static void set_float_abi(Context *context, Target *target, const char *abi)
{
    if (target->architecture != ARCH_ARM) {
        if (abi)
            fail(context, "only 32-bit ARM has a choice of float ABI, but the triple is %s",
                 target->triple);
        return;
    }
    const char *suffix = strstr(target->triple, "eabi");
    if (!abi && suffix && strcmp(suffix, "eabihf") == 0)
        abi = "hard";
    else if (!abi)
        abi = target_has(target, "vfp2sp") ? "softfp" : "soft";
    bool is_hard = strcmp(abi, "hard") == 0;
    if (!is_hard && strcmp(abi, "soft") != 0 && strcmp(abi, "softfp") != 0)
        fail(context, "unknown float ABI '%s'; it is soft, softfp or hard", abi);
    if (is_hard && find_row(target->cpu) && !target_has(target, "vfp2sp"))
        fail(context, "the hard float ABI needs an FPU, which %s lacks; use soft", target->cpu);
    if (suffix && !strstr(target->triple, "android"))
        target->triple = format_string(context, "%.*s%s", (int)(suffix - target->triple),
                                       target->triple, is_hard ? "eabihf" : "eabi");
    else if (is_hard)
        fail(context, "the hard float ABI needs a triple that ends in eabihf, but it is %s",
             target->triple);
    target->float_abi = abi;
}

Target target_configure(Context *context, const char *name, TargetOverrides overrides)
{
    Cpu cpu = override_cpu(context, find_cpu(context, name), overrides);
    Target target = {
        .name = name,
        .summary = cpu.summary ? cpu.summary : cpu.triple,
        .triple = cpu.triple,
        .cpu = cpu.name,
        .features = cpu.features,
        .architecture = triple_architecture(cpu.triple),
        .is_bare_metal = strstr(cpu.triple, "-none") || strstr(cpu.triple, "-elf"),
    };
    target.is_pic = overrides.pic == PIC_DEFAULT ? !target.is_bare_metal : overrides.pic == PIC_ON;
    if (overrides.features)
        add_features(context, &target, overrides.features);
    set_float_abi(context, &target, overrides.float_abi);
    if (overrides.triple || overrides.cpu || overrides.features)
        target.pointer_bytes = codegen_check_target(context, &target);
    else
        target.pointer_bytes = target.architecture == ARCH_ARM ? 4 : 8;
    target_derive(context, &target, &cpu);
    return target;
}

Target target_find(Context *context, const char *name)
{
    return target_configure(context, name, (TargetOverrides){0});
}
