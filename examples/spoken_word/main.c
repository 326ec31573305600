/* Prints the word that is spoken in each WAV file. */
#include "recognize.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static Recognition recognize_file(const char *path)
{
    static uint8_t bytes[1 << 20]; /* a second of sound takes 32 kB */
    FILE *file = fopen(path, "rb");
    if (!file)
        return (Recognition){.error = strerror(errno)};
    size_t size = fread(bytes, 1, sizeof bytes, file);
    const char *error = ferror(file) ? strerror(errno) : NULL;
    fclose(file);
    return error ? (Recognition){.error = error} : recognize(bytes, size);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fprintf(stderr, "usage: %s CLIP.wav...\n", argv[0]);
        return 2;
    }
    for (int i = 1; i < argc; i++) {
        Recognition heard = recognize_file(argv[i]);
        if (heard.error) {
            fprintf(stderr, "%s: %s\n", argv[i], heard.error);
            return 1;
        }
        printf("%s (%.0f%%)\n", heard.word, 100.0 * heard.probability);
    }
    return 0;
}
