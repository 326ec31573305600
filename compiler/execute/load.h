/* Loads objects for this machine into this process, with no C compiler or linker. */
#ifndef INGOT_EXECUTE_LOAD_H
#define INGOT_EXECUTE_LOAD_H

#include "library/library.h"

/* Whether the library can be a shared object, and this CPU can run it. */
bool runs_in_process(const Library *library);

/* Links the members and loads them for as long as the context lives. */
void *load_members(Context *context, int count, const Member *members);
void *loaded_symbol(void *handle, const char *name);

/* The library's functions, loaded into this process. */
IngotModel load_model(const Library *library);

#endif
