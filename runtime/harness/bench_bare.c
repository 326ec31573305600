/* The benchmark on bare metal. Link it with your start-up code and libNAME.a. It needs a clock and
 * a character output, and has defaults for Cortex-M and RV32. These macros change things:
 *
 *     INGOT_BENCH_CLOCK=f     uint64_t f(void), in cycles, in place of the cycle counter
 *     INGOT_BENCH_PUT=f       void f(char), in place of semihosting, which needs a debugger
 *     INGOT_BENCH_WEIGHTS=a   the address of NAME.weights, after --weights-file
 *     INGOT_BENCH_RUNS=n, INGOT_BENCH_JSON, INGOT_BENCH_PROFILE */
#include "bench.h"

#ifdef INGOT_BENCH_CLOCK
uint64_t INGOT_BENCH_CLOCK(void);

uint64_t bench_clock(void)
{
    return INGOT_BENCH_CLOCK();
}

const char *bench_clock_unit(void)
{
    return "cycles";
}
#elif defined(__riscv)
/* Reads mcycle, in a form that needs no zicsr in -march. */
uint64_t bench_clock(void)
{
    static uint64_t cycles;
    uint32_t low;
    __asm__ volatile(".insn i 0x73, 2, %0, x0, -1280" : "=r"(low));
    return cycles += low - (uint32_t)cycles;
}

const char *bench_clock_unit(void)
{
    return "cycles";
}
#else
#define REGISTER(address) (*(volatile uint32_t *)(address))
#define DEBUG_CONTROL REGISTER(0xe000edfc)
#define DWT_CONTROL REGISTER(0xe0001000)
#define DWT_CYCLES REGISTER(0xe0001004)
#define TICK_CONTROL REGISTER(0xe000e010)
#define TICK_RELOAD REGISTER(0xe000e014)
#define TICK_VALUE REGISTER(0xe000e018)

enum { TICK_MASK = 0xffffff };
static enum { CLOCK_STOPPED, CLOCK_CYCLES, CLOCK_TICKS } clock_source;
static volatile uint32_t tick_wraps;

void SysTick_Handler(void)
{
    tick_wraps++;
}

/* Some cores, and QEMU, have no cycle counter. SysTick then counts the core's clock. */
static void start_clock(void)
{
    DEBUG_CONTROL |= 1U << 24;
    DWT_CONTROL |= 1;
    uint32_t before = DWT_CYCLES;
    __asm__ volatile("dsb; isb" ::: "memory");
    clock_source = DWT_CYCLES != before ? CLOCK_CYCLES : CLOCK_TICKS;
    if (clock_source == CLOCK_CYCLES)
        return;
    TICK_RELOAD = TICK_MASK;
    TICK_VALUE = 0;
    TICK_CONTROL = 7;
}

uint64_t bench_clock(void)
{
    static uint64_t cycles;
    if (clock_source == CLOCK_STOPPED)
        start_clock();
    if (clock_source == CLOCK_CYCLES)
        return cycles += DWT_CYCLES - (uint32_t)cycles;
    uint32_t wraps, value;
    do {
        wraps = tick_wraps;
        value = TICK_VALUE;
    } while (wraps != tick_wraps);
    return (uint64_t)wraps << 24 | (-value & TICK_MASK);
}

const char *bench_clock_unit(void)
{
    return clock_source == CLOCK_CYCLES ? "cycles" : "SysTick ticks";
}
#endif

#ifdef INGOT_BENCH_PUT
void INGOT_BENCH_PUT(char character);

void bench_put(char character)
{
    INGOT_BENCH_PUT(character);
}
#elif defined(__riscv)
void bench_put(char character)
{
    register uintptr_t write_character __asm__("a0") = 3;
    register const char *argument __asm__("a1") = &character;
    __asm__ volatile(".balign 16; .option push; .option norvc\n"
                     "slli zero, zero, 0x1f; ebreak; srai zero, zero, 7; .option pop"
                     : "+r"(write_character)
                     : "r"(argument)
                     : "memory");
}
#else
void bench_put(char character)
{
    register uintptr_t write_character __asm__("r0") = 3;
    register const char *argument __asm__("r1") = &character;
    __asm__ volatile("bkpt 0xab" : "+r"(write_character) : "r"(argument) : "memory");
}
#endif

const char *bench_cpu_name(void)
{
    return "bare metal";
}

uint64_t bench_resident_bytes(void)
{
    return 0;
}

#ifndef INGOT_BENCH_RUNS
#define INGOT_BENCH_RUNS 5
#endif

const char *bench_set_up(int count, char **arguments, BenchOptions *options, IngotContext *context)
{
    (void)count;
    (void)arguments;
    (void)context;
    options->runs = INGOT_BENCH_RUNS;
#ifdef INGOT_BENCH_JSON
    options->wants_json = true;
#endif
#ifdef INGOT_BENCH_PROFILE
    options->wants_profile = true;
#endif
#ifdef INGOT_BENCH_WEIGHTS
    context->weights = (const void *)(INGOT_BENCH_WEIGHTS);
    context->weights_bytes = (size_t)bench_case.model.descriptor()->weights_bytes;
#endif
    return NULL;
}
