/* Everything between lowered loops and the files that ship: the API, the objects and the figures.
 */
#ifndef INGOT_LIBRARY_LIBRARY_H
#define INGOT_LIBRARY_LIBRARY_H

#include "codegen/codegen.h"
#include "formats/image.h"
#include "pipeline/compilation.h"
#include "runtime/run.h"

/* The model compiled for one CPU. */
typedef struct Variant {
    Compilation *compilation;
    const char *prefix; /* of its symbols */
    IngotLayout layout;
    LIST(IngotSpan) spans;
    Image weights; /* their stamp, the constants and the first state; empty if there are none */
    const struct Variant *owner; /* whose object holds the weights */
} Variant;

/* What an entry point's parts are called in C. */
typedef struct Signature {
    const char *suffix;        /* of its functions' names: empty, or such as "_encode" */
    StringList sizes, tensors; /* inputs, then outputs */
    StringList stems;          /* of macros: for each size, and then each tensor */
} Signature;

/* One object in the archive. */
typedef struct Member {
    const char *name;
    Object object;
    StringList exports;
    const Variant *variant; /* whose weights it still lacks, or NULL */
} Member;

/* In bytes. Those of memory are the largest of any variant, and those of flash the sum. */
typedef struct Figures {
    int64_t arena, worker, live, state, stack;
    int64_t arenas[MAX_ARENAS]; /* whose sum is `arena` */
    int worker_arena;
    int64_t code, weights; /* `code` includes what it calls in libgcc */
    int64_t texts; /* the part of `code` that goes unless texts or the descriptor are used */
    int64_t flash; /* the code, and the weights if they are in the archive */
    int steps;
} Figures;

typedef struct Library {
    Context *context;
    const Options *options;
    const char *name;
    const char *tag;        /* a hash that ends the symbols which depend on the header */
    LIST(Variant) variants; /* the least demanding CPU first */
    LIST(Signature) signatures;
    LIST(Member) members;
    Figures figures;
} Library;

/* Compiles the model for each target. Fails if it is over a limit. */
Library *library_build(Context *context, const Options *options);

/* Adds the code in the form that the options ask for, NAME.h, NAME.json and, if they are apart,
 * NAME.weights. */
void library_write(const Library *library, Outputs *outputs, const char *folder);
/* Adds what `ingot.load` needs beside the report: libNAME.so, and what that runs with. */
void library_write_shared(const Library *library, Outputs *outputs, const char *folder);
const char *library_file_name(const Library *library); /* of its code */
/* The shared object through which a loaded library calls XNNPACK. */
void add_xnnpack_glue(Context *context, Outputs *outputs, const char *path);

static inline Compilation *library_compilation(const Library *library)
{
    return library->variants.items[0].compilation;
}

/* The rest are the steps of library_build(), and what can be made of its result. */

const char *library_name(Context *context, const Options *options, const Model *model);
const char *upper_case(Context *context, const char *name);
/* Letters, digits and single underscores between them. `fallback` starts one that has no letter. */
char *identifier(Context *context, const char *name, const char *fallback);
void name_signatures(Library *library);

/* Gives them one block of weights. Each must have been lowered on top of the one before. */
void lay_out_variants(Variant *variants, int count);
const char *weights_symbol(const Variant *variant);

/* The flash of what the members call in libgcc, on bare metal. */
int64_t helper_bytes(const Library *library);

/* Fails, naming what is responsible. */
void check_ram(const Library *library);
void check_flash(const Library *library);

/* The IngotDescriptor, and all that its offsets reach. */
Bytes descriptor_bytes(const Library *library);
const char *header_text(const Library *library);
const char *source_text(const Library *library);    /* adds to its module, so call it once */
const char *interface_text(const Library *library); /* the header's part on entry points */
Image archive_image(const Library *library);

bool can_be_shared(const Target *target);
/* A shared object of members for such a target. Functions whose names end in `tag`, unless that is
 * NULL, are exported without it too. */
Image link_shared(Context *context, int count, const Member *members, const char *file_name,
                  const char *tag);

#endif
