/* Zip archives through libzip, which checks each member's CRC as it reads the last byte. */
#include "formats/zip_file.h"

#include <inttypes.h>
#include <string.h>
#include <zip.h>

/* Deflate cannot shrink data further, so a member that claims more is damaged. */
enum { LARGEST_RATIO = 1100 };

struct ZipFile {
    Context *context;
    zip_t *archive;
};

static void close_archive(void *archive)
{
    zip_discard(archive);
}

ZipFile *zip_file_open(Context *context, const char *path)
{
    int code = 0;
    ZipFile *file = NEW(context, ZipFile);
    *file = (ZipFile){context, zip_open(path, ZIP_RDONLY, &code)};
    if (!file->archive) {
        zip_error_t error;
        zip_error_init_with_code(&error, code);
        const char *reason = format_string(context, "%s", zip_error_strerror(&error));
        zip_error_fini(&error);
        fail(context,
             "the file starts as a zip archive, but is truncated or damaged (%s). Copy or save "
             "it again",
             reason);
    }
    context_defer(context, close_archive, file->archive);
    return file;
}

ZipFile *zip_file_open_bytes(Context *context, const void *bytes, size_t length)
{
    ZipFile *file = NEW(context, ZipFile);
    zip_source_t *source = zip_source_buffer_create(bytes, length, 0, NULL);
    *file = (ZipFile){context, source ? zip_open_from_source(source, ZIP_RDONLY, NULL) : NULL};
    if (!file->archive) {
        zip_source_free(source);
        fail(context, "an archive inside the file is damaged");
    }
    context_defer(context, close_archive, file->archive);
    return file;
}

const char *zip_file_find(const ZipFile *file, const char *name)
{
    const char *best = NULL;
    size_t length = strlen(name);
    zip_int64_t count = zip_get_num_entries(file->archive, 0);
    for (zip_int64_t i = 0; i < count; i++) {
        const char *member = zip_get_name(file->archive, (zip_uint64_t)i, 0);
        if (!member || strlen(member) < length)
            continue;
        const char *tail = member + strlen(member) - length;
        if (!strcmp(tail, name) && (tail == member || tail[-1] == '/') &&
            (!best || strlen(member) < strlen(best)))
            best = member;
    }
    return best;
}

const char *zip_file_name(const ZipFile *file, int64_t index)
{
    return zip_get_name(file->archive, (zip_uint64_t)index, 0);
}

bool zip_file_has(const ZipFile *file, const char *name)
{
    return zip_name_locate(file->archive, name, 0) >= 0;
}

char *zip_file_read(ZipFile *file, const char *name, size_t limit_bytes, size_t *length)
{
    Context *context = file->context;
    zip_stat_t status;
    if (zip_stat(file->archive, name, 0, &status))
        fail(context, "the archive lacks %s", name);
    if (status.size > limit_bytes)
        fail(context, "%s has %" PRIu64 " bytes, and the limit is %zu", name, status.size,
             limit_bytes);
    if (status.comp_method <= ZIP_CM_DEFLATE && status.size / LARGEST_RATIO > status.comp_size)
        fail(context, "%s is damaged in the archive: its length is wrong", name);

    char *bytes = allocate(context, status.size + 1, 1);
    zip_file_t *member = zip_fopen_index(file->archive, status.index, 0);
    if (!member)
        fail(context, "cannot read %s from the archive: %s", name, zip_strerror(file->archive));
    size_t done = 0;
    zip_int64_t step;
    while ((step = zip_fread(member, bytes + done, status.size + 1 - done)) > 0)
        done += (size_t)step;
    const char *reason =
        step < 0 ? format_string(context, "%s", zip_file_strerror(member)) : "its length is wrong";
    zip_fclose(member);
    if (step < 0 || done != status.size)
        fail(context, "%s is damaged in the archive: %s", name, reason);
    *length = done;
    return bytes;
}
