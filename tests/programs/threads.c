/* Two models in one program. One of them runs on two threads at once, alone and then with a shared
 * pool, and every answer must have the same bits. */
#include "../compatibility/expect.h"
#include "dense.h"
#include "ingot_pool.h"
#include "stream.h"

#include <string.h>

enum { WORKERS = 3, TURNS = 50 };

typedef struct {
    INGOT_ALIGNED unsigned char arena[DENSE_ARENA_BYTES_FOR(WORKERS)];
    IngotContext context;
    float output[DENSE_OUTPUT_0_COUNT];
} Instance;

static Instance instances[2];
static float input[DENSE_INPUT_COUNT], expected[DENSE_OUTPUT_0_COUNT];

static void *run_often(void *data)
{
    Instance *instance = data;
    for (int i = 0; i < TURNS; i++) {
        memset(instance->output, 0, sizeof instance->output);
        EXPECT(dense_run(&instance->context, input, instance->output) == INGOT_OK);
        EXPECT(!memcmp((void *)instance->output, (void *)expected, sizeof expected));
    }
    return NULL;
}

static void run_both(void)
{
    pthread_t other;
    EXPECT(pthread_create(&other, NULL, run_often, &instances[1]) == 0);
    run_often(&instances[0]);
    EXPECT(pthread_join(other, NULL) == 0);
}

static void run_stream_in_the_same_arena(void)
{
    static INGOT_ALIGNED unsigned char state[STREAM_STATE_BYTES];
    IngotContext context = {.arenas = {{instances[0].arena, sizeof instances[0].arena}},
                            .state = state,
                            .state_bytes = sizeof state};
    float total[2];
    EXPECT(stream_reset(&context) == INGOT_OK);
    EXPECT(stream_run_peek(&context, 1, total) == INGOT_OK && total[0] == 11);
}

int main(void)
{
    for (int i = 0; i < DENSE_INPUT_COUNT; i++)
        input[i] = (float)(i % 17 - 8);
    for (int i = 0; i < 2; i++)
        dense_init(&instances[i].context, instances[i].arena, sizeof instances[i].arena);
    EXPECT(dense_run(&instances[0].context, input, expected) == INGOT_OK && expected[0] != 0);
    run_stream_in_the_same_arena();
    run_both();

    IngotPool *pool = ingot_pool_create(&instances[0].context, WORKERS);
    EXPECT(pool);
    run_often(&instances[0]);
    ingot_pool_attach(pool, &instances[1].context);
    run_both();
    ingot_pool_destroy(pool);
    puts("ok");
    return 0;
}
