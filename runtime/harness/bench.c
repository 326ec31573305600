/* Times a model and checks it against stored outputs. This part needs no heap and no stdio. The
 * exit status is 0 if the outputs match. */
#include "bench.h"

#include <string.h>

#ifndef INGOT_BENCH_MOST_RUNS
#define INGOT_BENCH_MOST_RUNS 10000
#endif

enum { FEWEST_RUNS = 5, PROFILED_RUNS = 5, USUAL_TICKS = 1000000000 };

static BenchOptions options;
static IngotContext context;
static uint64_t samples[INGOT_BENCH_MOST_RUNS], last_step_end;

static void put_text(const char *text)
{
    while (*text)
        bench_put(*text++);
}

static void put_number(uint64_t number)
{
    if (number >= 10)
        put_number(number / 10);
    bench_put((char)('0' + number % 10));
}

static void put_string(const char *text)
{
    const char *quote = options.wants_json ? "\"" : "";
    put_text(quote);
    for (; *text; text++)
        bench_put(*text == '"' || *text == '\\' || *text < ' ' ? '?' : *text);
    put_text(quote);
}

static void put_key(const char *key)
{
    static bool has_begun;
    put_text(!options.wants_json ? has_begun ? "\n" : "" : has_begun ? ",\n " : "{");
    has_begun = true;
    put_string(key);
    put_text(": ");
}

static void put_string_field(const char *key, const char *text)
{
    put_key(key);
    put_string(text);
}

static void put_number_field(const char *key, uint64_t number)
{
    put_key(key);
    put_number(number);
}

static const IngotEntryInfo *entry_info(void)
{
    return ingot_entry(bench_case.model.descriptor(), bench_case.entry);
}

static const IngotTensorInfo *tensor_info(int index)
{
    return ingot_tensor(bench_case.model.descriptor(), entry_info(), index);
}

/* Each run starts from the first state and the stored inputs. */
static IngotStatus run_once(uint64_t *ticks)
{
    for (int i = 0; i < entry_info()->input_count + entry_info()->output_count; i++) {
        const BenchTensor *stored = &bench_case.stored[i];
        IngotTensor *tensor = &bench_case.tensors[i];
        tensor->data = stored->buffer ? stored->buffer : (void *)(uintptr_t)stored->data;
        tensor->capacity = stored->count;
        tensor->shape = memcpy(bench_case.shapes[i], stored->shape,
                               (size_t)tensor_info(i)->rank * sizeof(int64_t));
        if (stored->buffer && i < entry_info()->input_count)
            memcpy(stored->buffer, stored->data,
                   stored->count * (size_t)tensor_info(i)->element_bytes);
    }
    context.seed = 0;
    IngotStatus status = bench_case.model.reset(&context);
    uint64_t start = last_step_end = bench_clock();
    if (status == INGOT_OK)
        status = bench_case.model.call(&context, bench_case.entry, bench_case.tensors);
    *ticks = bench_clock() - start;
    return status;
}

static double load_real(const void *data, size_t index, int32_t type)
{
    double wide;
    float narrow;
    uint32_t bits = 0;
    if (type == INGOT_FLOAT64)
        return *(double *)memcpy(&wide, (const char *)data + 8 * index, 8);
    size_t bytes = type == INGOT_FLOAT32 ? 4 : 2;
    memcpy(&bits, (const char *)data + bytes * index, bytes);
    if (type == INGOT_FLOAT16)
        bits = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13 | ((~bits & 0x7c00) ? 0 : 0x7f800000);
    else if (type == INGOT_BFLOAT16)
        bits <<= 16;
    memcpy(&narrow, &bits, 4);
    return type == INGOT_FLOAT16 ? (double)narrow * 0x1p112 : (double)narrow;
}

static double magnitude(double x)
{
    return x < 0 ? -x : x;
}

static bool is_finite(double x)
{
    return x * 0 == 0;
}

/* Integers are exact. A float may be off by the tolerance times itself plus the largest. */
static bool output_matches(int index)
{
    const BenchTensor *stored = &bench_case.stored[index];
    const IngotTensorInfo *info = tensor_info(index);
    if (memcmp(stored->shape, bench_case.shapes[index], (size_t)info->rank * sizeof(int64_t)) != 0)
        return false;
    if (info->type < INGOT_FLOAT16)
        return !memcmp(stored->data, stored->buffer, stored->count * (size_t)info->element_bytes);
    double largest = 0, tolerance = bench_case.tolerance + (info->element_bytes == 2 ? 0x1p-6 : 0);
    for (size_t i = 0; i < stored->count; i++) {
        double want = magnitude(load_real(stored->data, i, info->type));
        largest = is_finite(want) && want > largest ? want : largest;
    }
    for (size_t i = 0; i < stored->count; i++) {
        double want = load_real(stored->data, i, info->type);
        double got = load_real(stored->buffer, i, info->type);
        bool is_same = got == want || (got != got && want != want);
        if (!is_same &&
            !(is_finite(want) && magnitude(got - want) <= tolerance * (magnitude(want) + largest)))
            return false;
    }
    return true;
}

static void report_system(void)
{
    const IngotDescriptor *descriptor = bench_case.model.descriptor();
    put_string_field("model", ingot_string(descriptor, descriptor->name));
    put_string_field("target", ingot_string(descriptor, descriptor->target));
    put_string_field("cpu", bench_cpu_name());
    put_number_field("threads", (uint64_t)options.threads);
    put_number_field("arena_bytes", context.arenas[0].bytes);
    put_number_field("state_bytes", descriptor->state_bytes);
    if (bench_case.flash_bytes) { /* portable C has no such figures */
        put_number_field("stack_bytes", bench_case.stack_bytes);
        put_number_field("flash_bytes", bench_case.flash_bytes);
    }
    if (bench_resident_bytes())
        put_number_field("resident_bytes", bench_resident_bytes());
}

static void report_latency(uint64_t first)
{
    int runs = 0;
    for (uint64_t total = 0; runs < INGOT_BENCH_MOST_RUNS; runs++) {
        if (options.runs ? runs == options.runs : runs >= FEWEST_RUNS && total > USUAL_TICKS)
            break;
        uint64_t ticks;
        run_once(&ticks);
        total += ticks;
        int at = runs;
        for (; at > 0 && samples[at - 1] > ticks; at--)
            samples[at] = samples[at - 1];
        samples[at] = ticks;
    }
    put_string_field("unit", bench_clock_unit());
    put_number_field("runs", (uint64_t)runs);
    put_number_field("first", first);
    put_number_field("min", samples[0]);
    put_number_field("median", samples[runs / 2]);
    put_number_field("p90", samples[runs * 90 / 100]);
    put_number_field("p99", samples[runs * 99 / 100]);
}

static int32_t after_step(void *user, int32_t step)
{
    (void)user;
    uint64_t now = bench_clock();
    bench_case.step_ticks[step] += now - last_step_end;
    last_step_end = now;
    return 0;
}

static void report_profile(void)
{
    bool is_json = options.wants_json;
    context.after_step = after_step;
    for (int i = 0; i < PROFILED_RUNS; i++) {
        uint64_t ticks;
        run_once(&ticks);
    }
    put_key("steps");
    put_text(is_json ? "[" : "");
    for (int32_t step = 0; step < bench_case.model.descriptor()->step_count; step++) {
        put_text(!is_json ? "\n  " : step ? ",\n  {\"kernel\": " : "\n  {\"kernel\": ");
        put_string(bench_case.model.step_name(&context, step));
        put_text(is_json ? ", \"mean\": " : ": ");
        put_number(bench_case.step_ticks[step] / PROFILED_RUNS);
        put_text(is_json ? "}" : "");
    }
    put_text(is_json ? "]" : "");
}

static const char *start(int count, char **arguments, uint64_t *first)
{
    if (!bench_case.cpu_supported())
        return "this CPU lacks instructions that the library uses";
    const IngotDescriptor *descriptor = bench_case.model.descriptor();
    bench_case.model.init(&context, sizeof context, bench_case.arena,
                          (size_t)descriptor->arena_bytes);
    context.state = bench_case.state;
    context.state_bytes = (size_t)descriptor->state_bytes;
    options.threads = 1;
    const char *problem = bench_set_up(count, arguments, &options, &context);
    if (problem)
        return problem;
    return run_once(first) == INGOT_OK ? NULL : bench_case.model.error_text(&context);
}

int main(int count, char **arguments)
{
    uint64_t first = 0;
    const char *problem = start(count, arguments, &first);
    bool matches = !problem;
    if (problem) {
        put_string_field("error", problem);
    } else {
        for (int i = 0; i < entry_info()->output_count; i++)
            matches = matches && output_matches(entry_info()->input_count + i);
        report_system();
        put_string_field("check", matches ? "ok" : "FAILED");
        report_latency(first);
        if (options.wants_profile)
            report_profile();
    }
    put_text(options.wants_json ? "}\n" : "\n");
    return !matches;
}
