/* Builds the runner in a scratch folder with the target's C compiler, exactly as a user would link
 * the archive. Each call is one run of it, which finds its request in that folder. */
#include "execute/emulator.h"

#include "library/describe.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void add_words(Context *context, StringList *command, const char *words)
{
    char *rest = format_string(context, "%s", words);
    for (const char *word; (word = strsep(&rest, " "));)
        if (*word)
            PUSH(context, *command, word);
}

/* In a forked child. posix_spawn can change folder only from glibc 2.29 on. */
static NORETURN void become_program(const char *folder, const char *log, const char **arguments,
                                    int complaints)
{
    int input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int output = open(log, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (input >= 0 && output >= 0 && dup2(input, STDIN_FILENO) >= 0 &&
        dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0 && chdir(folder) == 0)
        execvp(arguments[0], (char *const *)arguments);
    int error = errno;
    _exit(write(complaints, &error, sizeof error) < 0 ? 126 : 127);
}

/* Fails with `too_big`, unless that is NULL, if the program says that memory was short. */
static void run_program(Context *context, const char *folder, StringList command, const char *job,
                        const char *too_big)
{
    const char *program = command.items[0], *log = path_join(context, folder, "log");
    const char **arguments = NEW_ARRAY(context, const char *, command.count + 1);
    memcpy(arguments, command.items, (size_t)command.count * sizeof *arguments);
    /* The child reports a failure to start through a pipe that a successful exec closes. */
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        fail(context, "cannot %s: %s", job, strerror(errno));
    pid_t child = fork();
    if (child == 0)
        become_program(folder, log, arguments, ends[1]);
    int error = child < 0 ? errno : 0;
    close(ends[1]);
    if (child > 0 && read(ends[0], &error, sizeof error) == sizeof error)
        waitpid(child, NULL, 0);
    close(ends[0]);
    if (error)
        fail(context, "cannot %s: %s: %s. tools/setup installs the cross compilers and QEMU.", job,
             program, strerror(error));
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    if (WIFEXITED(status) && WEXITSTATUS(status) == 0)
        return;
    const char *said = (const char *)file_read(context, log).data;
    if (too_big && (strstr(said, "overflowed by") || strstr(said, "not enough memory")))
        fail(context, "%s", too_big);
    fail(context, "cannot %s: %s %s\n%.2000s", job, program,
         WIFEXITED(status) ? "failed" : strsignal(WTERMSIG(status)), said);
}

static const char *too_big_text(const Library *library, const Target *target)
{
    Context *context = library->context;
    const Figures *f = &library->figures;
    return format_string(context,
                         "the model does not fit the board on which QEMU runs %s, %s: it needs %s "
                         "of flash, and %s of RAM beside its inputs and outputs. `ingot compile` "
                         "still builds it, and --reference runs it. --quantize, --weights or "
                         "--ram-limit need less.",
                         target->label, target->board, bytes_text(context, f->flash),
                         bytes_text(context, f->arena + f->state));
}

static void add_embedded(Outputs *outputs, Context *context, const char *folder, const char *path)
{
    outputs_add_embedded(outputs, path_join(context, folder, strrchr(path, '/') + 1), path);
}

static void write_sources(const Library *library, const Target *target, const char *folder)
{
    static const char *const sources[] = {
        "runtime/harness/harness.h", "runtime/harness/harness.c", "runtime/harness/runner.c",
        "runtime/ingot_pool.h",      "targets/boards/startup.c",  "targets/boards/cortex_m.ld"};
    Context *context = library->context;
    Outputs *outputs = outputs_new(context);
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        add_embedded(outputs, context, folder, sources[i]);
    if (target->board)
        add_embedded(outputs, context, folder,
                     format_string(context, "targets/boards/%s.ld", target->board));
    outputs_add_embedded(outputs, path_join(context, folder, "counter.so"), "counter.so");
    const char *header = header_text(library);
    outputs_add(outputs, path_join(context, folder, "model.h"), header, strlen(header));
    Image archive = archive_image(library);
    image_write(&archive, outputs_open(outputs, path_join(context, folder, "model.a")));
    outputs_commit(outputs);
}

static StringList build_command(const Library *library, const Target *target)
{
    Context *context = library->context;
    StringList command = {0};
    add_words(
        context, &command,
        format_string(context,
                      "%s %s -O1 -include model.h -DMODEL=%s_MODEL -o runner runner.c harness.c",
                      target->c_compiler, target->c_flags, upper_case(context, library->name)));
    add_words(context, &command, "model.a");
    add_words(context, &command, target->board ? target->link_flags : "-static -pthread");
    return command;
}

Emulator emulator_prepare(const Library *library, Counting counting)
{
    Context *context = library->context;
    const Target *target = &library_compilation(library)->target;
    bool is_native = !counting && target_runs_on_host(context, target);
    if (!target->c_compiler ||
        !(is_native || (target->emulator && (target->board || target->emulator_cpu))))
        fail(context,
             "this machine cannot run code for %s, and no emulator is known for it. It can "
             "still be compiled, and --reference runs the model without it.",
             target->label);
    if (library->options->schedule.uses_xnnpack)
        fail(context, "a library with --kernels xnnpack runs only on its own kind of machine. To "
                      "check it there, compile with --with-bench");
    Emulator emulator = {.folder = scratch_folder(context)};
    emulator.too_big = target->board ? too_big_text(library, target) : NULL;
    write_sources(library, target, emulator.folder);
    show_progress(library->options, "link");
    StringList build = build_command(library, target);
    if (counting)
        PUSH(context, build, format_string(context, "-DCOUNTS=%d", counting));
    run_program(context, emulator.folder, build,
                format_string(context, "link the model for %s", target->name), emulator.too_big);
    show_progress(library->options, NULL);

    const char *command = "./runner";
    const char *qemu = counting
                           ? format_string(context, "%s -plugin ./counter.so -d plugin -D counts",
                                           target->emulator)
                           : target->emulator;
    if (target->board)
        command = format_string(context,
                                "%s -M %s %s -display none -monitor none -serial none -nic none "
                                "-semihosting -kernel runner",
                                qemu, target->board, target->board_flags);
    else if (!is_native)
        command = format_string(context, "%s -cpu %s runner", qemu, target->emulator_cpu);
    add_words(context, &emulator.command, command);
    return emulator;
}

Bytes emulator_call(const Emulator *emulator, Context *call, Bytes request)
{
    Outputs *outputs = outputs_new(call);
    outputs_add(outputs, path_join(call, emulator->folder, "request"), request.data,
                request.length);
    outputs_commit(outputs);
    run_program(call, emulator->folder, emulator->command, "run the model", emulator->too_big);
    return file_read(call, path_join(call, emulator->folder, "response"));
}
