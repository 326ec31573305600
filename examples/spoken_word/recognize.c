/* Calls the compiled model. All of its memory is the arrays here, sized by the generated header. */
#include "recognize.h"

#include "wav.h"
#include "words.h"

static const char *const words[WORDS_OUTPUT_0_COUNT] = {"yes",   "no", "up",  "down", "left",
                                                        "right", "on", "off", "stop", "go"};

Recognition recognize(const uint8_t *wav, size_t size)
{
    static INGOT_ALIGNED unsigned char arena[WORDS_ARENA_BYTES];
    static float wave[WORDS_WAVE_COUNT];
    float probabilities[WORDS_OUTPUT_0_COUNT];

    const char *error = wav_decode(wav, size, wave, WORDS_WAVE_COUNT);
    if (error)
        return (Recognition){.error = error};

    IngotContext context;
    words_init(&context, arena, sizeof arena);
    if (words_run(&context, wave, probabilities) != INGOT_OK)
        return (Recognition){.error = words_error_text(&context)};

    int best = 0;
    for (int i = 1; i < WORDS_OUTPUT_0_COUNT; i++)
        if (probabilities[i] > probabilities[best])
            best = i;
    return (Recognition){.word = words[best], .probability = probabilities[best]};
}
