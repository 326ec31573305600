#include "expect.h"
#include "sample.h"

static INGOT_ALIGNED unsigned char arena[SAMPLE_ARENA_BYTES], state[SAMPLE_STATE_BYTES];

int main(void)
{
    const float x[] = {1, 0, 0, -1};
    float positive[SAMPLE_POSITIVE_COUNT], total[SAMPLE_TOTAL_COUNT];
    int64_t count = 0;
    IngotContext context;
    sample_init(&context, arena, sizeof arena);
    context.state = state;
    context.state_bytes = sizeof state;
    EXPECT(sample_reset(&context) == INGOT_OK);
    EXPECT(sample_run(&context, 2, x, positive, SAMPLE_POSITIVE_COUNT, &count, total) == INGOT_OK);
    EXPECT(count == 2 && positive[0] == 2 && positive[1] == 4 && total[2] == 0);
    puts("ok");
    return 0;
}
