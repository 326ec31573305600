/* Finds an embedded file. kernels/embed.cmake writes the table. */
#include "support/embedded.h"

#include <string.h>

const EmbeddedFile *embedded_file(const char *path)
{
    for (const EmbeddedFile *file = embedded_files; file->path; file++)
        if (strcmp(file->path, path) == 0)
            return file;
    return NULL;
}

void append_embedded_source(Text *text, const char *path)
{
    for (const char *line = embedded_file(path)->bytes; *line;) {
        size_t length = strcspn(line, "\n") + 1;
        if (strncmp(line, "#include \"", strlen("#include \"")) != 0)
            text_append(text, line, length);
        line += length;
    }
    text_print(text, "\n");
}
