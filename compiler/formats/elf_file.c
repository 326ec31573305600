/* LLVM takes seconds and gigabytes over a large constant, so code refers to the weights as an
 * outside symbol. Defining that symbol afterwards, in the same object, keeps every attribute that
 * the user's linker checks exactly as LLVM wrote it. */
#include "formats/elf_file.h"

#include "runtime/ingot.h"
#include "support/text.h"

#include <string.h>

/* Above this, x86-64 data goes after everything that code reaches by 32-bit offsets. */
#define LARGE_SECTION_BYTES ((int64_t)1 << 30)
enum { SECTION_IS_LARGE = 0x10000000 };

#define SECTION_FIELDS(s)                                                     \
    {(s).sh_name, (s).sh_type, (s).sh_flags, (s).sh_addr,      (s).sh_offset, \
     (s).sh_size, (s).sh_link, (s).sh_info,  (s).sh_addralign, (s).sh_entsize}
#define SYMBOL_FIELDS(s)       \
    {.st_name = (s).st_name,   \
     .st_info = (s).st_info,   \
     .st_other = (s).st_other, \
     .st_shndx = (s).st_shndx, \
     .st_value = (s).st_value, \
     .st_size = (s).st_size}
#define HEADER_FIELD(file, field) \
    ((file)->is_64_bit ? offsetof(Elf64_Ehdr, field) : offsetof(Elf32_Ehdr, field))

static Elf64_Shdr read_section(const ElfFile *file, const uint8_t *table, int index)
{
    Elf64_Shdr wide;
    Elf32_Shdr narrow;
    if (file->is_64_bit)
        return *(Elf64_Shdr *)memcpy(&wide, table + (size_t)index * sizeof wide, sizeof wide);
    memcpy(&narrow, table + (size_t)index * sizeof narrow, sizeof narrow);
    return (Elf64_Shdr)SECTION_FIELDS(narrow);
}

static Elf64_Sym read_symbol(const ElfFile *file, const uint8_t *table, int index)
{
    Elf64_Sym wide;
    Elf32_Sym narrow;
    if (file->is_64_bit)
        return *(Elf64_Sym *)memcpy(&wide, table + (size_t)index * sizeof wide, sizeof wide);
    memcpy(&narrow, table + (size_t)index * sizeof narrow, sizeof narrow);
    return (Elf64_Sym)SYMBOL_FIELDS(narrow);
}

static size_t section_table_offset(const ElfFile *file)
{
    return load_little(file->bytes.data + HEADER_FIELD(file, e_shoff), file->is_64_bit ? 8 : 4);
}

ElfFile elf_open(Context *context, Bytes object)
{
    const uint8_t *data = object.data;
    ASSERT(!memcmp(data, ELFMAG, SELFMAG) && data[EI_DATA] == ELFDATA2LSB);
    ElfFile file = {.bytes = {data, object.length}, .is_64_bit = data[EI_CLASS] == ELFCLASS64};
    file.machine = (int)load_little(data + offsetof(Elf64_Ehdr, e_machine), 2);
    file.section_count = (int)load_little(data + HEADER_FIELD(&file, e_shnum), 2);
    file.section_names = (int)load_little(data + HEADER_FIELD(&file, e_shstrndx), 2);
    if (file.section_count == 0 || file.section_count >= SHN_LORESERVE - 1)
        fail(context, "the model has too many distinct kernels for one object; split it");

    const uint8_t *table = data + section_table_offset(&file);
    file.sections = NEW_ARRAY(context, Elf64_Shdr, file.section_count);
    for (int i = 0; i < file.section_count; i++) {
        file.sections[i] = read_section(&file, table, i);
        if (file.sections[i].sh_type == SHT_SYMTAB)
            file.symbol_table = i;
    }
    const Elf64_Shdr *symbols = &file.sections[file.symbol_table];
    file.symbol_count = (int)(symbols->sh_size / symbols->sh_entsize);
    file.symbols = NEW_ARRAY(context, Elf64_Sym, file.symbol_count);
    for (int i = 0; i < file.symbol_count; i++)
        file.symbols[i] = read_symbol(&file, data + symbols->sh_offset, i);
    return file;
}

const char *elf_symbol_name(const ElfFile *file, int symbol)
{
    const Elf64_Shdr *names = &file->sections[file->sections[file->symbol_table].sh_link];
    return (const char *)file->bytes.data + names->sh_offset + file->symbols[symbol].st_name;
}

int64_t elf_loaded_bytes(const ElfFile *file)
{
    int64_t bytes = 0;
    for (const Elf64_Shdr *s = file->sections; s < file->sections + file->section_count; s++)
        if (s->sh_flags & SHF_ALLOC)
            bytes = round_up(bytes, max_int(1, (int64_t)s->sh_addralign)) + (int64_t)s->sh_size;
    return bytes;
}

Bytes elf_without_stack_note(Context *context, Bytes object)
{
    ElfFile file = elf_open(context, object);
    uint8_t *copy = duplicate(context, object.data, object.length, 1);
    uint8_t *table = copy + section_table_offset(&file);
    size_t entry_bytes = file.is_64_bit ? sizeof(Elf64_Shdr) : sizeof(Elf32_Shdr);
    const char *names = (const char *)copy + file.sections[file.section_names].sh_offset;
    for (int i = 0; i < file.section_count; i++)
        if (!strcmp(names + file.sections[i].sh_name, ".note.GNU-stack"))
            memset(table + (size_t)i * entry_bytes, 0, entry_bytes);
    object.data = copy;
    return object;
}

static void define_symbol(const ElfFile *file, uint8_t *copy, const char *name, int64_t bytes)
{
    const Elf64_Shdr *table = &file->sections[file->symbol_table];
    for (int i = 0; i < file->symbol_count; i++) {
        Elf64_Sym wide = file->symbols[i];
        if (wide.st_shndx != SHN_UNDEF || strcmp(elf_symbol_name(file, i), name) != 0)
            continue;
        wide.st_info = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT);
        wide.st_shndx = (Elf64_Section)file->section_count;
        wide.st_size = (uint64_t)bytes;
        Elf32_Sym narrow = SYMBOL_FIELDS(wide);
        memcpy(copy + table->sh_offset + (size_t)i * table->sh_entsize,
               file->is_64_bit ? (void *)&wide : (void *)&narrow, table->sh_entsize);
        return;
    }
    UNREACHABLE();
}

static void append_section(const ElfFile *file, Text *table, Elf64_Shdr wide)
{
    Elf32_Shdr narrow = SECTION_FIELDS(wide);
    if (file->is_64_bit)
        text_append(table, &wide, sizeof wide);
    else
        text_append(table, &narrow, sizeof narrow);
}

/* The old tables of sections and of their names stay where they are, unused. */
Image elf_define(Context *context, const ElfFile *file, const char *symbol, const char *section,
                 const Image *contents)
{
    bool is_large = file->machine == EM_X86_64 && contents->bytes > LARGE_SECTION_BYTES;
    if (!section)
        section = format_string(context, ".%srodata.%s", is_large ? "l" : "", symbol);
    uint8_t *copy = duplicate(context, file->bytes.data, file->bytes.length, 1);
    define_symbol(file, copy, symbol, contents->bytes);
    Image image = {0};
    image_append(context, &image, copy, file->bytes.length);

    Elf64_Shdr names = file->sections[file->section_names];
    Elf64_Shdr added = {.sh_name = (Elf64_Word)names.sh_size,
                        .sh_type = SHT_PROGBITS,
                        .sh_flags = SHF_ALLOC | (is_large ? SECTION_IS_LARGE : 0),
                        .sh_size = (uint64_t)contents->bytes,
                        .sh_addralign = INGOT_ALIGNMENT};
    names.sh_offset =
        (uint64_t)image_append(context, &image, copy + names.sh_offset, names.sh_size);
    names.sh_size += strlen(section) + 1;
    image_append(context, &image, section, strlen(section) + 1);
    image_align(&image, INGOT_ALIGNMENT);
    added.sh_offset =
        (uint64_t)image_append_segments(context, &image, contents->segments, contents->bytes);

    Text table = text_new(context);
    for (int i = 0; i < file->section_count; i++)
        append_section(file, &table, i == file->section_names ? names : file->sections[i]);
    append_section(file, &table, added);
    image_align(&image, 8);
    store_little(copy + HEADER_FIELD(file, e_shoff), file->is_64_bit ? 8 : 4,
                 (uint64_t)image_append(context, &image, table.data, table.length));
    store_little(copy + HEADER_FIELD(file, e_shnum), 2, (uint64_t)file->section_count + 1);
    return image;
}
