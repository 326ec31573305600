/* Every flag in one table, which drives both parsing and --help. */
#include "execute/samples.h"
#include "request.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MOST_THREADS = 1024 };

typedef enum {
    SWITCH,
    TEXT,
    TEXTS,    /* may be repeated */
    FILES,    /* may be repeated, and takes every argument up to the next flag */
    SETTINGS, /* NAME=TEXT, which may be repeated */
    COUNTS,   /* NAME=N, which may be repeated */
    STREAMS,  /* NAME:AXIS=N, which may be repeated */
    COUNT,
    BYTES,
    RAMS, /* NAME=BYTES, which may be repeated, with or without the flag */
    REAL,
} FlagKind;

typedef struct {
    const char *name, *value;
    int group;
    FlagKind kind;
    size_t offset;
    const char *help;
} Flag;

#define AT(field) offsetof(Request, field)

// clang-format off
static const Flag flags[] = {
    {"--output", "DIR", FLAGS_OUTPUT, TEXT, AT(output_folder),
     "the folder for libNAME.a, NAME.h and NAME.json; also -o"},
    {"--emit", "FORM", FLAGS_OUTPUT, TEXT, AT(emit),
     "archive (the default), shared for libNAME.so, or c for portable C99"},
    {"--quiet", NULL, FLAGS_OUTPUT, SWITCH, AT(is_quiet), "print no progress and no summary"},
    {"--weights-file", NULL, FLAGS_SHIP, SWITCH, AT(options.has_weights_file),
     "write the weights to NAME.weights instead of into the archive"},
    {"--with-pool", NULL, FLAGS_SHIP, SWITCH, AT(with_pool),
     "also write ingot_pool.h, a pool of POSIX threads"},
    {"--with-bench", NULL, FLAGS_SHIP, SWITCH, AT(with_bench),
     "also write NAME_bench.c, a benchmark to run on the device"},
    {"--input", "FILE...", FLAGS_INPUT, FILES, AT(inputs),
     ".npy or WAV files, in order or as INPUT=FILE, or one .npz"},
    {"--output-dir", "DIR", FLAGS_RUN, TEXT, AT(output_folder),
     "write output_0.npy, ... there; without it, outputs are printed"},
    {"--reference", NULL, FLAGS_RUN | FLAGS_VERIFY, SWITCH, AT(uses_reference),
     "use the reference evaluator instead of compiled code"},
    {"--entry", "NAME", FLAGS_INPUT, TEXT, AT(entry), "which entry point to call"},
    {"--size", "SIZE=N", FLAGS_SIZES, COUNTS, AT(sizes),
     "a dynamic size for generated inputs (default: the example's)"},
    {"--threads", "N", FLAGS_EXECUTE, COUNT, AT(threads), "how many threads to run on (default: 1)"},
    {"--tolerance", "T", FLAGS_VERIFY, REAL, AT(tolerance),
     "of each value plus its tensor's largest (1e-4; in int8 or f16, 2e-2)"},
    {"--runs", "N", FLAGS_BENCH, COUNT, AT(runs), "time exactly N runs"},
    {"--seconds", "S", FLAGS_BENCH, REAL, AT(seconds), "or time runs for this long (default: 1)"},
    {"--profile", NULL, FLAGS_BENCH | FLAGS_INSPECT, SWITCH, AT(wants_profile),
     "time each kernel, against the FMA peak measured in the same run"},
    {"--html", "FILE", FLAGS_INSPECT, TEXT, AT(html_path), "write one self-contained page"},
    {"--json", NULL, FLAGS_JSON, SWITCH, AT(wants_json), "print JSON"},
    {"--shared", "DIR", FLAGS_SERVE, TEXT, AT(shared_folder),
     "if the target is this machine, write shared objects there and exit"},
    {"--name", "NAME", FLAGS_MODEL, TEXT, AT(options.name),
     "the prefix of files and symbols (default: the file's stem)"},
    {"--target", "T[,T...]", FLAGS_MODEL, TEXT, AT(options.targets),
     "see `ingot targets` (default: native); several share one archive"},
    {"--max", "SIZE=N", FLAGS_MODEL, COUNTS, AT(options.bind.bounds),
     "the largest value of a dynamic size"},
    {"--constant", "INPUT=FILE", FLAGS_MODEL, SETTINGS, AT(options.bind.constants),
     "replace an input by the contents of a .npy file"},
    {"--stream", "INPUT:AXIS=HOP", FLAGS_MODEL, STREAMS, AT(options.streams),
     "take HOP new steps along that axis in each call, and keep the past"},
    {"--channel-block", "N", FLAGS_MODEL, COUNT, AT(options.import.channel_block),
     "8 or 16: the block of an ONNX file's com.microsoft.nchwc operators"},
    {"--triple", "TRIPLE", FLAGS_MODEL, TEXT, AT(options.overrides.triple),
     "an LLVM triple in place of the target's"},
    {"--cpu", "CPU", FLAGS_MODEL, TEXT, AT(options.overrides.cpu),
     "an LLVM CPU in place of the target's"},
    {"--features", "+A,-B", FLAGS_MODEL, TEXTS, AT(features),
     "LLVM features to turn on or off"},
    {"--float-abi", "ABI", FLAGS_MODEL, TEXT, AT(options.overrides.float_abi),
     "soft, softfp or hard, on 32-bit ARM"},
    {"--pic", NULL, FLAGS_MODEL, SWITCH, AT(pic),
     "position-independent code (the default, except on bare metal)"},
    {"--no-pic", NULL, FLAGS_MODEL, SWITCH, AT(no_pic), "code for a fixed address"},
    {"--quantize", "MODE", FLAGS_MODEL, TEXT, AT(quantize),
     "int8, which needs --calibrate; int8-dynamic or int4-dynamic"},
    {"--calibrate", "DIR", FLAGS_MODEL, TEXT, AT(options.calibration_folder),
     "a folder of typical inputs: .npy, .npz or WAV files"},
    {"--weights", "TYPE", FLAGS_MODEL, TEXT, AT(weights),
     "store the weights of float layers as f16, int8 or int4"},
    {"--cache", "TYPE", FLAGS_MODEL, TEXT, AT(cache),
     "keep attention's cache of keys and values as f16 or bf16"},
    {"--precision", "TYPE", FLAGS_MODEL, TEXT, AT(precision),
     "f32 (the default), or f16 arithmetic on ARMv8.2 and Helium"},
    {"--keep-float", "PATTERN", FLAGS_MODEL, TEXTS, AT(keep_float),
     "leave these modules unquantized, such as 'head' or 'blocks.*.fc2'"},
    {"--integer-only", NULL, FLAGS_MODEL, SWITCH, AT(options.quantize.is_integer_only),
     "use no floats between int8 layers (the default on Cortex-M)"},
    {"--integer-io", NULL, FLAGS_MODEL, SWITCH, AT(options.quantize.has_integer_ports),
     "take and give int8, with scales in the header; implies --integer-only"},
    {"--optimize", "GOAL", FLAGS_MODEL, TEXT, AT(optimize), "speed (the default) or size"},
    {"--kernels", "SOURCE", FLAGS_MODEL, TEXT, AT(kernels), "generated (the default), or xnnpack for convolutions and linear layers"},
 {"--no-winograd", NULL, FLAGS_MODEL, SWITCH, AT(options.schedule.direct_convolution),
     "keep convolutions direct: smaller weights and less rounding"},
    {"--full-winograd", NULL, FLAGS_MODEL, SWITCH, AT(options.schedule.has_full_winograd),
     "let Winograd grow the weights past 1.5 times, for more speed"},
    {"--tune", "FILE", FLAGS_MODEL, TEXT, AT(tuning_path),
     "use FILE's measured choices, and measure what it lacks"},
    {"--ram-limit", "BYTES", FLAGS_MODEL, BYTES, AT(options.schedule.ram_limit_bytes),
     "fit arena and state in this much (as 65536, 64KiB or 2MB) or fail"},
    {"--arena", "NAME=BYTES...", FLAGS_MODEL, RAMS, AT(options.schedule),
     "fit the arena in up to four RAMs, fastest first, or fail"},
    {"--flash-limit", "BYTES", FLAGS_MODEL, BYTES, AT(options.flash_limit_bytes),
     "fail if code and weights need more"},
    {"--weights-section", "NAME", FLAGS_MODEL, TEXT, AT(options.weights_section),
     "the ELF section for the weights"},
    {"--int16-input", "INPUT", FLAGS_MODEL, TEXT, AT(options.sensors.int16_input),
     "take this float input as 16-bit audio, divided by 32768"},
    {"--uint8-input", "INPUT", FLAGS_MODEL, TEXT, AT(options.sensors.uint8_input),
     "take this float image as HWC pixels, divided by 255"},
    {"--input-layout", "LAYOUT", FLAGS_MODEL, TEXT, AT(input_layout),
     "the model's own: nchw, or nhwc (the default for .tflite)"},
    {"--mean", "M[,M...]", FLAGS_MODEL, TEXT, AT(options.sensors.mean),
     "then subtract this, for each of the model's channels"},
    {"--std", "S[,S...]", FLAGS_MODEL, TEXT, AT(options.sensors.deviation), "and divide by this"},
    {"--channel-order", "ORDER", FLAGS_MODEL, TEXT, AT(options.sensors.channel_order),
     "of a pixel's bytes: rgb (the default), bgr, rgba, bgra, argb..."},
    {"--dump-after", "PASS", FLAGS_MODEL, TEXTS, AT(options.dump_after),
     "print the program after a pass, or after all"},
    {"--dump-to", "DIR", FLAGS_MODEL, TEXT, AT(options.dump_folder),
     "write it there instead, with its constants, as a model that compiles"},
    {"--time-passes", NULL, FLAGS_MODEL, SWITCH, AT(options.shows_timing),
     "print how long each pass takes"},
};
// clang-format on

void usage_error(const Request *request, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *message = format_string_list(request->context, format, arguments);
    va_end(arguments);
    const Command *command = request->command;
    fprintf(stderr, "error: %s\nusage: ingot %s %s\nSee `ingot %s --help`.\n", message,
            command->name, command->usage, command->name);
    exit(EXIT_USAGE);
}

static void print_flags(const Request *request, const char *heading, int groups)
{
    for (const Flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (!(flag->group & groups & request->command->flag_groups))
            continue;
        printf("%s  %-24s%s\n", heading,
               format_string(request->context, "%s %s", flag->name, flag->value ? flag->value : ""),
               flag->help);
        heading = "";
    }
}

static NORETURN void print_help(const Request *request)
{
    const Command *command = request->command;
    printf("usage: ingot %s %s\n\n%s\n", command->name, command->usage, command->summary);
    print_flags(request, "\nOptions:\n", ~FLAGS_MODEL);
    print_flags(request, "\nMODEL is a .pt2, .ingot, .onnx or .tflite file. How to compile it:\n",
                FLAGS_MODEL);
    exit(0);
}

static int64_t parse_count(const Request *request, const Flag *flag, const char *text)
{
    char *end;
    errno = 0;
    long long count = strtoll(text, &end, 10);
    if (errno || end == text || *end || count < 1)
        usage_error(request, "%s needs a positive integer, not '%s'", flag->name, text);
    return count;
}

/* kB, MB and GB are powers of 1000. K, M and G are powers of 1024, as in a linker script. */
static int64_t parse_bytes(const Request *request, const Flag *flag, const char *text)
{
    static const struct {
        const char *suffix;
        double scale;
    } units[] = {{"", 1},         {"B", 1},        {"kB", 1e3},    {"MB", 1e6},
                 {"GB", 1e9},     {"K", 0x1p10},   {"M", 0x1p20},  {"G", 0x1p30},
                 {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}};
    char *end;
    double number = strtod(text, &end);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        double bytes = number * units[i].scale;
        if (!strcasecmp(end, units[i].suffix) && bytes >= 1 && bytes < 0x1p62)
            return (int64_t)bytes;
    }
    usage_error(request, "%s needs a number of bytes such as 65536, 64KiB or 2MB, not '%s'",
                flag->name, text);
}

static double parse_real(const Request *request, const Flag *flag, const char *text)
{
    char *end;
    double real = strtod(text, &end);
    if (end == text || *end || !isfinite(real) || real < 0)
        usage_error(request, "%s needs a number that is not negative, not '%s'", flag->name, text);
    return real;
}

static Setting parse_setting(const Request *request, const Flag *flag, const char *text)
{
    const char *equals = strchr(text, '=');
    if (!equals || equals == text)
        usage_error(request, "%s needs %s, not '%s'", flag->name, flag->value, text);
    if (flag->kind == COUNTS)
        parse_count(request, flag, equals + 1);
    return (Setting){format_string(request->context, "%.*s", (int)(equals - text), text),
                     equals + 1};
}

/* A name may hold any character, so the parts are found from the end. */
static StreamedInput parse_stream(const Request *request, const Flag *flag, const char *text)
{
    const char *colon = strrchr(text, ':');
    char *end = NULL;
    long long axis = colon ? strtoll(colon + 1, &end, 10) : 0;
    if (!colon || colon == text || end == colon + 1 || *end != '=')
        usage_error(request, "%s needs %s, such as x:1=320, not '%s'", flag->name, flag->value,
                    text);
    return (StreamedInput){format_string(request->context, "%.*s", (int)(colon - text), text), axis,
                           parse_count(request, flag, end + 1)};
}

/* Whether it starts with a word that can be part of a macro's name, and an equals sign. */
static bool names_ram(const char *text)
{
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    return length && text[length] == '=';
}

static void add_ram(const Request *request, const Flag *flag, ScheduleOptions *options,
                    const char *text)
{
    if (!names_ram(text))
        usage_error(request, "%s needs NAME=BYTES, with a name of letters, digits and _, not '%s'",
                    flag->name, text);
    Setting setting = parse_setting(request, flag, text);
    Ram ram = {setting.name, parse_bytes(request, flag, setting.value)};
    if (options->ram_count == MAX_ARENAS)
        usage_error(request, "%s takes at most %d RAMs", flag->name, MAX_ARENAS);
    if (ram.bytes < INGOT_ALIGNMENT)
        usage_error(request, "%s needs at least %d bytes for %s", flag->name, INGOT_ALIGNMENT,
                    ram.name);
    for (int i = 0; i < options->ram_count; i++)
        if (!strcasecmp(options->rams[i].name, ram.name))
            usage_error(request, "%s names %s twice", flag->name, ram.name);
    options->rams[options->ram_count++] = ram;
}

static void set_flag(Request *request, const Flag *flag, const char *text)
{
    void *field = (char *)request + flag->offset;
    switch (flag->kind) {
    case SWITCH:
        *(bool *)field = true;
        break;
    case TEXT:
        *(const char **)field = text;
        break;
    case TEXTS:
    case FILES:
        PUSH(request->context, *(StringList *)field, text);
        break;
    case SETTINGS:
    case COUNTS:
        PUSH(request->context, *(SettingList *)field, parse_setting(request, flag, text));
        break;
    case STREAMS:
        PUSH(request->context, *(StreamOptions *)field, parse_stream(request, flag, text));
        break;
    case COUNT:
        *(int64_t *)field = parse_count(request, flag, text);
        break;
    case BYTES:
        *(int64_t *)field = parse_bytes(request, flag, text);
        break;
    case RAMS:
        add_ram(request, flag, field, text);
        break;
    case REAL:
        *(double *)field = parse_real(request, flag, text);
        break;
    }
}

static const Flag *find_flag(const Request *request, const char *argument)
{
    if (!strcmp(argument, "-o"))
        argument = request->command->flag_groups & FLAGS_RUN ? "--output-dir" : "--output";
    size_t length = strcspn(argument, "=");
    for (const Flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
        if (flag->group & request->command->flag_groups && strlen(flag->name) == length &&
            !strncmp(flag->name, argument, length))
            return flag;
    usage_error(request, "%s has no option %.*s", request->command->name, (int)length, argument);
}

/* Returns the last argument that it used. */
static char **parse_flag(Request *request, char **at, char **end)
{
    const Flag *flag = find_flag(request, *at);
    const char *value = strchr(*at, '=');
    if (value && flag->kind == SWITCH)
        usage_error(request, "%s takes no value", flag->name);
    if (value)
        value++;
    else if (flag->kind != SWITCH && at + 1 < end && strncmp(at[1], "--", 2) != 0)
        value = *++at;
    if (flag->kind != SWITCH && (!value || !*value))
        usage_error(request, "%s needs %s", flag->name, flag->value);
    set_flag(request, flag, value);
    while (flag->kind == FILES && request->options.model_path && at + 1 < end && at[1][0] != '-')
        set_flag(request, flag, *++at);
    while (flag->kind == RAMS && at + 1 < end && names_ram(at[1]))
        set_flag(request, flag, *++at);
    return at;
}

/* 0 if the flag was not given, and else 1 + the position of its value among `choices`. */
static int parse_choice(const Request *request, const char *text, const char *const *choices,
                        const char *need)
{
    for (int i = 0; text && choices[i]; i++)
        if (!strcmp(text, choices[i]))
            return i + 1;
    if (text)
        usage_error(request, "%s, not '%s'", need, text);
    return 0;
}

static void finish_quantization(Request *request)
{
    QuantizeOptions *options = &request->options.quantize;
    options->mode = parse_choice(request, request->quantize,
                                 (const char *[]){"int8", "int8-dynamic", "int4-dynamic", NULL},
                                 "--quantize needs int8, int8-dynamic or int4-dynamic");
    options->weights =
        parse_choice(request, request->weights, (const char *[]){"f16", "int8", "int4", NULL},
                     "--weights needs f16, int8 or int4");
    options->has_half_precision =
        parse_choice(request, request->precision, (const char *[]){"f32", "f16", NULL},
                     "--precision needs f32 or f16") == 2;
    if (options->has_half_precision && options->weights > WEIGHTS_F16)
        usage_error(request,
                    "--precision f16 multiplies by float16 weights, so it takes no --weights %s",
                    request->weights);
    options->run_samples = run_samples;
    if (options->has_integer_ports && options->mode != QUANTIZE_INT8)
        usage_error(request, "--integer-io needs --quantize int8");
    options->is_integer_only |= options->has_integer_ports;
    options->pattern_count = request->keep_float.count;
    options->keep_float = request->keep_float.items;
    if (options->mode == QUANTIZE_INT8 && !request->options.calibration_folder)
        usage_error(request,
                    "--quantize int8 needs samples from --calibrate DIR; int8-dynamic needs none");
    if ((is_dynamic_mode(options->mode) && options->is_integer_only) ||
        (options->mode != QUANTIZE_INT8 && options->has_integer_ports) ||
        (!is_quantizing(request) && request->options.calibration_folder))
        usage_error(request, "--calibrate and --integer-only need --quantize int8");
}

static void finish_options(Request *request)
{
    finish_quantization(request);
    Options *options = &request->options;
    if (request->command->flag_groups & FLAGS_MODEL && !options->model_path)
        usage_error(request, "%s needs a model", request->command->name);
    options->schedule.optimize_size = !strcmp(request->optimize, "size");
    if (!options->schedule.optimize_size && strcmp(request->optimize, "speed") != 0)
        usage_error(request, "--optimize needs speed or size, not '%s'", request->optimize);
    options->schedule.uses_xnnpack =
        parse_choice(request, request->kernels, (const char *[]){"generated", "xnnpack", NULL},
                     "--kernels needs generated or xnnpack") == 2;
    int cache = parse_choice(request, request->cache, (const char *[]){"f16", "bf16", NULL},
                             "--cache needs f16 or bf16");
    options->narrows_caches = cache != 0;
    options->cache_dtype = cache == 1 ? DTYPE_F16 : DTYPE_BF16;
    int form =
        parse_choice(request, request->emit, (const char *[]){"c", "shared", "archive", NULL},
                     "--emit needs archive, shared or c");
    options->emits_c = form == 1;
    options->emits_shared = form == 2;
    if (options->emits_shared && options->weights_section)
        usage_error(request, "--emit shared takes no --weights-section");
    for (int i = 0; i < request->features.count; i++) {
        const char *before = options->overrides.features;
        options->overrides.features = format_string(request->context, "%s%s%s", i ? before : "",
                                                    i ? "," : "", request->features.items[i]);
    }
    if (options->emits_c &&
        (options->weights_section || options->flash_limit_bytes || strchr(options->targets, ',')))
        usage_error(request,
                    "--emit c takes one target, and no --weights-section or --flash-limit");
    if (options->emits_c && options->quantize.has_half_precision)
        usage_error(request, "--emit c takes no --precision f16, since C99 has no such arithmetic");
    if (options->emits_c && request->tuning_path)
        usage_error(request, "--emit c takes no --tune, since its speed depends on the C compiler");
    if (options->dump_folder && (!options->dump_after.count || strchr(options->targets, ',')))
        usage_error(request, "--dump-to needs --dump-after, and takes one target");
    if (request->pic && request->no_pic)
        usage_error(request, "--pic and --no-pic contradict each other");
    options->overrides.pic = request->pic ? PIC_ON : request->no_pic ? PIC_OFF : PIC_DEFAULT;
    options->sensors.layout =
        parse_choice(request, request->input_layout, (const char *[]){"nchw", "nhwc", NULL},
                     "--input-layout needs nchw or nhwc");
    if (options->sensors.layout && !options->sensors.uint8_input)
        usage_error(request, "--input-layout needs --uint8-input");
    if ((options->sensors.mean || options->sensors.deviation || options->sensors.channel_order) &&
        !options->sensors.uint8_input)
        usage_error(request, "--mean, --std and --channel-order need --uint8-input");
    if (request->threads > MOST_THREADS)
        usage_error(request, "--threads can be at most %d", MOST_THREADS);
    request->uses_reference |= !strcmp(options->targets, "reference");
    const char *terminal = getenv("TERM");
    options->shows_progress =
        !request->is_quiet && isatty(STDERR_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
}

void request_parse(Request *request, int count, char **arguments)
{
    request->options.targets = "native";
    request->optimize = "speed";
    request->emit = "archive";
    request->threads = 1;
    request->seconds = 1;
    request->tolerance = -1;
    bool takes_flags = true;
    for (char **at = arguments, **end = at + count; at < end; at++) {
        if (takes_flags && !strcmp(*at, "--"))
            takes_flags = false;
        else if (takes_flags && (!strcmp(*at, "--help") || !strcmp(*at, "-h")))
            print_help(request);
        else if (takes_flags && **at == '-')
            at = parse_flag(request, at, end);
        else if (request->command->flag_groups & FLAGS_MODEL && !request->options.model_path)
            request->options.model_path = *at;
        else
            usage_error(request, "unexpected argument '%s'", *at);
    }
    finish_options(request);
}
