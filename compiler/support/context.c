/* The bump allocator and the unwinding behind context.h. */
#include "support/context.h"

#include <limits.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CHUNK_BYTES = 1 << 20, ALIGNMENT = 16 };

typedef struct Chunk {
    _Alignas(ALIGNMENT) struct Chunk *previous;
} Chunk;

typedef struct Cleanup {
    struct Cleanup *previous;
    void (*release)(void *);
    void *resource;
} Cleanup;

struct ContextInternals {
    Chunk *chunks;
    char *free_start;
    size_t free_bytes;
    Cleanup *cleanups;
    jmp_buf *handler;
};

Context *context_create(void)
{
    Context *context = calloc(1, sizeof *context);
    ASSERT(context);
    context->internals = calloc(1, sizeof *context->internals);
    ASSERT(context->internals);
    return context;
}

void context_destroy(Context *context)
{
    for (Cleanup *cleanup = context->internals->cleanups; cleanup; cleanup = cleanup->previous)
        cleanup->release(cleanup->resource);
    for (Chunk *chunk = context->internals->chunks, *previous; chunk; chunk = previous) {
        previous = chunk->previous;
        free(chunk);
    }
    free(context->internals);
    free(context);
}

Status context_try(Context *context, void (*body)(void *), void *argument)
{
    jmp_buf handler;
    jmp_buf *outer = context->internals->handler;
    const Location *location = context->location;
    const char *subject = context->subject;

    context->internals->handler = &handler;
    if (setjmp(handler)) {
        context->internals->handler = outer;
        context->location = location;
        context->subject = subject;
        return STATUS_FAILED;
    }
    body(argument);
    context->internals->handler = outer;
    return STATUS_OK;
}

void context_defer(Context *context, void (*release)(void *), void *resource)
{
    Cleanup *cleanup = NEW(context, Cleanup);
    *cleanup = (Cleanup){context->internals->cleanups, release, resource};
    context->internals->cleanups = cleanup;
}

void fail_verbatim(Context *context, const char *message)
{
    context->error = message;
    if (!context->internals->handler) {
        fprintf(stderr, "%s\n", message);
        abort();
    }
    longjmp(*context->internals->handler, 1);
}

static const char *diagnostic(Context *context, const char *kind, const char *message)
{
    const Location *at = context->location;
    if (context->subject)
        message = format_string(context, "%s: %s", context->subject, message);
    message = format_string(context, "%s: %s", kind, message);
    if (at && at->file && at->line)
        message = format_string(context, "%s:%d: %s", at->file, at->line, message);
    else if (at && at->file)
        message = format_string(context, "%s: %s", at->file, message);
    if (at && at->code && *at->code)
        message = format_string(context, "%s\n    %s", message, at->code);
    if (at && at->module && *at->module)
        message = format_string(context, "%s\n    in %s", message, at->module);
    return message;
}

void fail(Context *context, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *message = format_string_list(context, format, arguments);
    va_end(arguments);
    fail_verbatim(context, diagnostic(context, "error", message));
}

void warn(Context *context, const char *format, ...)
{
    /* For the process, like the stream: one command may compile a model in several contexts. */
    static Context *lasting;
    static LIST(const char *) given;

    va_list arguments;
    va_start(arguments, format);
    const char *message = format_string_list(context, format, arguments);
    va_end(arguments);
    message = diagnostic(context, "warning", message);
    for (int i = 0; i < given.count; i++)
        if (!strcmp(given.items[i], message))
            return;
    lasting = lasting ? lasting : context_create();
    PUSH(lasting, given, format_string(lasting, "%s", message));
    fprintf(stderr, "%s%s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", message);
}

void assertion_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "ingot: internal error at %s:%d: %s\nThis is a bug in Ingot.\n", file, line,
            condition);
    abort();
}

static char *new_chunk(Context *context, size_t bytes)
{
    Chunk *chunk = calloc(1, sizeof *chunk + bytes);
    if (!chunk)
        fail_verbatim(context, "error: out of memory");
    chunk->previous = context->internals->chunks;
    context->internals->chunks = chunk;
    return (char *)(chunk + 1);
}

void *allocate(Context *context, size_t count, size_t element_bytes)
{
    struct ContextInternals *pool = context->internals;
    size_t bytes;
    if (__builtin_mul_overflow(count, element_bytes, &bytes) || bytes > PTRDIFF_MAX / 2)
        fail_verbatim(context, "error: out of memory");
    bytes = bytes ? (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT : ALIGNMENT;
#if defined(__SANITIZE_ADDRESS__) || defined(INGOT_SANITIZE)
    return new_chunk(context, bytes); /* so that each object has its own red zones */
#endif
    if (bytes > CHUNK_BYTES / 8)
        return new_chunk(context, bytes);
    if (bytes > pool->free_bytes) {
        pool->free_start = new_chunk(context, CHUNK_BYTES);
        pool->free_bytes = CHUNK_BYTES;
    }
    pool->free_start += bytes;
    pool->free_bytes -= bytes;
    return pool->free_start - bytes;
}

void *duplicate(Context *context, const void *data, size_t count, size_t element_bytes)
{
    void *copy = allocate(context, count, element_bytes);
    if (count)
        memcpy(copy, data, count * element_bytes);
    return copy;
}

char *format_string_list(Context *context, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    ASSERT(length >= 0);
    char *string = allocate(context, (size_t)length + 1, 1);
    vsnprintf(string, (size_t)length + 1, format, arguments);
    return string;
}

char *format_string(Context *context, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *string = format_string_list(context, format, arguments);
    va_end(arguments);
    return string;
}

void *list_reserve(Context *context, void *items, int count, int *capacity, size_t item_bytes)
{
    if (count < *capacity)
        return items;
    if (count > INT_MAX / 2)
        fail_verbatim(context, "error: out of memory");
    *capacity = count ? 2 * count : 4;
    void *larger = allocate(context, (size_t)*capacity, item_bytes);
    if (count)
        memcpy(larger, items, (size_t)count * item_bytes);
    return larger;
}
