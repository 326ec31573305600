/* Runs `dense`, compiled with --weights-file, on the file that it is given. Prints the status and
 * the first output. */
#include "../compatibility/expect.h"
#include "dense.h"

int main(int count, char **arguments)
{
    static INGOT_ALIGNED unsigned char arena[DENSE_ARENA_BYTES], weights[DENSE_WEIGHTS_BYTES];
    static float input[DENSE_INPUT_COUNT], output[DENSE_OUTPUT_0_COUNT];
    IngotContext context;
    dense_init(&context, arena, sizeof arena);
    EXPECT(count == 2 && dense_run(&context, input, output) == INGOT_BAD_WEIGHTS);

    FILE *file = fopen(arguments[1], "rb");
    EXPECT(file);
    context.weights = weights;
    context.weights_bytes = fread(weights, 1, sizeof weights, file);
    fclose(file);
    IngotStatus status = dense_run(&context, input, output);
    printf("%d %.9g\n", (int)status, (double)output[0]);
    return 0;
}
