/* An output is written to a file with no name where the system allows, so that an interrupt leaves
 * nothing behind, and all are renamed into place only once all are whole. */
#include "support/files.h"

#include "support/embedded.h"
#include "support/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const char *path, *temporary;
    FILE *stream;
    bool is_named; /* whether `temporary` exists */
} Output;

struct Outputs {
    Context *context;
    LIST(Output) files;
};

static void close_stream(void *stream)
{
    fclose(stream);
}

Bytes file_read(Context *context, const char *path)
{
    FILE *stream = fopen(path, "rb");
    if (!stream)
        fail(context, "cannot read %s: %s", path, strerror(errno));
    struct stat status;
    if (fstat(fileno(stream), &status) == 0 && S_ISCHR(status.st_mode)) {
        close_stream(stream);
        fail(context, "cannot read %s: it is a device", path);
    }
    Text text = text_new(context);
    char block[1 << 16];
    while (!feof(stream) && !ferror(stream))
        text_append(&text, block, fread(block, 1, sizeof block, stream));
    int error = ferror(stream) ? errno : 0;
    close_stream(stream);
    if (error)
        fail(context, "cannot read %s: %s", path, strerror(error));
    return (Bytes){(const uint8_t *)text.data, text.length};
}

static void discard_outputs(void *resource)
{
    Outputs *outputs = resource;
    for (int i = 0; i < outputs->files.count; i++) {
        Output *file = &outputs->files.items[i];
        close_stream(file->stream);
        if (file->is_named)
            unlink(file->temporary);
    }
    outputs->files.count = 0;
}

Outputs *outputs_new(Context *context)
{
    Outputs *outputs = NEW(context, Outputs);
    outputs->context = context;
    context_defer(context, discard_outputs, outputs);
    return outputs;
}

/* Returns the folder that holds `path`. */
static const char *make_parents(Context *context, const char *path)
{
    char *prefix = format_string(context, "%s", path);
    const char *folder = path[0] == '/' ? "/" : ".";
    for (char *slash = strchr(prefix + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(prefix, 0777) != 0 && errno != EEXIST && access(prefix, F_OK) != 0)
            fail(context, "cannot make the folder %s: %s", prefix, strerror(errno));
        folder = format_string(context, "%s", prefix);
        *slash = '/';
    }
    return folder;
}

FILE *outputs_open(Outputs *outputs, const char *path)
{
    Context *context = outputs->context;
    const char *folder = make_parents(context, path);
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        fail(context, "cannot write %s: it is a folder", path);
    Output file = {.path = path};
    file.temporary =
        format_string(context, "%s/.ingot-%d-%d", folder, (int)getpid(), outputs->files.count);
    int descriptor = -1;
#ifdef O_TMPFILE
    if (access("/proc/self/fd", X_OK) == 0)
        descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
#endif
    if (descriptor < 0) {
        descriptor = open(file.temporary, O_CREAT | O_TRUNC | O_WRONLY | O_CLOEXEC, 0666);
        file.is_named = true;
    }
    if (descriptor < 0 || !(file.stream = fdopen(descriptor, "wb")))
        fail(context, "cannot write %s: %s", path, strerror(errno));
    PUSH(context, outputs->files, file);
    return file.stream;
}

void outputs_add(Outputs *outputs, const char *path, const void *data, size_t length)
{
    fwrite(data, 1, length, outputs_open(outputs, path));
}

void outputs_add_embedded(Outputs *outputs, const char *path, const char *embedded_path)
{
    const EmbeddedFile *file = embedded_file(embedded_path);
    ASSERT(file);
    outputs_add(outputs, path, file->bytes, (size_t)(file->end - file->bytes));
}

static bool give_name(Output *file)
{
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fileno(file->stream));
    unlink(file->temporary);
    return linkat(AT_FDCWD, link, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) == 0;
}

/* Returns the file that could not be put in place, or NULL. */
static const Output *put_in_place(Outputs *outputs)
{
    Output *files = outputs->files.items;
    for (int i = 0; i < outputs->files.count; i++) {
        if (fflush(files[i].stream) != 0 || ferror(files[i].stream) ||
            (!files[i].is_named && !give_name(&files[i])))
            return &files[i];
        files[i].is_named = true;
    }
    for (int i = 0; i < outputs->files.count; i++) {
        if (rename(files[i].temporary, files[i].path) != 0)
            return &files[i];
        files[i].is_named = false;
    }
    return NULL;
}

void outputs_commit(Outputs *outputs)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    const Output *failed = put_in_place(outputs);
    int error = errno;
    discard_outputs(outputs);
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (failed)
        fail(outputs->context, "cannot write %s: %s", failed->path, strerror(error));
}

void scratch_folder_remove(void *path)
{
    DIR *folder = getenv("INGOT_KEEP_FILES") ? NULL : opendir(path);
    if (!folder)
        return;
    int descriptor = dirfd(folder);
    for (const struct dirent *entry; descriptor >= 0 && (entry = readdir(folder));)
        unlinkat(descriptor, entry->d_name, 0);
    closedir(folder);
    rmdir(path);
}

char *scratch_folder(Context *context)
{
    const char *parent = getenv("TMPDIR");
    char *path = format_string(context, "%s/ingot-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(path))
        fail(context, "cannot make the folder %s: %s", path, strerror(errno));
    context_defer(context, scratch_folder_remove, path);
    return path;
}

const char *path_join(Context *context, const char *folder, const char *name)
{
    size_t length = strlen(folder);
    return format_string(context, "%s%s%s", folder, length && folder[length - 1] != '/' ? "/" : "",
                         name);
}

uint64_t load_little(const uint8_t *at, int bytes)
{
    uint64_t value = 0;
    for (int i = 0; i < bytes; i++)
        value |= (uint64_t)at[i] << 8 * i;
    return value;
}

void store_little(uint8_t *at, int bytes, uint64_t value)
{
    for (int i = 0; i < bytes; i++)
        at[i] = (uint8_t)(value >> 8 * i);
}
