/* A program that gives a model two RAMs: arenas.ir, with --arena fast=256 slow=1kB. */
#include "arenas.h"
#include "expect.h"

static INGOT_ALIGNED unsigned char fast[ARENAS_ARENA_FAST_BYTES], slow[ARENAS_ARENA_SLOW_BYTES];
static INGOT_ALIGNED unsigned char whole[ARENAS_ARENA_BYTES];
static IngotContext context;

static IngotStatus run(void)
{
    float x[ARENAS_X_COUNT] = {1}, y[ARENAS_Y_COUNT];
    IngotStatus status = arenas_run(&context, x, y);
    for (int i = 0; status == INGOT_OK && i < ARENAS_Y_COUNT; i++)
        EXPECT(y[i] == (float)i);
    return status;
}

int main(void)
{
    const IngotDescriptor *descriptor = arenas_descriptor();
    EXPECT(ARENAS_ARENA_COUNT == 2 && ARENAS_ARENA_FAST_INDEX == 0 && sizeof fast == 256);
    EXPECT(sizeof fast + sizeof slow == sizeof whole && descriptor->arena_bytes == sizeof whole);
    EXPECT(descriptor->arena_count == 2 && descriptor->each_arena_bytes[1] == sizeof slow);

    IngotArena *second = &context.arenas[ARENAS_ARENA_SLOW_INDEX];
    EXPECT(arenas_init(&context, fast, sizeof fast) == INGOT_OK);
    EXPECT(run() == INGOT_ARENA_TOO_SMALL);
    second->data = slow;
    second->bytes = sizeof slow - 1;
    EXPECT(run() == INGOT_ARENA_TOO_SMALL);
    second->bytes++;
    EXPECT(run() == INGOT_OK);
    second->data = whole + 4;
    EXPECT(run() == INGOT_ARENA_MISALIGNED);

    EXPECT(arenas_init(&context, whole, sizeof whole) == INGOT_OK);
    EXPECT(run() == INGOT_OK);
    puts("ok");
    return 0;
}
