/* The command line, parsed, and the commands that act on it. */
#ifndef INGOT_TOOL_REQUEST_H
#define INGOT_TOOL_REQUEST_H

#include "pipeline/compilation.h"

enum { EXIT_PROBLEM = 1, EXIT_USAGE = 2 };

/* Groups of flags. A command takes some of them. */
enum {
    FLAGS_MODEL = 1 << 0, /* with these comes the MODEL argument */
    FLAGS_OUTPUT = 1 << 1,
    FLAGS_EXECUTE = 1 << 2,
    FLAGS_INPUT = 1 << 3,
    FLAGS_RUN = 1 << 4,
    FLAGS_VERIFY = 1 << 5,
    FLAGS_BENCH = 1 << 6,
    FLAGS_INSPECT = 1 << 7,
    FLAGS_JSON = 1 << 8,
    FLAGS_SERVE = 1 << 9,
    FLAGS_SHIP = 1 << 10,
    FLAGS_SIZES = 1 << 11,
};

typedef struct Request {
    Context *context;
    const struct Command *command;
    Options options;
    const char *output_folder, *entry, *html_path, *shared_folder, *tuning_path;
    const char *optimize, *kernels, *emit, *input_layout;
    const char *quantize, *weights, *cache, *precision;
    StringList keep_float, features;
    StringList inputs;
    SettingList sizes;
    int64_t threads, runs;
    double tolerance, seconds;
    bool uses_reference, wants_json, wants_profile, is_quiet;
    bool pic, no_pic, with_bench, with_pool;
} Request;

static inline bool is_quantizing(const Request *request)
{
    return request->options.quantize.mode || request->options.quantize.weights ||
           request->options.quantize.has_half_precision;
}

typedef struct Command {
    const char *name, *usage, *summary;
    int flag_groups;
    void (*run)(const Request *request); /* a problem is a fail() */
} Command;

/* Exits after --help, and with EXIT_USAGE on a mistake. */
void request_parse(Request *request, int count, char **arguments);
NORETURN void usage_error(const Request *request, const char *format, ...) PRINTF_LIKE(2);

/* For --tune. The first reads the file, and the second replaces it once all has gone well. */
void begin_tuning(Request *request);
void finish_tuning(const Request *request);

void command_compile(const Request *request);
void command_run(const Request *request);
void command_verify(const Request *request);
void command_bench(const Request *request);
void command_inspect(const Request *request);
void command_targets(const Request *request);
void command_ops(const Request *request);
void command_serve(const Request *request);

#endif
