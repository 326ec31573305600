/* A growing string or byte buffer in a context's memory. `data` always ends in a NUL that
 * `length` does not count. */
#ifndef INGOT_SUPPORT_TEXT_H
#define INGOT_SUPPORT_TEXT_H

#include "support/context.h"

typedef struct Text {
    Context *context;
    char *data;
    size_t length;
    size_t capacity;
} Text;

typedef LIST(const char *) StringList;

Text text_new(Context *context);
void text_append(Text *text, const void *bytes, size_t length);
void text_print(Text *text, const char *format, ...) PRINTF_LIKE(2);

/* The word as a user would type it in a shell. */
const char *shell_quoted(Context *context, const char *word);

#endif
