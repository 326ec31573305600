/* Gives a finished module the attributes, sections and marks that its platform expects. */
#include "codegen/llvm/emitter.h"

#include <string.h>

static void set_attribute(Emitter *e, LLVMValueRef function, const char *key, const char *value)
{
    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                            LLVMCreateStringAttribute(e->llvm, key, (unsigned)strlen(key), value,
                                                      (unsigned)strlen(value)));
}

static void set_flag(Emitter *e, const char *key)
{
    LLVMAddModuleFlag(e->module, LLVMModuleFlagBehaviorOverride, key, strlen(key),
                      LLVMValueAsMetadata(lane_number(e, 1)));
}

/* A linker keeps CET, BTI, PAC and the guarded stack on only if every object says that it suits
 * them. Their instructions do nothing on a CPU that lacks them. */
static void mark_module(Emitter *e)
{
    if (e->target->architecture == ARCH_X86_64) {
        set_flag(e, "cf-protection-branch");
        set_flag(e, "cf-protection-return");
        return;
    }
    set_flag(e, "branch-target-enforcement");
    set_flag(e, "sign-return-address");
    if (e->target->architecture == ARCH_AARCH64)
        set_flag(e, "guarded-control-stack");
}

static void mark_function(Emitter *e, LLVMValueRef function)
{
    if (e->target->architecture == ARCH_X86_64)
        return;
    set_attribute(e, function, "branch-target-enforcement", "");
    set_attribute(e, function, "sign-return-address", "non-leaf");
    if (e->target->architecture == ARCH_AARCH64) {
        set_attribute(e, function, "sign-return-address-key", "a_key");
        set_attribute(e, function, "guarded-control-stack", "");
    }
}

static void set_attributes(Emitter *e, LLVMValueRef function)
{
    const Target *target = e->target;
    add_attribute(e, function, "nounwind");
    set_attribute(e, function, "warn-stack-size", "0");
    if (e->options.optimize_size)
        add_attribute(e, function, "optsize");
    /* The code may use only the listed features, which are those that the library asks for. */
    if (target->architecture == ARCH_X86_64) {
        set_attribute(e, function, "target-cpu", "x86-64");
        if (strcmp(target->cpu, "x86-64") != 0)
            set_attribute(e, function, "tune-cpu", target->cpu);
    }
    if (target->simd == SIMD_AVX512) {
        set_attribute(e, function, "prefer-vector-width", "512");
        set_attribute(e, function, "min-legal-vector-width", "512");
    }
    if (target->float_abi && strcmp(target->float_abi, "soft") == 0)
        set_attribute(e, function, "use-soft-float", "true");
    if (target->system == SYSTEM_APPLE)
        set_attribute(e, function, "frame-pointer", "non-leaf");
    if (target->marks_branches)
        mark_function(e, function);
}

/* A section for each symbol lets the user's linker drop what the program does not use. */
static void set_section(Emitter *e, LLVMValueRef global, const char *kind)
{
    if (e->target->object_format == OBJECT_ELF && !LLVMIsDeclaration(global))
        LLVMSetSection(global, format_string(e->context, ".%s.%s", kind, name_of(global)));
}

void prepare_for_platform(Emitter *e)
{
    if (e->target->marks_branches)
        mark_module(e);
    for (LLVMValueRef f = LLVMGetFirstFunction(e->module); f; f = LLVMGetNextFunction(f)) {
        if (!LLVMIsDeclaration(f))
            set_attributes(e, f);
        set_section(e, f, "text");
    }
    for (LLVMValueRef g = LLVMGetFirstGlobal(e->module); g; g = LLVMGetNextGlobal(g)) {
        ASSERT(LLVMIsDeclaration(g) || LLVMIsGlobalConstant(g));
        set_section(e, g, "rodata");
    }
}
