/* Turns LLVM's fatal errors and crashes into a message and status 1. No output has been opened
 * while LLVM runs, so there is nothing to clean up. */
#include "target/machine.h"

#include <llvm-c/ErrorHandling.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT};

/* Handlers take no argument. NULL outside a guard. */
static const char *guarded_triple;
static int error_stream; /* machine_check() redirects the usual one */

static NORETURN void give_up(const char *reason)
{
    const char *parts[] = {"error: LLVM cannot generate code for ", guarded_triple, ": ", reason,
                           "\n"};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (write(error_stream, parts[i], strlen(parts[i])) < 0)
            break;
    _exit(1);
}

static void on_crash(int number)
{
    give_up(number == SIGABRT ? "it aborted" : "it crashed");
}

void machine_guard(Context *context, const char *triple, void (*body)(void *), void *argument)
{
    if (guarded_triple) {
        body(argument);
        return;
    }
    static char spare_stack[1 << 16]; /* for when LLVM's recursion has used up the real one */
    stack_t stack = {.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, old_stack;
    struct sigaction action = {.sa_handler = on_crash, .sa_flags = SA_ONSTACK};
    struct sigaction old_actions[COUNT_OF(crashes)];
    guarded_triple = triple;
    error_stream = dup(STDERR_FILENO);
    sigaltstack(&stack, &old_stack);
    for (size_t i = 0; i < COUNT_OF(crashes); i++)
        sigaction(crashes[i], &action, &old_actions[i]);
    LLVMInstallFatalErrorHandler(give_up);

    Status status = context_try(context, body, argument);

    LLVMResetFatalErrorHandler();
    for (size_t i = 0; i < COUNT_OF(crashes); i++)
        sigaction(crashes[i], &old_actions[i], NULL);
    sigaltstack(&old_stack, NULL);
    close(error_stream);
    guarded_triple = NULL;
    if (status != STATUS_OK)
        fail_verbatim(context, context->error);
}
