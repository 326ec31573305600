/* Feeds the compiled model 20 ms of sound at a time. All of its memory is the arrays here, sized by
 * the generated header. */
#include "listener.h"

#include "wake.h"

#include <string.h>

/* The model has one more class, for none of these. */
static const char *const words[WAKE_OUTPUT_0_COUNT] = {"yes",   "no", "up",  "down", "left",
                                                       "right", "on", "off", "stop", "go"};

#define SURE 0.9f
enum { SURE_HOPS = 3, SILENT_HOPS = 15 };

typedef struct {
    int word, sure_hops;
} Guess;

/* A word counts once, when the model has been sure of it for a few hops. */
static const char *new_word(Guess *guess, const float *probabilities)
{
    int best = 0;
    for (int i = 1; i < WAKE_OUTPUT_0_COUNT; i++)
        if (probabilities[i] > probabilities[best])
            best = i;
    if (best != guess->word)
        *guess = (Guess){best, 0};
    if (probabilities[best] <= SURE || guess->sure_hops == SURE_HOPS)
        return NULL;
    return ++guess->sure_hops == SURE_HOPS ? words[best] : NULL;
}

const char *listen_to(Sound *sound, void (*heard)(const char *word, uint64_t milliseconds))
{
    static INGOT_ALIGNED unsigned char arena[WAKE_ARENA_BYTES], state[WAKE_STATE_BYTES];
    static int16_t hop[WAKE_WAVE_HOP];
    float probabilities[WAKE_OUTPUT_0_COUNT];

    IngotContext context;
    wake_init(&context, arena, sizeof arena);
    context.state = state;
    context.state_bytes = sizeof state;
    wake_reset(&context);

    /* Some silence follows the sound, so that a word at its very end is heard too. */
    Guess guess = {0, 0};
    for (uint64_t hops = 1, silent = 0; silent < SILENT_HOPS; hops++) {
        memset(hop, 0, sizeof hop);
        silent += sound_read(sound, hop, WAKE_WAVE_HOP) == 0;
        if (wake_run(&context, hop, probabilities) != INGOT_OK)
            return wake_error_text(&context);
        const char *word = new_word(&guess, probabilities);
        if (word)
            heard(word, hops * (WAKE_WAVE_HOP * 1000 / SAMPLE_RATE));
    }
    return NULL;
}
