/* Files that the build puts inside the compiler: the sources in kernels/, runtime/ and targets/,
 * and the bitcode that clang made of some of them. */
#ifndef INGOT_SUPPORT_EMBEDDED_H
#define INGOT_SUPPORT_EMBEDDED_H

#include "support/text.h"

typedef struct EmbeddedFile {
    const char *path;  /* from the top of the source tree, or a bare name for bitcode */
    const char *bytes; /* followed by a NUL */
    const char *end;
} EmbeddedFile;

/* Ends with a row that has no path. */
extern const EmbeddedFile embedded_files[];

/* NULL if there is none. */
const EmbeddedFile *embedded_file(const char *path);
/* Leaves out the lines that include our own headers, which the text is to hold already. */
void append_embedded_source(Text *text, const char *path);

#endif
