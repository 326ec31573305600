/* Turns a target's name and the user's flags into a Target. */
#include "support/text.h"
#include "target/cpu.h"
#include "target/machine.h"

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
static Cpu unlisted_cpu(Context *context, const char *name, const char *text)
{
    Triple triple = triple_read(text);
    if (!name)
        name = triple.architecture == ARCH_X86_64 ? "x86-64" : "";
    Cpu cpu = {.name = name, .triple = text, .features = cpu_features(context, text, name)};
    bool is_small = strstr(cpu.features, "+mclass") ||
                    (triple.architecture >= ARCH_RISCV32 && triple.system == SYSTEM_NONE);
    cpu.core = is_small ? unlisted_microcontroller : unlisted_core;
    if (triple.architecture == ARCH_ARM &&
        triple.system == SYSTEM_ANDROID) /* which requires NEON */
        cpu.features = format_string(context, "%s%s+neon", cpu.features, *cpu.features ? "," : "");
    return cpu;
}

static bool are_kin(const char *text, const char *other_text)
{
    Triple triple = triple_read(text), other = triple_read(other_text);
    return triple.architecture == other.architecture && triple.architecture != ARCH_OTHER;
}

/* The result keeps the triple of the row that it came from. */
static Cpu override_cpu(Context *context, Cpu cpu, const char *name, const char *triple)
{
    const Cpu *row = name ? find_row(name) : NULL;
    if (row && (!triple || are_kin(row->triple, triple)))
        return *row;
    if (name && !triple && triple_read(cpu.triple).architecture == ARCH_ARM)
        fail(context,
             "on 32-bit ARM the triple names the instruction set, so the CPU '%s' needs --triple "
             "too, such as thumbv6m-none-eabi",
             name);
    if (name || (triple && !are_kin(triple, cpu.triple)))
        return unlisted_cpu(context, name, triple ? triple : cpu.triple);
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

static void set_float_abi(Context *context, Target *target, const char *abi)
{
    if (target->architecture != ARCH_ARM) {
        if (abi)
            fail(context, "only 32-bit ARM has a choice of float ABI, but the triple is %s",
                 target->triple);
        return;
    }
    if (!abi && triple_read(target->triple).is_hard_float)
        abi = "hard";
    else if (!abi)
        abi = target_has(target, "vfp2sp") ? "softfp" : "soft";
    bool is_hard = strcmp(abi, "hard") == 0;
    if (!is_hard && strcmp(abi, "soft") != 0 && strcmp(abi, "softfp") != 0)
        fail(context, "unknown float ABI '%s'; it is soft, softfp or hard", abi);
    if (is_hard && find_row(target->cpu) && !target_has(target, "vfp2sp") &&
        !target_has(target, "mve"))
        fail(context, "the hard float ABI needs an FPU, which %s lacks; use soft", target->cpu);
    const char *triple = triple_with_float_abi(context, target->triple, is_hard);
    if (!triple)
        fail(context, "the hard float ABI needs a triple that ends in eabihf, but it is %s",
             target->triple);
    target->triple = triple;
    target->float_abi = abi;
}

Target target_configure(Context *context, const char *name, TargetOverrides overrides)
{
    const char *text = overrides.triple ? machine_normal_triple(context, overrides.triple) : NULL;
    Cpu cpu = override_cpu(context, find_cpu(context, name), overrides.cpu, text);
    text = text ? text : cpu.triple;
    Triple triple = triple_read(text);
    Target target = {
        .name = name,
        .panel_columns = overrides.panel_columns,
        .label = name,
        .summary = cpu.summary ? cpu.summary : text,
        .triple = text,
        .cpu = cpu.llvm_name ? cpu.llvm_name : cpu.name,
        .features = cpu.features,
        .architecture = triple.architecture,
        .system = triple.system,
        .object_format = triple.object_format,
    };
    target.is_pic =
        overrides.pic == PIC_DEFAULT ? triple.system != SYSTEM_NONE : overrides.pic == PIC_ON;
    if (overrides.features)
        add_features(context, &target, overrides.features);
    set_float_abi(context, &target, overrides.float_abi);
    if (overrides.triple || overrides.cpu || overrides.features)
        target.pointer_bytes = machine_check(context, &target);
    else
        target.pointer_bytes =
            target.architecture == ARCH_ARM || target.architecture == ARCH_RISCV32 ? 4 : 8;
    if (overrides.triple || overrides.cpu)
        target.label =
            *cpu.name ? format_string(context, "%s (%s)", cpu.name, target.triple) : target.triple;
    target_derive(context, &target, &cpu);
    return target;
}

Target target_find(Context *context, const char *name)
{
    return target_configure(context, name, (TargetOverrides){0});
}
