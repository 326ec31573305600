/* Brings in what a module uses of kernels/ and runtime/, from the bitcode inside the compiler. */
#include "codegen/llvm/emitter.h"
#include "support/embedded.h"

#include <llvm-c/BitReader.h>
#include <llvm-c/Linker.h>
#include <string.h>

static LLVMMemoryBufferRef open_bitcode(const EmbeddedFile *file)
{
    return LLVMCreateMemoryBufferWithMemoryRange(file->bytes, (size_t)(file->end - file->bytes),
                                                 file->path, false);
}

static const char *variant_suffix(Emitter *e)
{
    bool is_vector = e->target->vector_bytes > 0 && !e->options.optimize_size;
    return format_string(e->context, ".%d.%s.bc", 8 * e->target->pointer_bytes,
                         is_vector ? "vector" : "scalar");
}

LLVMModuleRef load_math(Emitter *e)
{
    if (!e->math) {
        LLVMMemoryBufferRef buffer = open_bitcode(embedded_file("math.bc"));
        bool failed = LLVMParseBitcodeInContext2(e->llvm, buffer, &e->math);
        LLVMDisposeMemoryBuffer(buffer);
        ASSERT(!failed);
    }
    return e->math;
}

/* The linker takes a link-once definition only if something refers to it. */
static void link_needed(Emitter *e, const EmbeddedFile *file)
{
    LLVMModuleRef routines = NULL;
    bool failed = LLVMGetBitcodeModuleInContext2(e->llvm, open_bitcode(file), &routines);
    ASSERT(!failed);
    LLVMSetTarget(routines, LLVMGetTarget(e->module));
    LLVMSetDataLayout(routines, LLVMGetDataLayoutStr(e->module));
    for (LLVMValueRef f = LLVMGetFirstFunction(routines); f; f = LLVMGetNextFunction(f))
        if (!LLVMIsDeclaration(f) && LLVMGetLinkage(f) == LLVMExternalLinkage)
            LLVMSetLinkage(f, LLVMLinkOnceODRLinkage);
    if (LLVMLinkModules2(e->module, routines))
        fail(e->context, "LLVM cannot link %s for %s: %s", file->path, e->target->triple, e->error);
}

void link_routines(Emitter *e)
{
    const char *suffix = variant_suffix(e);
    for (const EmbeddedFile *file = embedded_files; file->path; file++)
        if (strstr(file->path, suffix))
            link_needed(e, file);
    for (LLVMValueRef f = LLVMGetFirstFunction(e->module); f; f = LLVMGetNextFunction(f))
        if (LLVMGetLinkage(f) == LLVMLinkOnceODRLinkage)
            LLVMSetLinkage(f, LLVMInternalLinkage);
}
