/* Prints each word as it is spoken in WAV files of any length, or on standard input:
 *
 *     arecord -f S16_LE -r 16000 | listen
 */
#include "listener.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static size_t read_file(void *file, uint8_t *bytes, size_t count)
{
    return fread(bytes, 1, count, file);
}

static void print_word(const char *word, uint64_t milliseconds)
{
    printf("%s at %.2f s\n", word, (double)milliseconds / 1000);
    fflush(stdout);
}

static const char *listen_to_file(const char *path)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    if (!file)
        return strerror(errno);
    Sound sound = {.read = read_file, .source = file};
    const char *error = sound_open(&sound, file == stdin);
    error = error ? error : listen_to(&sound, print_word);
    error = ferror(file) ? strerror(errno) : error;
    if (file != stdin)
        fclose(file);
    return error;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc || i == 1; i++) {
        const char *path = i < argc ? argv[i] : "-", *error = listen_to_file(path);
        if (error) {
            fprintf(stderr, "%s: %s\n", path, error);
            return 1;
        }
    }
    return 0;
}
