/* The benchmark under an operating system.
 *
 *     cc -O2 NAME_bench.c libNAME.a -pthread -o bench
 *     ./bench [--runs N] [--threads N] [--profile] [--json] [--weights FILE]
 *
 * Add -DINGOT_BENCH_CPUINFO and -lcpuinfo to have the cpuinfo library name the CPU. */
#include "bench.h"
#include "ingot_pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#ifdef INGOT_BENCH_CPUINFO
#include <cpuinfo.h>
#endif

uint64_t bench_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

const char *bench_clock_unit(void)
{
    return "ns";
}

void bench_put(char character)
{
    putchar(character);
}

const char *bench_cpu_name(void)
{
#ifdef INGOT_BENCH_CPUINFO
    if (cpuinfo_initialize() && cpuinfo_get_package(0)->name[0])
        return cpuinfo_get_package(0)->name;
#endif
    static char line[256];
    const char *name = NULL;
    FILE *file = fopen("/proc/cpuinfo", "r");
    while (file && !name && fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        if ((!strncmp(line, "model name", 10) || !strncmp(line, "Model", 5)) && strstr(line, ": "))
            name = strstr(line, ": ") + 2;
    }
    if (file)
        fclose(file);
    return name ? name : "unknown";
}

uint64_t bench_resident_bytes(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? (uint64_t)usage.ru_maxrss * 1024 : 0;
}

static void *allocate_aligned(size_t bytes)
{
    void *block = NULL;
    return posix_memalign(&block, INGOT_ALIGNMENT, bytes) == 0 ? block : NULL;
}

static bool parse_options(int count, char **arguments, BenchOptions *options)
{
    for (int i = 1; i < count; i++) {
        const char *flag = arguments[i];
        int *number = !strcmp(flag, "--runs")      ? &options->runs
                      : !strcmp(flag, "--threads") ? &options->threads
                                                   : NULL;
        if (!strcmp(flag, "--json"))
            options->wants_json = true;
        else if (!strcmp(flag, "--profile"))
            options->wants_profile = true;
        else if (!strcmp(flag, "--weights") && i + 1 < count)
            options->weights_path = arguments[++i];
        else if (!number || i + 1 == count || (*number = (int)strtol(arguments[++i], NULL, 10)) < 1)
            return false;
    }
    return true;
}

static const char *load_weights(const char *path, size_t bytes, IngotContext *context)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return "cannot open the weights";
    void *weights = allocate_aligned(bytes);
    context->weights = weights;
    context->weights_bytes = weights ? fread(weights, 1, bytes, file) : 0;
    fclose(file);
    return weights ? NULL : "there is not enough memory for the weights";
}

const char *bench_set_up(int count, char **arguments, BenchOptions *options, IngotContext *context)
{
    const IngotDescriptor *descriptor = bench_case.model.descriptor();
    if (!parse_options(count, arguments, options))
        return "the options are --runs N, --threads N, --profile, --json and --weights FILE";
    if (options->threads > 1) {
        IngotArena *arena = &context->arenas[0];
        arena->bytes += (size_t)(options->threads - 1) * (size_t)descriptor->worker_bytes;
        arena->data = allocate_aligned(arena->bytes);
        if (!arena->data || !ingot_pool_create(context, options->threads))
            return "cannot start that many threads";
    }
    if (options->weights_path)
        return load_weights(options->weights_path, (size_t)descriptor->weights_bytes, context);
    return descriptor->needs_weights ? "this model needs --weights FILE" : NULL;
}
