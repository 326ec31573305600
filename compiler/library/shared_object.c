/* A small linker for what our own code generator makes: read-only sections, and relocations that
 * are relative to the program counter.
 *
 * File offsets equal addresses. The headers, the loader's tables, the code and its constants come
 * first. Then comes a writable page with the dynamic section and one slot for each global symbol,
 * and then the weights. Every function is named in the dynamic symbols, for debuggers and perf, and
 * those of the API are global. */
#include "formats/elf_file.h"
#include "library/library.h"
#include "support/table.h"
#include "support/text.h"

#include <string.h>

#ifndef PT_GNU_PROPERTY /* before glibc 2.32 */
#define PT_GNU_PROPERTY 0x6474e553
#endif

enum { PAGE_BYTES = 1 << 16, STUB_BYTES = 16, SEGMENT_COUNT = 6, DYNAMIC_COUNT = 10 };
enum { SECTION_SYMBOLS = 1, SECTION_NAMES, SECTION_TEXT, SECTION_DYNAMIC, SECTION_COUNT };

typedef struct {
    int number;      /* of its slot and its stub */
    int symbol;      /* among the dynamic symbols, if the loader has to find it */
    int64_t address; /* or 0 in that case */
} Global;

typedef struct {
    ElfFile file;
    int64_t *addresses; /* of its sections */
} Input;

typedef struct {
    Context *context;
    int machine;
    LIST(Input) inputs;
    Table *globals_by_name;
    LIST(Global *) globals;
    LIST(Elf64_Sym) symbols, exports; /* the exports join the symbols, after the local ones */
    int local_count;
    const char *ending; /* that the second name of an export leaves out, or NULL */
    Text names;
    Elf64_Word own_name;
    /* Addresses. */
    int64_t text, stubs, text_end, symbol_table, name_table, hash_table, relocations, sections;
    int64_t dynamic, slots, data_end;
    int64_t marks, marks_end; /* the note on CET or BTI, which is the same in every object */
    uint8_t *bytes;           /* up to data_end */
} Linker;

static int64_t reserve(int64_t *end, size_t bytes, int64_t alignment)
{
    int64_t start = round_up(*end, max_int(1, alignment));
    *end = start + (int64_t)bytes;
    return start;
}

static Elf64_Word add_name(Linker *l, const char *name)
{
    text_append(&l->names, name, strlen(name) + 1);
    return (Elf64_Word)(l->names.length - strlen(name) - 1);
}

static Global *find_global(Linker *l, const char *name)
{
    Global *global = table_get_string(l->globals_by_name, name);
    if (!global) {
        global = NEW(l->context, Global);
        global->number = l->globals.count;
        table_set_string(l->globals_by_name, name, global);
        PUSH(l->context, l->globals, global);
    }
    return global;
}

static void add_function(Linker *l, const char *name, Elf64_Sym symbol, int64_t address)
{
    Elf64_Sym added = {add_name(l, name), symbol.st_info,    STV_DEFAULT,
                       SECTION_TEXT,      (uint64_t)address, symbol.st_size};
    if (ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) {
        PUSH(l->context, l->symbols, added);
        return;
    }
    PUSH(l->context, l->exports, added);
    const char *ending = l->ending ? strstr(name, l->ending) : NULL;
    if (ending) {
        added.st_name = add_name(l, format_string(l->context, "%.*s", (int)(ending - name), name));
        PUSH(l->context, l->exports, added);
    }
}

static void add_input(Linker *l, const Member *member, int64_t *end)
{
    Input input = {elf_open(l->context, member->object.bytes), NULL};
    const ElfFile *file = &input.file;
    l->machine = file->machine;
    input.addresses = NEW_ARRAY(l->context, int64_t, file->section_count);
    for (int i = 0; i < file->section_count; i++) {
        const Elf64_Shdr *section = &file->sections[i];
        ASSERT(!(section->sh_flags & SHF_WRITE) || !section->sh_size);
        if (section->sh_flags & SHF_ALLOC)
            input.addresses[i] = reserve(end, section->sh_size, (int64_t)section->sh_addralign);
        if (section->sh_type == SHT_NOTE && input.addresses[i]) {
            l->marks = input.addresses[i];
            l->marks_end = *end;
        }
    }
    for (int i = 1; i < file->symbol_count; i++) {
        Elf64_Sym symbol = file->symbols[i];
        const char *name = elf_symbol_name(file, i);
        Global *global = ELF64_ST_BIND(symbol.st_info) == STB_LOCAL ? NULL : find_global(l, name);
        if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx >= SHN_LORESERVE)
            continue;
        int64_t address = input.addresses[symbol.st_shndx] + (int64_t)symbol.st_value;
        if (global)
            global->address = address;
        if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC)
            add_function(l, name, symbol, address);
    }
    PUSH(l->context, l->inputs, input);
}

static void import_undefined(Linker *l, const Input *input)
{
    for (int i = 1; i < input->file.symbol_count; i++) {
        const char *name = elf_symbol_name(&input->file, i);
        Global *global = table_get_string(l->globals_by_name, name);
        if (!global || global->address || global->symbol)
            continue;
        global->symbol = l->symbols.count;
        PUSH(l->context, l->symbols,
             (Elf64_Sym){add_name(l, name), input->file.symbols[i].st_info, 0, 0, 0, 0});
    }
}

static void set_bits(uint8_t *at, int64_t value, int first, int count)
{
    uint64_t mask = (((uint64_t)1 << count) - 1) << first;
    store_little(at, 4, (load_little(at, 4) & ~mask) | ((uint64_t)value << first & mask));
}

static void check_reach(const Linker *l, int64_t distance, int bits)
{
    if (distance < -((int64_t)1 << (bits - 1)) || distance >= (int64_t)1 << (bits - 1))
        fail(l->context, "the library is too large for a shared object");
}

static void relocate(const Linker *l, uint32_t type, int64_t place, int64_t target)
{
    uint8_t *at = l->bytes + place;
    int scale = 0;
    switch (type) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
    case R_X86_64_GOTPCREL:
    case R_X86_64_GOTPCRELX:
    case R_X86_64_REX_GOTPCRELX:
    case R_AARCH64_PREL32:
        check_reach(l, target - place, 32);
        store_little(at, 4, (uint64_t)(target - place));
        return;
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26:
        check_reach(l, target - place, 28);
        set_bits(at, (target - place) / 4, 0, 26);
        return;
    case R_AARCH64_ADR_PREL_PG_HI21:
    case R_AARCH64_ADR_GOT_PAGE: {
        int64_t pages = (target >> 12) - (place >> 12);
        check_reach(l, pages, 21);
        set_bits(at, pages, 29, 2);
        set_bits(at, pages >> 2, 5, 19);
        return;
    }
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC:
        break;
    case R_AARCH64_LDST16_ABS_LO12_NC:
        scale = 1;
        break;
    case R_AARCH64_LDST32_ABS_LO12_NC:
        scale = 2;
        break;
    case R_AARCH64_LDST64_ABS_LO12_NC:
    case R_AARCH64_LD64_GOT_LO12_NC:
        scale = 3;
        break;
    case R_AARCH64_LDST128_ABS_LO12_NC:
        scale = 4;
        break;
    default:
        fail(l->context, "cannot load an object with relocations of type %u", type);
    }
    set_bits(at, (target & 0xfff) >> scale, 10, 12);
}

static int64_t slot_address(const Linker *l, const Global *global)
{
    return l->slots + 8 * (int64_t)global->number;
}

static int64_t target_address(Linker *l, const Input *input, int index, uint32_t type)
{
    const Elf64_Sym *symbol = &input->file.symbols[index];
    bool wants_slot = type == R_X86_64_GOTPCREL || type == R_X86_64_GOTPCRELX ||
                      type == R_X86_64_REX_GOTPCRELX || type == R_AARCH64_ADR_GOT_PAGE ||
                      type == R_AARCH64_LD64_GOT_LO12_NC;
    if (ELF64_ST_BIND(symbol->st_info) == STB_LOCAL) {
        ASSERT(!wants_slot);
        return input->addresses[symbol->st_shndx] + (int64_t)symbol->st_value;
    }
    const Global *global = find_global(l, elf_symbol_name(&input->file, index));
    if (wants_slot)
        return slot_address(l, global);
    return global->symbol ? l->stubs + STUB_BYTES * (int64_t)global->number : global->address;
}

static void copy_and_relocate(Linker *l, const Input *input)
{
    const ElfFile *file = &input->file;
    for (int i = 0; i < file->section_count; i++)
        if (input->addresses[i])
            memcpy(l->bytes + input->addresses[i], file->bytes.data + file->sections[i].sh_offset,
                   file->sections[i].sh_size);
    for (const Elf64_Shdr *s = file->sections; s < file->sections + file->section_count; s++) {
        if (s->sh_type != SHT_RELA || !input->addresses[s->sh_info])
            continue;
        for (uint64_t at = 0; at < s->sh_size; at += sizeof(Elf64_Rela)) {
            Elf64_Rela r;
            memcpy(&r, file->bytes.data + s->sh_offset + at, sizeof r);
            uint32_t type = ELF64_R_TYPE(r.r_info);
            relocate(l, type, input->addresses[s->sh_info] + (int64_t)r.r_offset,
                     target_address(l, input, (int)ELF64_R_SYM(r.r_info), type) + r.r_addend);
        }
    }
}

/* A stub jumps to the address that the loader puts in the symbol's slot. */
static void write_slot_and_stub(const Linker *l, const Global *global)
{
    bool is_x86 = l->machine == EM_X86_64;
    int64_t stub = l->stubs + STUB_BYTES * (int64_t)global->number, slot = slot_address(l, global);
    uint32_t by_name = is_x86 ? R_X86_64_GLOB_DAT : R_AARCH64_GLOB_DAT;
    uint32_t by_address = is_x86 ? R_X86_64_RELATIVE : R_AARCH64_RELATIVE;
    ((Elf64_Rela *)(l->bytes + l->relocations))[global->number] = (Elf64_Rela){
        (uint64_t)slot, ELF64_R_INFO(global->symbol, global->symbol ? by_name : by_address),
        global->address};
    if (is_x86) {
        store_little(l->bytes + stub, 2, 0x25ff); /* jmp *slot(%rip) */
        relocate(l, R_X86_64_PC32, stub + 2, slot - 4);
        return;
    }
    const uint32_t code[] = {0x90000010, 0xf9400210, 0xd61f0200}; /* adrp, ldr and br, with x16 */
    memcpy(l->bytes + stub, code, sizeof code);
    relocate(l, R_AARCH64_ADR_GOT_PAGE, stub, slot);
    relocate(l, R_AARCH64_LD64_GOT_LO12_NC, stub + 4, slot);
}

static void write_tables(const Linker *l)
{
    memcpy(l->bytes + l->symbol_table, l->symbols.items,
           (size_t)l->symbols.count * sizeof(Elf64_Sym));
    memcpy(l->bytes + l->name_table, l->names.data, l->names.length);
    /* One bucket, whose chain runs through every symbol. */
    uint32_t *hash = (uint32_t *)(l->bytes + l->hash_table);
    hash[0] = 1;
    hash[1] = (uint32_t)l->symbols.count;
    hash[2] = hash[1] - 1;
    for (uint32_t i = 1; i < hash[1]; i++)
        hash[3 + i] = i - 1;
    const int64_t dynamic[DYNAMIC_COUNT][2] = {
        {DT_SONAME, l->own_name},
        {DT_HASH, l->hash_table},
        {DT_SYMTAB, l->symbol_table},
        {DT_SYMENT, sizeof(Elf64_Sym)},
        {DT_STRTAB, l->name_table},
        {DT_STRSZ, (int64_t)l->names.length},
        {DT_RELA, l->relocations},
        {DT_RELASZ, l->globals.count * (int64_t)sizeof(Elf64_Rela)},
        {DT_RELAENT, sizeof(Elf64_Rela)},
        {DT_NULL, 0}};
    memcpy(l->bytes + l->dynamic, dynamic, sizeof dynamic);
}

static Elf64_Phdr segment(uint32_t type, uint32_t flags, uint64_t start, uint64_t end)
{
    uint64_t alignment = type == PT_LOAD ? PAGE_BYTES : 8;
    return (Elf64_Phdr){type, flags, start, start, start, end - start, end - start, alignment};
}

static Elf64_Shdr section(Elf64_Word name, uint32_t type, uint64_t start, uint64_t bytes,
                          uint64_t entry_bytes)
{
    uint64_t flags = SHF_ALLOC | (type == SHT_PROGBITS ? SHF_EXECINSTR : 0);
    return (Elf64_Shdr){
        name, type, flags, start, start, bytes, entry_bytes ? SECTION_NAMES : 0, 0, 1, entry_bytes};
}

static void write_headers(const Linker *l, const Elf64_Word *names, int64_t end)
{
    *(Elf64_Ehdr *)l->bytes = (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_DYN,
        .e_machine = (Elf64_Half)l->machine,
        .e_version = EV_CURRENT,
        .e_phoff = sizeof(Elf64_Ehdr),
        .e_shoff = (uint64_t)l->sections,
        .e_ehsize = sizeof(Elf64_Ehdr),
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = SEGMENT_COUNT,
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = SECTION_COUNT,
        .e_shstrndx = SECTION_NAMES};
    const Elf64_Phdr segments[SEGMENT_COUNT] = {
        segment(PT_LOAD, PF_R | PF_X, 0, l->dynamic),
        segment(PT_LOAD, PF_R | PF_W, l->dynamic, l->data_end),
        segment(end > l->data_end ? PT_LOAD : PT_NULL, PF_R, l->data_end, end),
        segment(PT_DYNAMIC, PF_R | PF_W, l->dynamic, l->slots),
        segment(l->marks ? PT_GNU_PROPERTY : PT_NULL, PF_R, l->marks, l->marks_end),
        segment(PT_GNU_STACK, PF_R | PF_W, 0, 0)};
    memcpy(l->bytes + sizeof(Elf64_Ehdr), segments, sizeof segments);
    Elf64_Shdr sections[SECTION_COUNT] = {
        [SECTION_SYMBOLS] = section(names[0], SHT_DYNSYM, l->symbol_table,
                                    l->symbols.count * sizeof(Elf64_Sym), sizeof(Elf64_Sym)),
        [SECTION_NAMES] = section(names[1], SHT_STRTAB, l->name_table, l->names.length, 0),
        [SECTION_TEXT] = section(names[2], SHT_PROGBITS, l->text, l->text_end - l->text, 0),
        [SECTION_DYNAMIC] =
            section(names[3], SHT_DYNAMIC, l->dynamic, l->slots - l->dynamic, sizeof(Elf64_Dyn))};
    sections[SECTION_SYMBOLS].sh_info = (Elf64_Word)l->local_count;
    memcpy(l->bytes + l->sections, sections, sizeof sections);
}

static void place_tables(Linker *l, int64_t end)
{
    size_t globals = (size_t)l->globals.count, symbols = (size_t)l->symbols.count;
    l->stubs = reserve(&end, globals * STUB_BYTES, STUB_BYTES);
    l->text_end = end;
    l->symbol_table = reserve(&end, symbols * sizeof(Elf64_Sym), 8);
    l->name_table = reserve(&end, l->names.length, 8);
    l->hash_table = reserve(&end, (3 + symbols) * sizeof(uint32_t), 8);
    l->relocations = reserve(&end, globals * sizeof(Elf64_Rela), 8);
    l->sections = reserve(&end, SECTION_COUNT * sizeof(Elf64_Shdr), 8);
    l->dynamic = reserve(&end, DYNAMIC_COUNT * sizeof(Elf64_Dyn), PAGE_BYTES);
    l->slots = reserve(&end, globals * 8, 8);
    l->data_end = round_up(end, PAGE_BYTES);
}

bool can_be_shared(const Target *target)
{
    return (target->architecture == ARCH_X86_64 || target->architecture == ARCH_AARCH64) &&
           target->system == SYSTEM_LINUX && target->is_pic;
}

Image link_shared(Context *context, int count, const Member *members, const char *file_name,
                  const char *tag)
{
    Linker l = {
        .context = context, .globals_by_name = table_new(context), .names = text_new(context)};
    add_name(&l, "");
    l.own_name = add_name(&l, file_name);
    l.ending = tag ? format_string(context, "_%s", tag) : NULL;
    PUSH(context, l.symbols, (Elf64_Sym){0});
    const Elf64_Word section_names[] = {add_name(&l, ".dynsym"), add_name(&l, ".dynstr"),
                                        add_name(&l, ".text"), add_name(&l, ".dynamic")};
    int64_t end = l.text = sizeof(Elf64_Ehdr) + SEGMENT_COUNT * sizeof(Elf64_Phdr);
    for (int i = 0; i < count; i++) {
        add_input(&l, &members[i], &end);
        if (members[i].variant) /* its address is set below */
            find_global(&l, weights_symbol(members[i].variant))->address = -1;
    }
    l.local_count = l.symbols.count;
    for (int i = 0; i < l.exports.count; i++)
        PUSH(context, l.symbols, l.exports.items[i]);
    for (int i = 0; i < count; i++)
        import_undefined(&l, &l.inputs.items[i]);
    place_tables(&l, end);

    Image image = {0};
    l.bytes = allocate(context, (size_t)l.data_end, 1);
    image_append(context, &image, l.bytes, (size_t)l.data_end);
    for (const Member *member = members; member < members + count; member++)
        if (member->variant)
            find_global(&l, weights_symbol(member->variant))->address = image_append_segments(
                context, &image, member->variant->weights.segments, member->variant->weights.bytes);
    for (int i = 0; i < count; i++)
        copy_and_relocate(&l, &l.inputs.items[i]);
    for (int i = 0; i < l.globals.count; i++)
        write_slot_and_stub(&l, l.globals.items[i]);
    write_tables(&l);
    write_headers(&l, section_names, image.bytes);
    return image;
}
