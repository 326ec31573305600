/* Brings linked objects into this process through the system's loader. */
#include "execute/load.h"

#include <dlfcn.h>
#include <string.h>

bool runs_in_process(const Library *library)
{
    const Target *target = &library_compilation(library)->target;
    return can_be_shared(target) && target_runs_on_host(library->context, target);
}

static void unload(void *handle)
{
    dlclose(handle);
}

void *load_members(Context *context, int count, const Member *members)
{
    char *folder = scratch_folder(context);
    const char *path = path_join(context, folder, "model.so");
    Image image = link_shared(context, count, members, "model.so", NULL);
    Outputs *outputs = outputs_new(context);
    image_write(&image, outputs_open(outputs, path));
    outputs_commit(outputs);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (handle) {
        scratch_folder_remove(folder); /* now, so that an interrupt leaves nothing behind */
        context_defer(context, unload, handle);
        return handle;
    }
    const char *problem = format_string(context, "%s", dlerror());
    fail(context, "cannot load the model: %s\n%s", problem,
         strstr(problem, "undefined symbol")
             ? "To supply a custom operator, name a shared object that defines it in LD_PRELOAD."
             : "TMPDIR must name a folder from which code may run.");
}

void *loaded_symbol(void *handle, const char *name)
{
    void *address = dlsym(handle, name);
    ASSERT(address);
    return address;
}

static void *exported(const Library *library, void *handle, const char *name)
{
    return loaded_symbol(handle, format_string(library->context, "%s_%s", library->name, name));
}

static void load_xnnpack_glue(Context *context)
{
    char *folder = scratch_folder(context);
    const char *path = path_join(context, folder, "xnnpack.so");
    Outputs *outputs = outputs_new(context);
    add_xnnpack_glue(context, outputs, path);
    outputs_commit(outputs);
    if (!dlopen(path, RTLD_NOW | RTLD_GLOBAL))
        fail(context, "cannot load XNNPACK: %s", dlerror());
    scratch_folder_remove(folder);
}

IngotModel load_model(const Library *library)
{
    if (library->options->schedule.uses_xnnpack)
        load_xnnpack_glue(library->context);
    void *handle = load_members(library->context, library->members.count, library->members.items);
    const char *init = format_string(library->context, "init_%s", library->tag);
    return (IngotModel){exported(library, handle, "descriptor"),
                        exported(library, handle, init),
                        exported(library, handle, "reset"),
                        exported(library, handle, "call"),
                        exported(library, handle, "call_arena_bytes"),
                        exported(library, handle, "error_text"),
                        exported(library, handle, "step_name")};
}
