/* Each buffer is exactly as large as the model says it needs. On Linux it ends at a guard page, and
 * an input is read-only. Elsewhere, and before its start, it has margins that must stay as they
 * were. Whatever the model should write first holds NaNs. */
#include "harness.h"

#include <stdlib.h>
#include <string.h>

#ifdef __linux__
#include "ingot_pool.h"
#include <sys/mman.h>
#include <unistd.h>
#endif

enum { DIRT = 0xff, MARGIN_BYTES = 256 };

enum { OWN_BUFFERS = 5 }; /* the state and up to four arenas */

typedef struct {
    unsigned char *block, *data;
    size_t block_bytes, bytes, bytes_after;
} Buffer;

typedef struct {
    const IngotModel *model;
    const IngotDescriptor *descriptor;
    const IngotEntryInfo *entry;
    int count; /* of tensors, whose buffers come before those of the state and the arenas */
    Buffer *buffers;
    HarnessTensor *sizes;
    IngotTensor *tensors;
} Call;

#ifdef __linux__
static bool place(Buffer *buffer, size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t open_bytes = (bytes + MARGIN_BYTES + page - 1) / page * page;
    void *block = mmap(NULL, open_bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return false;
    buffer->block = block;
    buffer->block_bytes = open_bytes + 2 * page;
    buffer->data = buffer->block + page + open_bytes - bytes;
    return mprotect(buffer->block + page, open_bytes, PROT_READ | PROT_WRITE) == 0;
}

static void forbid_writes(const Buffer *buffer)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    mprotect(buffer->block + page, buffer->block_bytes - 2 * page, PROT_READ);
}

static void release(const Buffer *buffer)
{
    if (buffer->block)
        munmap(buffer->block, buffer->block_bytes);
}

static IngotStatus call_on_workers(const Call *call, IngotContext *context, HarnessRequest request)
{
    IngotPool *pool = ingot_pool_create(context, (int32_t)request.workers);
    IngotStatus status = call->model->call(context, (int32_t)request.entry, call->tensors);
    ingot_pool_destroy(pool);
    return status;
}
#else
static bool place(Buffer *buffer, size_t bytes)
{
    buffer->block = malloc(bytes + 2 * MARGIN_BYTES + INGOT_ALIGNMENT);
    if (!buffer->block)
        return false;
    buffer->data = buffer->block + MARGIN_BYTES + -(uintptr_t)buffer->block % INGOT_ALIGNMENT;
    buffer->bytes_after = MARGIN_BYTES;
    return true;
}

static void forbid_writes(const Buffer *buffer)
{
    (void)buffer;
}

static void release(const Buffer *buffer)
{
    free(buffer->block);
}

static IngotStatus call_on_workers(const Call *call, IngotContext *context, HarnessRequest request)
{
    return call->model->call(context, (int32_t)request.entry, call->tensors);
}
#endif

static bool make_buffer(Buffer *buffer, uint64_t bytes)
{
    if (bytes > SIZE_MAX / 2 || !place(buffer, (size_t)bytes))
        return false;
    buffer->bytes = (size_t)bytes;
    memset(buffer->data - MARGIN_BYTES, DIRT, MARGIN_BYTES + buffer->bytes + buffer->bytes_after);
    return true;
}

static bool has_clean_margins(const Buffer *buffer)
{
    unsigned char all = DIRT;
    for (size_t i = 1; i <= MARGIN_BYTES; i++)
        all &= *(buffer->data - i);
    for (size_t i = 0; i < buffer->bytes_after; i++)
        all &= buffer->data[buffer->bytes + i];
    return all == DIRT;
}

static bool receive(FILE *request, void *data, size_t bytes)
{
    return fread(data, 1, bytes, request) == bytes;
}

static bool receive_tensors(const Call *call, FILE *request)
{
    for (int i = 0; i < call->count; i++) {
        const IngotTensorInfo *info = ingot_tensor(call->descriptor, call->entry, i);
        HarnessTensor *size = &call->sizes[i];
        Buffer *buffer = &call->buffers[i];
        if (!receive(request, size, sizeof *size) ||
            !make_buffer(buffer, (uint64_t)size->count * (uint64_t)info->element_bytes))
            return false;
        call->tensors[i] = (IngotTensor){buffer->data, size->shape, (size_t)size->count};
        if (i >= call->entry->input_count)
            continue;
        if (!receive(request, buffer->data, buffer->bytes))
            return false;
        if (!(info->flags & INGOT_TENSOR_WRITTEN))
            forbid_writes(buffer);
    }
    return true;
}

static void send_tensors(const Call *call, FILE *response)
{
    for (int i = call->entry->input_count; i < call->count; i++) {
        const IngotTensorInfo *info = ingot_tensor(call->descriptor, call->entry, i);
        int64_t count = 1;
        for (int axis = 0; axis < info->rank; axis++)
            count *= call->sizes[i].shape[axis];
        fwrite(call->buffers[i].data, (size_t)info->element_bytes, (size_t)count, response);
    }
    for (int i = 0; i < call->entry->input_count; i++)
        if (ingot_tensor(call->descriptor, call->entry, i)->flags & INGOT_TENSOR_WRITTEN)
            fwrite(call->buffers[i].data, 1, call->buffers[i].bytes, response);
}

/* Each has margins of its own. */
static bool make_arenas(const Call *call, HarnessRequest header, Buffer *arenas)
{
    const IngotDescriptor *descriptor = call->descriptor;
    size_t all =
        call->model->arena_bytes((int32_t)header.workers, (int32_t)header.entry, call->tensors);
    if (descriptor->arena_count <= 1 || !all)
        return make_buffer(arenas, all);
    for (int i = 0; i < descriptor->arena_count; i++) {
        uint64_t more = i == descriptor->worker_arena ? all - descriptor->arena_bytes : 0;
        if (!make_buffer(&arenas[i], descriptor->each_arena_bytes[i] + more))
            return false;
    }
    return true;
}

static const char *exchange(const Call *call, HarnessRequest header, FILE *request, FILE *response)
{
    const IngotModel *model = call->model;
    Buffer *state = &call->buffers[call->count], *arena = state + 1;
    if (!make_buffer(state, call->descriptor->state_bytes) ||
        (header.has_state && !receive(request, state->data, state->bytes)) ||
        !receive_tensors(call, request) || !make_arenas(call, header, arena))
        return "there is not enough memory for the model's tensors, state and arena";

    IngotContext context;
    IngotStatus status = model->init(&context, sizeof context, arena->data, arena->bytes);
    for (int i = 1; i < call->descriptor->arena_count; i++)
        context.arenas[i] = (IngotArena){arena[i].data, arena[i].bytes};
    context.seed = header.seed;
    context.state = state->data;
    context.state_bytes = state->bytes;
    if (status == INGOT_OK && !header.has_state)
        status = model->reset(&context);
    if (status == INGOT_OK)
        status = call_on_workers(call, &context, header);
    ingot_release(&context);
    for (int i = 0; i < call->count + OWN_BUFFERS; i++)
        if (call->buffers[i].data && !has_clean_margins(&call->buffers[i]))
            return "the compiled model wrote outside a buffer. This is a bug in Ingot";

    const char *text = model->error_text(&context);
    HarnessResponse answer = {status, (int64_t)strlen(text), context.seed};
    fwrite(&answer, sizeof answer, 1, response);
    fputs(text, response);
    fwrite(call->sizes + call->entry->input_count, sizeof *call->sizes,
           (size_t)call->entry->output_count, response);
    if (status == INGOT_OK)
        send_tensors(call, response);
    fwrite(state->data, 1, state->bytes, response);
    return fflush(response) == 0 && !ferror(response) ? NULL : "cannot write the model's outputs";
}

const char *harness_call(const IngotModel *model, FILE *request, FILE *response)
{
    HarnessRequest header;
    if (!receive(request, &header, sizeof header))
        return "the request is cut short";
    Call call = {.model = model, .descriptor = model->descriptor()};
    call.entry = ingot_entry(call.descriptor, (int32_t)header.entry);
    call.count = call.entry->input_count + call.entry->output_count;
    size_t slots = (size_t)call.count + OWN_BUFFERS;
    call.buffers = calloc(slots, sizeof *call.buffers);
    call.sizes = calloc(slots, sizeof *call.sizes);
    call.tensors = calloc(slots, sizeof *call.tensors);
    const char *problem = call.buffers && call.sizes && call.tensors
                              ? exchange(&call, header, request, response)
                              : "there is not enough memory";
    for (size_t i = 0; call.buffers && i < slots; i++)
        release(&call.buffers[i]);
    free(call.buffers);
    free(call.sizes);
    free(call.tensors);
    return problem;
}
