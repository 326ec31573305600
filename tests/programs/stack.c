/* Paints the stack of a bare-metal board, runs `dense`, and checks how far down the paint is gone.
 */
#include "dense.h"

enum { PAINT = 0xa5, PAINTED_BYTES = DENSE_STACK_BYTES + 4096 };

static INGOT_ALIGNED unsigned char arena[DENSE_ARENA_BYTES];
static float input[DENSE_INPUT_COUNT], output[DENSE_OUTPUT_0_COUNT];
static IngotContext context;

int main(void)
{
    dense_init(&context, arena, sizeof arena);
    volatile unsigned char *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (int depth = 1; depth <= PAINTED_BYTES; depth++)
        top[-depth] = PAINT;
    if (dense_run(&context, input, output) != INGOT_OK)
        return 1;
    int used = PAINTED_BYTES;
    while (used > 0 && top[-used] == PAINT)
        used--;
    return used > 0 && used <= DENSE_STACK_BYTES ? 0 : 2;
}
