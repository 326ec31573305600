#include "../expect.h"
#include "words.h"

enum { TOKENS = 4, VOCABULARY = 100 };

static INGOT_ALIGNED unsigned char arena[WORDS_ARENA_BYTES];

int main(void)
{
    const int64_t tokens[TOKENS] = {27, 18, 28, 99};
    float scores[TOKENS][VOCABULARY];
    IngotContext context;
    words_init(&context, arena, sizeof arena);
    EXPECT(words_run(&context, tokens, scores[0]) == INGOT_OK);
    for (int i = 0; i < TOKENS; i++)
        for (int word = 0; word < VOCABULARY; word++)
            EXPECT(word == tokens[i] || scores[i][word] < scores[i][tokens[i]]);
    puts("ok");
    return 0;
}
