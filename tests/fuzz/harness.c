#include "harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include "import/import.h"
#include "ir/verify.h"
#include "passes/passes.h"

static void close_file(void *descriptor)
{
    close(*(int *)descriptor);
}

void try_model(Context *context, const void *bytes, size_t length)
{
    int *file = NEW(context, int);
    *file = memfd_create("model", 0);
    ASSERT(*file >= 0 && write(*file, bytes, length) == (ssize_t)length);
    context_defer(context, close_file, file);
    Program *program =
        import_model(context, format_string(context, "/proc/self/fd/%d", *file), (ImportOptions){0})
            .program;
    if (program->stage != STAGE_CALLS)
        return;
    void (*const passes[])(Program *) = {prune, decompose, propagate_strides, functionalize};
    for (size_t i = 0; i < COUNT_OF(passes); i++) {
        passes[i](program);
        const char *fault = program_verify(program);
        if (fault)
            assertion_failed(fault, __FILE__, __LINE__);
    }
}

static void run(void *sample)
{
    try_sample(sample);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    Context *context = context_create();
    context_try(context, run, &(Sample){context, (const char *)bytes, length});
    context_destroy(context);
    return 0;
}
