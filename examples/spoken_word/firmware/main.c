/* Firmware that names the word in a clip kept in flash. It has no heap and no stdio. A real board
 * would take its samples from a microphone and print through a UART. */
#include "../recognize.h"

extern const uint8_t clip_start[], clip_end[];

/* Through semihosting: to QEMU's console, or to a debugger's. */
static void print(const char *text)
{
    enum { WRITE_STRING = 4 };
    register int operation __asm__("r0") = WRITE_STRING;
    register const char *argument __asm__("r1") = text;
    __asm__ volatile("bkpt 0xab" : "+r"(operation) : "r"(argument) : "memory");
}

int main(void)
{
    Recognition heard = recognize(clip_start, (size_t)(clip_end - clip_start));
    print(heard.error ? heard.error : heard.word);
    print("\n");
    return heard.error != NULL;
}
