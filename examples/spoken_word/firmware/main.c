/* Firmware that listens for words. It has no heap and no stdio. A clip in flash stands in for the
 * microphone: on a real board, read_microphone() waits for the next samples, and never runs out. */
#include "../listener.h"

extern const uint8_t clip_start[], clip_end[];

/* Through semihosting: to QEMU's console, or to a debugger's. */
static void print(const char *text)
{
    enum { WRITE_STRING = 4 };
    register int operation __asm__("r0") = WRITE_STRING;
    register const char *argument __asm__("r1") = text;
    __asm__ volatile("bkpt 0xab" : "+r"(operation) : "r"(argument) : "memory");
}

static size_t read_microphone(void *source, uint8_t *bytes, size_t count)
{
    const uint8_t **next = source;
    size_t given = 0;
    while (given < count && *next < clip_end)
        bytes[given++] = *(*next)++;
    return given;
}

static void print_word(const char *word, uint64_t milliseconds)
{
    (void)milliseconds;
    print(word);
    print("\n");
}

int main(void)
{
    const uint8_t *next = clip_start;
    Sound sound = {.read = read_microphone, .source = (void *)&next};
    const char *error = sound_open(&sound, true);
    error = error ? error : listen_to(&sound, print_word);
    if (error)
        print_word(error, 0);
    return error != NULL;
}
