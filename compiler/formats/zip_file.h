/* Reads the members of a zip archive. Every fault in the archive is a fail(). */
#ifndef INGOT_FORMATS_ZIP_FILE_H
#define INGOT_FORMATS_ZIP_FILE_H

#include "support/context.h"

typedef struct ZipFile ZipFile;

/* The archive stays open as long as the context lives. */
ZipFile *zip_file_open(Context *context, const char *path);
/* The same for an archive in memory that lasts as long. */
ZipFile *zip_file_open_bytes(Context *context, const void *bytes, size_t length);

/* The full name of the least nested member whose name is `name`, alone or after a folder, or NULL.
 * Archives differ in their top folder, and gain one more when they are zipped again. */
const char *zip_file_find(const ZipFile *file, const char *name);

/* The name of the member at `index`, or NULL past the last. */
const char *zip_file_name(const ZipFile *file, int64_t index);

bool zip_file_has(const ZipFile *file, const char *name);

/* A member's bytes in the context's memory, with a NUL after them that `length` does not count.
 * Fails if it is missing, damaged or longer than `limit_bytes`. */
char *zip_file_read(ZipFile *file, const char *name, size_t limit_bytes, size_t *length);

#endif
