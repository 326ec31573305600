/* Finds a node's place in the user's model, from the Python stack and the module stack that
 * torch.export recorded. */
#include "import/pt2/reader.h"

#include <stdlib.h>
#include <string.h>

/* A frame is `File "NAME", line N, in FUNCTION`, and the line of code may follow. */
static bool parse_frame(Context *context, const char *frame, Location *location)
{
    const char *file = frame + strlen("File \"");
    size_t length = strcspn(file, "\"\n");
    const char *marker = "\", line ";
    if (strncmp(file + length, marker, strlen(marker)) != 0)
        return false;
    char *rest;
    long line = strtol(file + length + strlen(marker), &rest, 10);
    rest += strcspn(rest, "\n");
    rest += strspn(rest, "\n ");
    int code_length = strncmp(rest, "File \"", strlen("File \"")) ? (int)strcspn(rest, "\n") : 0;
    *location = (Location){.file = format_string(context, "%.*s", (int)length, file),
                           .line = line > 0 && line <= INT32_MAX ? (int)line : 0,
                           .code = format_string(context, "%.*s", code_length, rest)};
    return true;
}

static bool is_inside_pytorch(const Location *location)
{
    return strstr(location->file, "/torch/") || location->file[0] == '<';
}

/* The innermost frame outside PyTorch is the one that the user can act on. */
static Location choose_frame(Context *context, const char *trace)
{
    Location best = {0};
    for (const char *line = trace; *(line += strspn(line, "\n ")); line += strcspn(line, "\n")) {
        Location frame;
        if (!strncmp(line, "File \"", strlen("File \"")) && parse_frame(context, line, &frame) &&
            (!best.file || is_inside_pytorch(&best) || !is_inside_pytorch(&frame)))
            best = frame;
    }
    return best;
}

/* The stack is "KEY,PATH,TYPE;KEY,PATH,TYPE...", innermost last. */
static const char *innermost_module(Context *context, const char *stack)
{
    const char *entry = strrchr(stack, ';');
    const char *start = strchr(entry ? entry : stack, ',');
    const char *end = strrchr(stack, ',');
    if (!start || end <= start + 1 || strstr(start, "_empty_nn_module_stack"))
        return NULL;
    return format_string(context, "%.*s", (int)(end - start - 1), start + 1);
}

const Location *pt2_location(Reader *reader, const json_t *node)
{
    Context *context = reader->context;
    json_t *metadata = json_object_get(node, "metadata");
    const char *trace = json_string_value(json_object_get(metadata, "stack_trace"));
    const char *stack = json_string_value(json_object_get(metadata, "nn_module_stack"));
    Location found = choose_frame(context, trace ? trace : "");
    found.module = innermost_module(context, stack ? stack : "");
    if (!found.file && !found.module)
        return NULL;

    const char *key = format_string(context, "%s:%d:%s", found.file ? found.file : "", found.line,
                                    found.module ? found.module : "");
    const Location *location = table_get_string(reader->locations, key);
    if (!location) {
        location = duplicate(context, &found, 1, sizeof found);
        table_set_string(reader->locations, key, location);
    }
    return location;
}
