/* Links objects for this machine into a shared object, so that no C compiler or linker is needed to
 * run them. */
#ifndef INGOT_EXECUTE_LINK_H
#define INGOT_EXECUTE_LINK_H

#include "library/library.h"

/* `members` are position-independent ELF for x86-64 or AArch64. */
Image link_shared(Context *context, int count, const Member *members);

/* Whether the library can be linked that way, and this CPU can run it. */
bool runs_in_process(const Library *library);

/* Links the members and loads them for as long as the context lives. */
void *load_members(Context *context, int count, const Member *members);
void *loaded_symbol(void *handle, const char *name);

/* The library's functions, loaded into this process. */
IngotModel load_model(const Library *library);
/* The shared object through which a loaded library calls XNNPACK. */
void add_xnnpack_glue(Context *context, Outputs *outputs, const char *path);

#endif
