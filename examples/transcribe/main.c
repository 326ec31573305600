/* Prints what is said in WAV files of any length, a line for each:
 *
 *     transcribe [-t THREADS] FILE...
 *
 * The model takes 30 seconds at 16 kHz, so a longer sound is cut at its pauses. */
#include "resample.h"
#include "vocabulary.h"
#include "whisper.h"

#include "ingot_pool.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { RATE = 16000, WINDOW = WHISPER_WAVE_COUNT, PAUSE = RATE / 5, MOST_THREADS = 16 };

/* The samples up to the quietest moment in the last third of a window. */
static size_t until_pause(const float *samples, size_t count)
{
    size_t end = count;
    float least = INFINITY;
    for (size_t at = WINDOW * 2 / 3; count > WINDOW && at + PAUSE <= WINDOW; at += PAUSE / 4) {
        float energy = 0;
        for (size_t i = at; i < at + PAUSE; i++)
            energy += samples[i] * samples[i];
        if (energy <= least) {
            least = energy;
            end = at + PAUSE / 2;
        }
    }
    return end;
}

static const char *transcribe(IngotContext *context, const Sound *sound)
{
    static float wave[WINDOW];
    int64_t tokens[WHISPER_OUTPUT_COUNT], token_count;
    bool is_first = true;
    for (size_t start = 0, count; start < sound->count; start += count) {
        count = until_pause(sound->samples + start, sound->count - start);
        memcpy(wave, sound->samples + start, count * sizeof *wave);
        memset(wave + count, 0, (WINDOW - count) * sizeof *wave);
        if (whisper_run(context, wave, tokens, WHISPER_OUTPUT_COUNT, &token_count) != INGOT_OK)
            return whisper_error_text(context);
        for (int64_t i = 0; i < token_count; i++) {
            if ((size_t)tokens[i] >= sizeof vocabulary / sizeof *vocabulary)
                continue; /* the end, or a time */
            const char *text = vocabulary[tokens[i]];
            fputs(text + (is_first && *text == ' '), stdout);
            is_first = false;
        }
        fflush(stdout);
    }
    putchar('\n');
    fflush(stdout);
    return NULL;
}

static const char *transcribe_file(IngotContext *context, const char *path)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!file)
        return strerror(errno);
    Sound sound;
    const char *error = wav_read(file, &sound);
    error = ferror(file) ? strerror(errno) : error;
    if (file != stdin)
        fclose(file);
    error = error ? error : resample(&sound, RATE);
    error = error ? error : transcribe(context, &sound);
    free(sound.samples);
    return error;
}

int main(int argc, char **argv)
{
    static INGOT_ALIGNED unsigned char arena[WHISPER_ARENA_BYTES_FOR(MOST_THREADS)];
    int first = argc > 2 && strcmp(argv[1], "-t") == 0 ? 3 : 1;
    long threads = first > 1 ? strtol(argv[2], NULL, 10) : 1;
    if (first == argc || threads < 1 || threads > MOST_THREADS) {
        fprintf(stderr, "usage: transcribe [-t THREADS] FILE...  (1 to %d; - is standard input)\n",
                MOST_THREADS);
        return 2;
    }
    IngotContext context;
    if (!whisper_cpu_supported() || whisper_init(&context, arena, sizeof arena) != INGOT_OK) {
        fputs("this CPU lacks instructions that the model was compiled for\n", stderr);
        return 1;
    }
    IngotPool *pool = ingot_pool_create(&context, (int)threads);
    if (!pool) {
        fputs("cannot start the threads\n", stderr);
        return 1;
    }
    const char *error = NULL;
    for (int i = first; i < argc && !error; i++)
        if ((error = transcribe_file(&context, argv[i])))
            fprintf(stderr, "%s: %s\n", argv[i], error);
    ingot_pool_destroy(pool);
    return error != NULL;
}
