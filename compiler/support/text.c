#include "support/text.h"

#include <stdio.h>
#include <string.h>

Text text_new(Context *context)
{
    enum { FIRST_CAPACITY = 64 };
    return (Text){context, allocate(context, FIRST_CAPACITY, 1), 0, FIRST_CAPACITY};
}

static void reserve(Text *text, size_t extra_bytes)
{
    if (text->length + extra_bytes < text->capacity)
        return;
    text->capacity = 2 * text->capacity + extra_bytes;
    text->data = memcpy(allocate(text->context, text->capacity, 1), text->data, text->length);
}

void text_append(Text *text, const void *bytes, size_t length)
{
    reserve(text, length);
    if (length)
        memcpy(text->data + text->length, bytes, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void text_print(Text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    ASSERT(length >= 0);

    reserve(text, (size_t)length);
    va_start(arguments, format);
    vsnprintf(text->data + text->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

const char *shell_quoted(Context *context, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./";
    if (!word[strspn(word, plain)])
        return word;
    Text text = text_new(context);
    for (; *word; word++)
        text_print(&text, *word == '\'' ? "'\\'%c" : "%c", *word);
    return format_string(context, "'%s'", text.data);
}
