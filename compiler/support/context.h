/* A Context owns everything that one compilation allocates, and carries its failure.
 *
 * A problem in the user's model calls fail(), which records a message and unwinds to the nearest
 * context_try(). Nothing leaks on the way: memory comes from the context, and any other resource
 * is registered with context_defer(). A bug of ours is an ASSERT. */
#ifndef INGOT_SUPPORT_CONTEXT_H
#define INGOT_SUPPORT_CONTEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define NORETURN __attribute__((noreturn))
#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))
#define ASSERT(condition) ((condition) ? (void)0 : assertion_failed(#condition, __FILE__, __LINE__))
#define UNREACHABLE() assertion_failed("unreachable", __FILE__, __LINE__)

typedef enum { STATUS_OK, STATUS_FAILED } Status;

/* A place in the user's model. Any string may be NULL, and `line` may be 0. */
typedef struct Location {
    const char *file;
    int line;
    const char *code;   /* the text of that line */
    const char *module; /* such as "encoder.layers.0.attention" */
} Location;

typedef struct Context {
    const Location *location; /* what fail() blames; may be NULL */
    const char *subject;      /* what fail() names first, such as an operator; may be NULL */
    const char *error;        /* after STATUS_FAILED: the whole message, no final newline */
    struct SizeTable *sizes;
    struct ContextInternals *internals;
} Context;

Context *context_create(void);
void context_destroy(Context *context);

/* Runs `body`, and returns STATUS_FAILED if it called fail(). Calls may nest. */
Status context_try(Context *context, void (*body)(void *), void *argument);

/* Calls `release` when the context is destroyed, last registered first. */
void context_defer(Context *context, void (*release)(void *), void *resource);

/* "FILE:LINE: error: SUBJECT: message", then the line of code and its module where known. */
NORETURN void fail(Context *context, const char *format, ...) PRINTF_LIKE(2);
/* Fails with a message that is already complete, such as an earlier `context->error`. */
NORETURN void fail_verbatim(Context *context, const char *message);
/* Prints a warning in the form of fail()'s message to standard error, unless it has already. */
void warn(Context *context, const char *format, ...) PRINTF_LIKE(2);
NORETURN void assertion_failed(const char *condition, const char *file, int line);

/* Zeroed memory that lives as long as the context. Fails if there is none. */
void *allocate(Context *context, size_t count, size_t element_bytes);
void *duplicate(Context *context, const void *data, size_t count, size_t element_bytes);
char *format_string(Context *context, const char *format, ...) PRINTF_LIKE(2);
char *format_string_list(Context *context, const char *format, va_list arguments);

#define NEW(context, Type) ((Type *)allocate(context, 1, sizeof(Type)))
#define NEW_ARRAY(context, Type, count) ((Type *)allocate(context, (size_t)(count), sizeof(Type)))

/* A growable array in the context's memory. Zero is empty. PUSH may move the items. */
#define LIST(Type)    \
    struct {          \
        Type *items;  \
        int count;    \
        int capacity; \
    }
#define PUSH(context, list, ...)                                                                \
    do {                                                                                        \
        __typeof__(*(list).items) pushed_item = __VA_ARGS__;                                    \
        (list).items = (__typeof__((list).items))list_reserve(context, (void *)(list).items,    \
                                                              (list).count, &(list).capacity,   \
                                                              sizeof(__typeof__(pushed_item))); \
        (list).items[(list).count++] = pushed_item;                                             \
    } while (0)
void *list_reserve(Context *context, void *items, int count, int *capacity, size_t item_bytes);

static inline int64_t min_int(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max_int(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t divide_up(int64_t a, int64_t b)
{
    return a / b + (a % b != 0);
}

static inline int64_t round_up(int64_t a, int64_t multiple)
{
    return divide_up(a, multiple) * multiple;
}

#endif
