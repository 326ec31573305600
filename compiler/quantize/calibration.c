/* A .npz file holds every input of a sample, by name or by position. The other kinds hold one. */
#include "quantize/calibration.h"

#include "import/input_files.h"
#include "support/files.h"

#include <dirent.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

enum { MAX_FOLDER_DEPTH = 8 };

typedef LIST(const char *) PathList;

static bool has_suffix(const char *path, const char *suffix)
{
    const char *dot = strrchr(path, '.');
    return dot && !strcasecmp(dot, suffix);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static void list_samples(Context *context, const char *folder, int depth, PathList *paths)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, alphasort);
    if (count < 0)
        fail(context, "cannot read the calibration folder %s: %s", folder, strerror(errno));
    PathList found = {0};
    for (int i = 0; i < count; i++) {
        PUSH(context, found, path_join(context, folder, entries[i]->d_name));
        free(entries[i]);
    }
    free((void *)entries);
    for (int i = 0; i < found.count; i++) {
        const char *path = found.items[i];
        struct stat status;
        if (!stat(path, &status) && S_ISDIR(status.st_mode) && depth < MAX_FOLDER_DEPTH)
            list_samples(context, path, depth + 1, paths);
        else if (has_suffix(path, ".npy") || has_suffix(path, ".npz") || has_suffix(path, ".wav"))
            PUSH(context, *paths, path);
    }
}

static Array *read_sample(Context *context, const Function *function, const char *path)
{
    int count = function->inputs.count;
    Array *inputs = inputs_read(context, function, path);
    if (!inputs)
        fail(context, "%s: the model takes %d inputs; save each sample with numpy.savez", path,
             count);
    for (int i = 0; i < count; i++)
        for (int64_t k = 0, end = dtype_is_float(inputs[i].dtype) ? array_count(&inputs[i]) : 0;
             k < end; k++)
            if (isnan(scalar_load(inputs[i].dtype, inputs[i].data, k).real))
                fail(context, "%s: input '%s' holds NaN", path, function->inputs.items[i].name);
    return inputs;
}

SampleList calibration_read(Context *context, const Function *function, const char *folder)
{
    PathList paths = {0};
    list_samples(context, folder, 0, &paths);
    if (!paths.count)
        fail(context, "the calibration folder %s has no .npy, .npz or .wav files", folder);
    SampleList samples = {0};
    for (int i = 0; i < paths.count; i++)
        PUSH(context, samples,
             (CalibrationSample){.name = paths.items[i],
                                 .inputs = read_sample(context, function, paths.items[i])});
    return samples;
}
