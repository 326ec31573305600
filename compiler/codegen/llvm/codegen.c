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

static Emitter *emitter_open(Context *context, const Target *target, CodegenOptions options)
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
    if (target->simd == SIMD_AVX512) {
        set_attribute(e, function, "prefer-vector-width", "512");
        set_attribute(e, function, "min-legal-vector-width", "512");
    }
    if (target->float_abi && strcmp(target->float_abi, "soft") == 0)
        set_attribute(e, function, "use-soft-float", "true");
    if (target->system == SYSTEM_APPLE)
        set_attribute(e, function, "frame-pointer", "non-leaf");
}

/* A section for each symbol lets the user's linker drop what the program does not use. */
static void set_section(Emitter *e, LLVMValueRef global, const char *kind)
{
    if (e->target->object_format == OBJECT_ELF && !LLVMIsDeclaration(global))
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

static NORETURN void fail_in_llvm(const Emitter *e, const char *reason)
{
    fail(e->context, "LLVM cannot generate code for %s: %s", e->target->triple, reason);
}

static void optimize(Emitter *e)
{
    char *message = NULL;
    bool is_broken = LLVMVerifyModule(e->module, LLVMReturnStatusAction, &message);
    const char *problem = take_message(e->context, message);
    if (is_broken)
        fail_in_llvm(e, problem);
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(e->module, passes, e->machine, options);
    LLVMDisposePassBuilderOptions(options);
    if (error) {
        message = LLVMGetErrorMessage(error);
        problem = format_string(e->context, "%s", message);
        LLVMDisposeErrorMessage(message);
        fail_in_llvm(e, problem);
    }
}

static void dispose_buffer(void *buffer)
{
    LLVMDisposeMemoryBuffer(buffer);
}

/* Bare-metal GCC writes no such note, and its linker warns if only some objects have one. The name
 * is in the string table, which comes after all data. */
static const void *without_stack_note(Context *context, const uint8_t *bytes, size_t length)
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
        fail_in_llvm(e, e->error);
    Object object = {{(const uint8_t *)LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)},
                     deepest_stack_bytes(e)};
    if (e->target->system == SYSTEM_NONE)
        object.bytes.data = without_stack_note(e->context, object.bytes.data, object.bytes.length);
    return object;
}

typedef struct {
    Context *context;
    const Target *target;
    CodegenOptions options;
    void (*emit)(Emitter *e, const void *subject);
    const void *subject;
    Object object;
} Job;

static void run_job(void *data)
{
    Job *job = data;
    Emitter *e = emitter_open(job->context, job->target, job->options);
    job->emit(e, job->subject);
    prepare_symbols(e);
    optimize(e);
    job->object = generate(e);
    close_emitter(e);
}

Object emit_object(Context *context, const Target *target, CodegenOptions options,
                   void (*emit)(Emitter *e, const void *subject), const void *subject)
{
    Job job = {context, target, options, emit, subject, {{0}, 0}};
    machine_guard(context, target->triple, run_job, &job);
    return job.object;
}

static void emit_with_routines(Emitter *e, const void *module)
{
    emit_module(e, module);
    link_routines(e);
}

Object codegen_object(const LoopModule *module, const Target *target, CodegenOptions options)
{
    loop_module_verify_or_abort(module);
    return emit_object(module->context, target, options, emit_with_routines, module);
}
