/* Starts LLVM, describes the host, and makes a target machine. */
#include "target/machine.h"

#include <llvm-c/Core.h>
#include <llvm-c/Support.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void start_llvm(void)
{
    LLVMInitializeAllTargetInfos();
    LLVMInitializeAllTargets();
    LLVMInitializeAllTargetMCs();
    LLVMInitializeAllAsmPrinters();
    LLVMInitializeAllAsmParsers();
    /* LLVM 19's pass for Helium's gathers and scatters gets the offsets wrong when it moves their
     * arithmetic out of a loop. */
    static const char *const options[] = {"ingot", "-enable-arm-maskedgatscat=false"};
    LLVMParseCommandLineOptions((int)COUNT_OF(options), options, NULL);
}

const char *take_message(Context *context, char *message)
{
    const char *copy = format_string(context, "%s", message);
    LLVMDisposeMessage(message);
    return copy;
}

void machine_describe_host(Context *context, const char **triple, const char **cpu,
                           const char **features)
{
    *triple = take_message(context, LLVMGetDefaultTargetTriple());
    *cpu = take_message(context, LLVMGetHostCPUName());
    *features = take_message(context, LLVMGetHostCPUFeatures());
}

const char *machine_normal_triple(Context *context, const char *triple)
{
    return take_message(context, LLVMNormalizeTargetTriple(triple));
}

static void dispose_machine(void *machine)
{
    LLVMDisposeTargetMachine(machine);
}

static LLVMTargetRef find_backend(Context *context, const char *triple)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_llvm);
    LLVMTargetRef backend = NULL;
    if (LLVMGetTargetFromTriple(triple, &backend, NULL))
        fail(context, "LLVM has no back end for the triple '%s'", triple);
    return backend;
}

LLVMTargetMachineRef machine_new(Context *context, const Target *target)
{
    const char *features = target->features;
    if (target->float_abi && strcmp(target->float_abi, "soft") == 0)
        features = format_string(context, "%s,+soft-float,-fpregs,-vfp2sp,-neon,-mve", features);
    /* LLVM prefers the extensions of AMD's Bulldozers where it finds them, and no later CPU has
     * them. Code without dot products may end up on a Cortex-A53, beside a larger core. */
    Triple triple = triple_read(target->triple);
    const char *comma = *features ? "," : "";
    if (triple.architecture == ARCH_X86_64)
        features = format_string(context, "%s%s-fma4,-xop,-tbm", features, comma);
    if (triple.architecture == ARCH_AARCH64 && triple.system != SYSTEM_APPLE &&
        !target_has(target, "dotprod"))
        features = format_string(context, "+fix-cortex-a53-835769%s%s", comma, features);
    LLVMTargetMachineRef machine = LLVMCreateTargetMachine(
        find_backend(context, target->triple), triple_for_backend(context, target->triple),
        target->cpu, features, LLVMCodeGenLevelDefault,
        target->is_pic ? LLVMRelocPIC : LLVMRelocStatic, LLVMCodeModelDefault);
    if (!machine)
        fail(context, "LLVM cannot generate code for the triple '%s'", target->triple);
    context_defer(context, dispose_machine, machine);
    return machine;
}

typedef struct {
    Context *context;
    const Target *target;
    int pointer_bytes;
} Check;

/* LLVM reports an unknown CPU or feature only by a line on standard error, and then goes on
 * without it. Returns that line, or an empty one. */
static const char *first_complaint(Context *context, const Target *target)
{
    LLVMTargetRef backend = find_backend(context, target->triple);
    enum { LINE_BYTES = 512 };
    char *line = allocate(context, LINE_BYTES, 1);
    FILE *log = tmpfile();
    if (!log)
        fail(context, "cannot create a temporary file");
    int saved = dup(STDERR_FILENO);
    if (saved < 0) {
        (void)fclose(log);
        fail(context, "cannot duplicate standard error");
    }
    dup2(fileno(log), STDERR_FILENO);
    LLVMDisposeTargetMachine(LLVMCreateTargetMachine(backend, target->triple, target->cpu,
                                                     target->features, LLVMCodeGenLevelNone,
                                                     LLVMRelocDefault, LLVMCodeModelDefault));
    dup2(saved, STDERR_FILENO);
    close(saved);
    if (pread(fileno(log), line, LINE_BYTES - 1, 0) > 0)
        line[strcspn(line, "(\n")] = '\0';
    (void)fclose(log);
    return line;
}

static void check_target(void *data)
{
    Check *check = data;
    Context *context = check->context;
    const Target *target = check->target;
    const char *complaint = first_complaint(context, target);
    if (*complaint)
        fail(context, "%s(%s); `llc -mtriple=%s -mcpu=help` lists the CPUs and features", complaint,
             target->triple, target->triple);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine_new(context, target));
    check->pointer_bytes = (int)LLVMPointerSize(layout);
    bool is_little_endian = LLVMByteOrder(layout) == LLVMLittleEndian;
    LLVMDisposeTargetData(layout);
    if (!is_little_endian || (check->pointer_bytes != 4 && check->pointer_bytes != 8))
        fail(context, "the triple '%s' is not little-endian with pointers of 32 or 64 bits",
             target->triple);
}

int machine_check(Context *context, const Target *target)
{
    Check check = {context, target, 0};
    machine_guard(context, target->triple, check_target, &check);
    return check.pointer_bytes;
}
