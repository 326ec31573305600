/* Each archive is closed at once, since there may be more of them than a process can hold open. */
#include "formats/npz.h"

#include "formats/zip_file.h"

#include <string.h>

typedef struct {
    Context *context, *archive; /* the second holds the open file */
    const char *path;
    NpzArrays arrays;
} Extraction;

bool is_zip(Bytes file)
{
    return file.length >= 2 && !memcmp(file.data, "PK", 2);
}

static void extract_arrays(void *data)
{
    Extraction *e = data;
    ZipFile *file = zip_file_open(e->archive, e->path);
    const char *member;
    for (int64_t i = 0; (member = zip_file_name(file, i)); i++) {
        const char *dot = strrchr(member, '.');
        if (!dot || strcmp(dot, ".npy") != 0)
            continue;
        size_t length;
        const char *bytes = zip_file_read(file, member, PTRDIFF_MAX, &length);
        PUSH(e->context, e->arrays,
             (NpzArray){format_string(e->context, "%.*s", (int)(dot - member), member),
                        {duplicate(e->context, bytes, length + 1, 1), length}});
    }
    if (!e->arrays.count)
        fail(e->archive, "this zip file holds no NumPy array%s; use numpy.save or numpy.savez",
             zip_file_find(file, "data.pkl") ? ", as it is from torch.save" : "");
}

NpzArrays npz_read(Context *context, const char *path)
{
    Extraction e = {.context = context, .archive = context_create(), .path = path};
    e.archive->subject = path;
    const char *error = context_try(e.archive, extract_arrays, &e) == STATUS_OK
                            ? NULL
                            : format_string(context, "%s", e.archive->error);
    context_destroy(e.archive);
    if (error)
        fail_verbatim(context, error);
    return e.arrays;
}
