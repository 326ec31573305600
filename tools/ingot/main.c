/* The `ingot` command: picks a subcommand, runs it, and turns its failure into an exit status. */
#include "import/formats.h"
#include "request.h"
#include "runtime/ingot.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static const Command commands[] = {
    {"compile", "MODEL -o DIR [options]", "Compile a model into a static library and a C header.",
     FLAGS_MODEL | FLAGS_OUTPUT | FLAGS_SHIP | FLAGS_INPUT | FLAGS_SIZES, command_compile},
    {"run", "MODEL --input FILE... [--output-dir DIR] [options]",
     "Compile a model and run it on .npy, .npz or WAV files.",
     FLAGS_MODEL | FLAGS_EXECUTE | FLAGS_INPUT | FLAGS_RUN, command_run},
    {"verify", "MODEL [options]",
     "Check compiled code against stored outputs or the reference evaluator.",
     FLAGS_MODEL | FLAGS_EXECUTE | FLAGS_INPUT | FLAGS_SIZES | FLAGS_VERIFY, command_verify},
    {"bench", "MODEL [options]", "Time a model, or count its instructions under emulation.",
     FLAGS_MODEL | FLAGS_EXECUTE | FLAGS_INPUT | FLAGS_SIZES | FLAGS_BENCH | FLAGS_JSON,
     command_bench},
    {"inspect", "MODEL [options]", "Show a model's inputs, sizes, operators, kernels and memory.",
     FLAGS_MODEL | FLAGS_INSPECT | FLAGS_JSON, command_inspect},
    {"targets", "[--json]", "List the CPUs that --target can name.", FLAGS_JSON, command_targets},
    {"ops", "", "List the supported operators.", 0, command_ops},
    {"serve", "MODEL [options]", "Answer calls on standard input, for the Python package.",
     FLAGS_MODEL | FLAGS_OUTPUT | FLAGS_EXECUTE | FLAGS_SERVE, command_serve},
};

static void print_overview(FILE *stream)
{
    fprintf(stream, "Ingot compiles a PyTorch model into a static library and a C header.\n\n"
                    "usage: ingot COMMAND [options]\n\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (commands[i].run != command_serve)
            fprintf(stream, "  %-10s%s\n", commands[i].name, commands[i].summary);
    fprintf(stream, "\n`ingot COMMAND --help` lists a command's options, and `ingot --version` the "
                    "versions.\nThe exit status is 0, 1 for a problem in the model or a file, or 2 "
                    "for usage.\n");
}

static void run_command(void *data)
{
    Request *request = data;
    begin_tuning(request);
    request->command->run(request);
    finish_tuning(request);
    if (fflush(stdout) != 0)
        fail(request->context, "cannot write to standard output: %s", strerror(errno));
}

static int dispatch(const Command *command, int count, char **arguments)
{
    Request request = {.context = context_create(), .command = command};
    request_parse(&request, count, arguments);
    Status status = context_try(request.context, run_command, &request);
    show_progress(&request.options, NULL);
    if (status != STATUS_OK) {
        fflush(stdout);
        fprintf(stderr, "%s\n", request.context->error);
    }
    context_destroy(request.context);
    return status == STATUS_OK ? 0 : EXIT_PROBLEM;
}

int main(int argc, char **argv)
{
    signal(SIGXFSZ, SIG_IGN); /* so that a file size limit is an error like a full disk */
    const char *word = argc > 1 ? argv[1] : "";
    if (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help")) {
        print_overview(stdout);
        return 0;
    }
    if (!strcmp(word, "--version")) {
        printf("ingot %s\nLLVM %s\nABI version %d\n.ingot format version %d\n", INGOT_VERSION,
               INGOT_LLVM_VERSION, INGOT_ABI_VERSION, INGOT_FILE_VERSION);
        return 0;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(commands[i].name, word))
            return dispatch(&commands[i], argc - 2, argv + 2);
    if (argc > 1)
        fprintf(stderr, "error: there is no command '%s'\n\n", word);
    print_overview(stderr);
    return EXIT_USAGE;
}
