/* Reads the little-endian ELF objects that LLVM makes, and adds the weights to one. */
#ifndef INGOT_FORMATS_ELF_FILE_H
#define INGOT_FORMATS_ELF_FILE_H

#include "formats/image.h"

#include <elf.h>

/* A 32-bit object's tables are widened to the 64-bit structs. */
typedef struct ElfFile {
    Bytes bytes;
    bool is_64_bit;
    int machine;
    int section_count, symbol_count;
    int symbol_table, section_names; /* sections */
    Elf64_Shdr *sections;
    Elf64_Sym *symbols;
} ElfFile;

ElfFile elf_open(Context *context, Bytes object);
const char *elf_symbol_name(const ElfFile *file, int symbol);

/* The bytes that the object adds to a program. */
int64_t elf_loaded_bytes(const ElfFile *file);

/* A copy without the note that asks for a stack that is not executable. A bare-metal C library has
 * no such notes, and the linker warns if only some objects do. */
Bytes elf_without_stack_note(Context *context, Bytes object);

/* The object with its undefined `symbol` defined as `contents`, in a new read-only section. */
Image elf_define(Context *context, const ElfFile *file, const char *symbol, const char *section,
                 const Image *contents);

#endif
