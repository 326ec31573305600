/* Takes a loop module through LLVM. The loops are already tiled and vectorised, so a few cleaning
 * passes suffice, and they keep compilation quick. */
#include "codegen/llvm/emitter.h"
#include "target/machine.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <string.h>

static const char passes[] = "always-inline,globaldce,"
                             "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
                             "loop-mssa(licm<allowspeculation>),early-cse)";

static void handle_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *emitter)
{
    Emitter *e = emitter;
    const char *message = take_message(e->context, LLVMGetDiagInfoDescription(diagnostic));
    if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError)
        record_frame(e, message);
    else if (!e->error)
        e->error = message;
}

/* Disposing of LLVM's context disposes of its modules. */
static void close_emitter(void *emitter)
{
    Emitter *e = emitter;
    if (e->llvm) {
        LLVMDisposeBuilder(e->builder);
        LLVMContextDispose(e->llvm);
    }
    e->llvm = NULL;
}

Emitter *emitter_open(Context *context, const Target *target, CodegenOptions options)
{
    Emitter *e = NEW(context, Emitter);
    *e = (Emitter){
        .context = context,
        .target = target,
        .options = options,
        .machine = machine_new(context, target),
        .globals = table_new(context),
        .frames = table_new(context),
        .sizes = table_new(context),
        .llvm = LLVMContextCreate(),
    };
    e->builder = LLVMCreateBuilderInContext(e->llvm);
    context_defer(context, close_emitter, e);
    LLVMContextSetDiagnosticHandler(e->llvm, handle_diagnostic, e);
    e->module = LLVMModuleCreateWithNameInContext("ingot", e->llvm);
    e->index_type = integer_type(e, 8 * target->pointer_bytes);
    e->pointer_type = LLVMPointerTypeInContext(e->llvm, 0);

    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(e->machine);
    LLVMSetModuleDataLayout(e->module, layout);
    LLVMDisposeTargetData(layout);
    LLVMSetTarget(e->module, take_message(context, LLVMGetTargetMachineTriple(e->machine)));
    return e;
}

static void set_attribute(Emitter *e, LLVMValueRef function, const char *key, const char *value)
{
    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                            LLVMCreateStringAttribute(e->llvm, key, (unsigned)strlen(key), value,
                                                      (unsigned)strlen(value)));
}

static void set_attributes(Emitter *e, LLVMValueRef function)
{
    const Target *target = e->target;
    add_attribute(e, function, "nounwind");
    set_attribute(e, function, "warn-stack-size", "0");
    if (e->options.optimize_size)
        add_attribute(e, function, "optsize");
    if (target->vector_bytes == 64) {
        set_attribute(e, function, "prefer-vector-width", "512");
        set_attribute(e, function, "min-legal-vector-width", "512");
    }
    if (target->float_abi && strcmp(target->float_abi, "soft") == 0)
        set_attribute(e, function, "use-soft-float", "true");
    if (strstr(target->triple, "apple"))
        set_attribute(e, function, "frame-pointer", "non-leaf");
}

/* A section for each symbol lets the user's linker drop what the program does not use. */
static void set_section(Emitter *e, LLVMValueRef global, const char *kind)
{
    const char *triple = e->target->triple;
    bool is_elf = !strstr(triple, "apple") && !strstr(triple, "windows") && !strstr(triple, "wasm");
    if (is_elf && !LLVMIsDeclaration(global))
        LLVMSetSection(global, format_string(e->context, ".%s.%s", kind, name_of(global)));
}

static void prepare_symbols(Emitter *e)
{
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

static void optimize(Emitter *e)
{
    LLVMVerifyModule(e->module, LLVMAbortProcessAction, NULL);
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(e->module, passes, e->machine, options);
    LLVMDisposePassBuilderOptions(options);
    ASSERT(!error);
}

static void dispose_buffer(void *buffer)
{
    LLVMDisposeMemoryBuffer(buffer);
}

/* Bare-metal GCC writes no such note, and its linker warns if only some objects have one. The name
 * is in the string table, which comes after all data. */
static const void *without_stack_note(Context *context, const char *bytes, size_t length)
{
    static const char name[] = ".note.GNU-stack";
    static const char other_name[sizeof name] = ".note.not-stack";
    char *copy = duplicate(context, bytes, length, 1);
    for (size_t end = length; end >= sizeof name; end--)
        if (memcmp(copy + end - sizeof name, name, sizeof name) == 0) {
            memcpy(copy + end - sizeof name, other_name, sizeof name);
            break;
        }
    return copy;
}

static Object generate(Emitter *e)
{
    LLVMCodeGenFileType kind = e->options.wants_assembly ? LLVMAssemblyFile : LLVMObjectFile;
    LLVMMemoryBufferRef buffer = NULL;
    char *message = NULL;
    if (LLVMTargetMachineEmitToMemoryBuffer(e->machine, e->module, kind, &message, &buffer))
        e->error = take_message(e->context, message);
    else
        context_defer(e->context, dispose_buffer, buffer);
    if (e->error)
        fail(e->context, "LLVM cannot generate code for %s: %s", e->target->triple, e->error);
    Object object = {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer), deepest_stack_bytes(e)};
    if (e->target->is_bare_metal)
        object.bytes = without_stack_note(e->context, object.bytes, object.length);
    return object;
}

Object emitter_finish(Emitter *e)
{
    prepare_symbols(e);
    optimize(e);
    Object object = generate(e);
    close_emitter(e);
    return object;
}

Object codegen_object(const LoopModule *module, const Target *target, CodegenOptions options)
{
    Emitter *e = emitter_open(module->context, target, options);
    emit_module(e, module);
    link_routines(e);
    return emitter_finish(e);
}
