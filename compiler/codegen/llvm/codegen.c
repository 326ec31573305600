/* Takes a loop module through LLVM. The loops are already tiled and vectorised, so a few cleaning
 * passes suffice, and they keep compilation quick. */
#include "codegen/llvm/emitter.h"
#include "formats/elf_file.h"
#include "target/machine.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Transforms/PassBuilder.h>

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
    Bytes bytes = {(const uint8_t *)LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
    if (!e->options.wants_assembly && e->target->system == SYSTEM_NONE &&
        e->target->object_format == OBJECT_ELF)
        bytes = elf_without_stack_note(e->context, bytes);
    return (Object){bytes, deepest_stack_bytes(e)};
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
    prepare_for_platform(e);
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
