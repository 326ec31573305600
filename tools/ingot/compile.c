/* `ingot compile`: writes the library, its header and its report. */
#include "print.h"
#include "session.h"

void command_compile(const Request *request)
{
    Context *context = request->context;
    const char *folder = request->output_folder;
    if (!folder)
        usage_error(request, "compile needs -o DIR");
    if (!request->with_bench && !request->tuning_path &&
        (request->inputs.count || request->sizes.count || request->entry))
        usage_error(request, "--input, --size and --entry are for --with-bench or --tune");
    const Library *library = library_build(context, &request->options);
    check_quantization(request, library, library_compilation(library));
    const char *bench = request->with_bench ? device_bench_text(request, library) : NULL;
    show_progress(&request->options, "write");
    Outputs *outputs = outputs_new(context);
    library_write(library, outputs, folder);
    if (request->with_pool)
        outputs_add_embedded(outputs, path_join(context, folder, "ingot_pool.h"),
                             "runtime/ingot_pool.h");
    if (bench) {
        const char *name = format_string(context, "%s_bench.c", library->name);
        fputs(bench, outputs_open(outputs, path_join(context, folder, name)));
    }
    outputs_commit(outputs);
    show_progress(&request->options, NULL);
    if (request->is_quiet)
        return;
    print_summary(library);
    printf("Wrote %s, %s.h and %s.json in %s\n", library_file_name(library), library->name,
           library->name, folder);
}
