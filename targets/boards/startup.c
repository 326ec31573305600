/* Start-up code for a Cortex-M under QEMU or a debugger: it prepares memory and the FPU, calls main
 * with the host's command line, and gives its status back through semihosting.
 *
 * Link with -nostartfiles -T BOARD.ld -T cortex_m.ld, and with --specs=rdimon.specs for stdio. A
 * program that uses no stdio links none, and no malloc. */
#include <stddef.h>
#include <stdint.h>

enum { SEMIHOST_WRITE = 0x04, SEMIHOST_COMMAND_LINE = 0x15, SEMIHOST_EXIT = 0x20 };
enum { APPLICATION_EXIT = 0x20026, FAULT_STATUS = 70 };
enum { COMMAND_LINE_BYTES = 256, MOST_ARGUMENTS = 15 };

typedef void Handler(void);

/* From the linker script. */
extern uint32_t board_data_image[], board_data_start[], board_data_end[];
extern uint32_t board_bss_start[], board_bss_end[], board_stack_top[];
extern Handler *const board_constructors_start[], *const board_constructors_end[];

/* From newlib, if the program links them. */
extern void initialise_monitor_handles(void) __attribute__((weak));
extern int fflush(void *stream) __attribute__((weak));

extern int main(int count, char **arguments);

static int32_t semihost(int32_t operation, const void *argument)
{
    register int32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void stop(int status)
{
    for (;;)
        semihost(SEMIHOST_EXIT, (const int32_t[]){APPLICATION_EXIT, status});
}

static int call_main(void)
{
    static char line[COMMAND_LINE_BYTES];
    static char *arguments[MOST_ARGUMENTS + 1];
    int count = 0;
    uintptr_t request[] = {(uintptr_t)line, sizeof(line)};
    semihost(SEMIHOST_COMMAND_LINE, request);
    for (char *at = line; *at && count < MOST_ARGUMENTS; at++) {
        if (*at == ' ')
            *at = '\0';
        else if (at == line || !at[-1])
            arguments[count++] = at;
    }
    return main(count, arguments);
}

void board_nothing(void)
{
}

void board_reset(void)
{
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    volatile uint32_t *coprocessor_access = (volatile uint32_t *)0xe000ed88;
    *coprocessor_access |= 0xfU << 20;
    __asm__ volatile("dsb; isb" ::: "memory");
#endif
    const uint32_t *from = board_data_image;
    for (uint32_t *to = board_data_start; to != board_data_end; to++)
        *to = *from++;
    for (uint32_t *to = board_bss_start; to != board_bss_end; to++)
        *to = 0;
    if (initialise_monitor_handles)
        initialise_monitor_handles();
    for (Handler *const *next = board_constructors_start; next != board_constructors_end; next++)
        (*next)();

    int status = call_main();
    if (fflush)
        fflush(NULL);
    stop(status);
}

void board_fault(void)
{
    semihost(SEMIHOST_WRITE, "the processor took a fault\n");
    stop(FAULT_STATUS);
}

/* A program that enables the SysTick interrupt defines this, under CMSIS's name for it. */
void SysTick_Handler(void) __attribute__((weak, alias("board_fault")));

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack_top;
    Handler *reset, *faults[6], *system[7], *tick;
} vectors = {
    .stack_top = board_stack_top,
    .reset = board_reset,
    .faults = {board_fault, board_fault, board_fault, board_fault, board_fault, board_fault},
    .tick = SysTick_Handler,
};
