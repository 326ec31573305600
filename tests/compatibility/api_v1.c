/* Version 1 of the C API, on stream.ir. Every later release must pass this program unedited. */
#include "expect.h"
#include "stream.h"

#include <string.h>

static INGOT_ALIGNED unsigned char arena[STREAM_ARENA_BYTES + INGOT_ALIGNMENT];
static INGOT_ALIGNED unsigned char state[STREAM_STATE_BYTES], saved[STREAM_STATE_BYTES];
static IngotContext context;
static const float x[STREAM_X_COUNT] = {1, 2, 3}, bias[STREAM_BIAS_COUNT] = {10, 20, 30};
static float scaled[STREAM_SCALED_COUNT];
static int64_t shape[1];

static void start(void)
{
    EXPECT(stream_init(&context, arena, STREAM_ARENA_BYTES) == INGOT_OK);
    context.state = state;
    context.state_bytes = sizeof state;
    EXPECT(stream_reset(&context) == INGOT_OK);
}

static IngotStatus run(int64_t length, int64_t row, size_t capacity)
{
    return stream_run(&context, length, x, bias, &row, scaled, capacity, shape);
}

static float total(void)
{
    float totals[STREAM_PEEK_TOTAL_COUNT];
    EXPECT(stream_run_peek(&context, 0.5, totals) == INGOT_OK);
    EXPECT(totals[0] == totals[1] + 10);
    return totals[1] - 0.5F;
}

static bool error_has(const char *words)
{
    return strstr(stream_error_text(&context), words) != NULL;
}

/* After a failure the state is as it was saved, or the status asks for a reset and means it. */
static void expect_failure(IngotStatus status, IngotStatus cause)
{
    EXPECT(INGOT_CAUSE(status) == cause);
    if (status & INGOT_NEEDS_RESET)
        EXPECT(run(3, 0, 3) == INGOT_BAD_STATE);
    else
        EXPECT(memcmp(state, saved, sizeof state) == 0);
    memcpy(state, saved, sizeof state);
}

static void test_state(void)
{
    start();
    EXPECT(run(3, 2, 3) == INGOT_OK);
    EXPECT(shape[0] == 3 && scaled[0] == 13 && scaled[2] == 39 && total() == 6);
    memcpy(saved, state, sizeof state);
    EXPECT(run(2, 0, STREAM_SCALED_COUNT) == INGOT_OK && shape[0] == 2 && total() == 9);
    context.state = saved;
    EXPECT(total() == 6);
    EXPECT(stream_reset(&context) == INGOT_OK && total() == 0);
    memset(saved, 0, sizeof saved);
    EXPECT(run(3, 0, 3) == INGOT_BAD_STATE);
    context.state = NULL;
    EXPECT(run(3, 0, 3) == INGOT_BAD_STATE && stream_reset(&context) == INGOT_BAD_STATE);
}

static void test_failures(void)
{
    start();
    memcpy(saved, state, sizeof state);
    EXPECT(run(STREAM_LENGTH_MAX + 1, 0, 64) == INGOT_SIZE_OUT_OF_BOUNDS && error_has("'x'"));
    EXPECT(run(STREAM_LENGTH_MIN - 1, 0, 64) == INGOT_SIZE_OUT_OF_BOUNDS);
    EXPECT(run(((int64_t)1 << 32) + 3, 0, 64) == INGOT_SIZE_OUT_OF_BOUNDS);
    EXPECT(stream_run(&context, 3, x, bias, NULL, scaled, 3, NULL) == INGOT_BAD_ARGUMENT);
    EXPECT(error_has("'row'"));
    EXPECT(stream_run(NULL, 3, x, bias, shape, scaled, 3, NULL) == INGOT_BAD_ARGUMENT);

    IngotStatus status = run(3, 4, 3);
    EXPECT(error_has("stream.py:7") && !error_has("folder"));
    EXPECT(strstr(stream_status_text(status), "index"));
    expect_failure(status, INGOT_INDEX_OUT_OF_RANGE);
    scaled[2] = -1;
    status = run(3, 0, 2);
    EXPECT(shape[0] == 3 && scaled[2] == -1);
    expect_failure(status, INGOT_OUTPUT_TOO_SMALL);
}

static void test_arena(void)
{
    start();
    EXPECT(stream_arena_bytes(1, STREAM_LENGTH_MAX) <= STREAM_ARENA_BYTES);
    EXPECT(stream_arena_bytes(3, STREAM_LENGTH_MAX) <= STREAM_ARENA_BYTES_FOR(3));
    EXPECT(stream_arena_bytes(1, STREAM_LENGTH_MAX + 1) == 0);
    context.arenas[0].bytes = stream_arena_bytes(1, 3);
    EXPECT(run(3, 0, 3) == INGOT_OK);
    context.arenas[0].bytes--;
    EXPECT(run(3, 0, 3) == INGOT_ARENA_TOO_SMALL);
    context.arenas[0].data = arena + 4;
    context.arenas[0].bytes = STREAM_ARENA_BYTES;
    EXPECT(run(3, 0, 3) == INGOT_ARENA_MISALIGNED);
    EXPECT(stream_init(&context, arena + 4, STREAM_ARENA_BYTES) == INGOT_ARENA_MISALIGNED);
}

static int32_t cancel_after(void *steps_left, int32_t step)
{
    EXPECT(step >= 0 && step < STREAM_STEPS && *stream_step_name(&context, step));
    return --*(int *)steps_left == 0;
}

static void test_cancelling(void)
{
    start();
    memcpy(saved, state, sizeof state);
    for (int steps = 1;; steps++) {
        int steps_left = steps;
        context.after_step = cancel_after;
        context.user = &steps_left;
        IngotStatus status = run(3, 0, 3);
        context.after_step = NULL;
        if (steps_left > 0) {
            EXPECT(status == INGOT_OK && steps > 1);
            return;
        }
        expect_failure(status, INGOT_CANCELLED);
    }
}

static void test_seed(void)
{
    float first[8], second[8];
    start();
    context.seed = 7;
    EXPECT(stream_run_noise(&context, first) == INGOT_OK);
    EXPECT(stream_run_noise(&context, second) == INGOT_OK && first[0] != second[0]);
    context.seed = 7;
    EXPECT(stream_run_noise(&context, second) == INGOT_OK && first[0] == second[0]);
}

static void test_generic_call(void)
{
    static const IngotModel model = STREAM_MODEL;
    const IngotDescriptor *descriptor = model.descriptor();
    EXPECT(descriptor->arena_bytes == STREAM_ARENA_BYTES && descriptor->entry_count == 3);
    EXPECT(!strcmp(ingot_string(descriptor, ingot_entry(descriptor, 1)->name), "peek"));
    const IngotEntryInfo *entry = ingot_entry(descriptor, 0);
    const IngotTensorInfo *info = ingot_tensor(descriptor, entry, 3);
    EXPECT(entry->input_count == 3 && !strcmp(ingot_string(descriptor, info->name), "scaled"));
    EXPECT(info->type == INGOT_FLOAT32 && info->flags == INGOT_TENSOR_DYNAMIC && info->scale == 1);
    EXPECT(ingot_dims(descriptor, info->shape)[0] == 64 &&
           ingot_dims(descriptor, info->strides)[0] == 1);

    start();
    float values[] = {1, 2};
    int64_t row = 1, first[] = {2}, second[] = {2};
    IngotTensor tensors[] = {
        {values, first, 0}, {values, second, 0}, {&row, NULL, 0}, {scaled, shape, 2}};
    EXPECT(model.call(&context, 0, tensors) == INGOT_OK && shape[0] == 2 && scaled[1] == 6);
    EXPECT(model.arena_bytes(1, 0, tensors) == stream_arena_bytes(1, 2));
    EXPECT(model.call(&context, 3, tensors) == INGOT_BAD_ARGUMENT);
    second[0] = 1;
    EXPECT(model.call(&context, 0, tensors) == INGOT_SIZE_MISMATCH && error_has("'bias'"));
}

int main(void)
{
    EXPECT(stream_cpu_supported());
    test_state();
    test_failures();
    test_arena();
    test_cancelling();
    test_seed();
    test_generic_call();
    puts("ok");
    return 0;
}
