/* A sample lists the members of a .pt2 or an .ingot file, each as "NAME\nCONTENT\n==member==\n".
 * They are zipped here, because a checksum would stop nearly every change to a real archive. */
#include "harness.h"

#include <string.h>
#include <zip.h>

static void add_members(const Sample *sample, zip_t *archive)
{
    static const char separator[] = "\n==member==\n";
    const char *at = sample->bytes;
    const char *end = at + sample->length;
    const char *stop;
    while ((stop = memmem(at, (size_t)(end - at), separator, strlen(separator)))) {
        const char *newline = memchr(at, '\n', (size_t)(stop - at));
        if (newline) {
            const char *name = format_string(sample->context, "%.*s", (int)(newline - at), at);
            zip_source_t *content =
                zip_source_buffer(archive, newline + 1, (zip_uint64_t)(stop - newline - 1), 0);
            zip_int64_t index = zip_file_add(archive, name, content, 0);
            if (index < 0)
                zip_source_free(content);
            else
                zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0);
        }
        at = stop + strlen(separator);
    }
}

void try_sample(const Sample *sample)
{
    zip_source_t *memory = zip_source_buffer_create(NULL, 0, 0, NULL);
    zip_t *archive = zip_open_from_source(memory, ZIP_TRUNCATE, NULL);
    ASSERT(archive);
    zip_source_keep(memory);
    add_members(sample, archive);
    if (zip_close(archive))
        zip_discard(archive);

    zip_stat_t status = {0};
    zip_int64_t length = 0;
    char *bytes = NULL;
    if (!zip_source_stat(memory, &status) && !zip_source_open(memory)) {
        bytes = allocate(sample->context, status.size, 1);
        length = zip_source_read(memory, bytes, status.size);
        zip_source_close(memory);
    }
    zip_source_free(memory);
    if (length > 0)
        try_model(sample->context, bytes, (size_t)length);
}
