/* The flash that a program spends on the C compiler's helpers for what a core cannot do itself.
 *
 * Each figure is the size of a program that links only that row from GCC 12's libgcc. Rows share
 * some code, so their sum is a little more than a linker gives. */
#include "formats/elf_file.h"
#include "library/library.h"

#include <string.h>

enum { THUMB_2, THUMB_1, RISCV, LIBRARY_COUNT };

/* ARM's names follow __aeabi_, and the others __. */
static const struct {
    const char *names;
    int bytes[LIBRARY_COUNT];
} helpers[] = {
    {" fadd fsub frsub addsf3 subsf3 ", {540, 1652, 2680}},
    {" fmul mulsf3 ", {360, 696, 1152}},
    {" fdiv divsf3 ", {672, 760, 1212}},
    {" fcmpeq fcmplt fcmple fcmpge fcmpgt fcmpun eqsf2 nesf2 ltsf2 lesf2 gesf2 gtsf2 unordsf2 ",
     {280, 556, 624}},
    {" f2iz fixsfsi ", {76, 64, 112}},
    {" f2uiz fixunssfsi ", {64, 1488, 96}},
    {" i2f ui2f floatsisf floatunsisf ", {540, 344, 840}},
    {" f2lz f2ulz fixsfdi fixunssfdi ", {1888, 5016, 364}},
    {" l2f ul2f floatdisf floatundisf ", {540, 3828, 1184}},
    {" dadd dsub drsub adddf3 subdf3 ", {888, 3596, 4492}},
    {" dmul muldf3 ", {596, 1476, 1864}},
    {" ddiv divdf3 ", {1060, 1996, 2132}},
    {" dcmpeq dcmplt dcmple dcmpge dcmpgt dcmpun eqdf2 nedf2 ltdf2 ledf2 gedf2 gtdf2 unorddf2 ",
     {316, 788, 760}},
    {" d2iz d2uiz fixdfsi fixunsdfsi ", {144, 2756, 248}},
    {" i2d ui2d floatsidf floatunsidf ", {888, 232, 628}},
    {" d2lz d2ulz fixdfdi fixunsdfdi ", {1928, 4364, 436}},
    {" l2d ul2d floatdidf floatundidf ", {888, 3460, 1400}},
    {" f2d extendsfdf2 ", {888, 204, 552}},
    {" d2f truncdfsf2 ", {160, 280, 400}},
    {" idiv idivmod uidiv uidivmod divsi3 modsi3 udivsi3 umodsi3 ", {84, 748, 180}},
    {" ldivmod uldivmod divdi3 moddi3 udivdi3 umoddi3 ", {924, 1276, 4672}},
    {" lmul llsl llsr lasr mulsi3 muldi3 ashldi3 lshrdi3 ashrdi3 ", {92, 168, 276}},
};

static bool calls_one_of(Context *context, const ElfFile *file, const char *names)
{
    for (int i = 1; i < file->symbol_count; i++) {
        const char *name = elf_symbol_name(file, i);
        if (file->symbols[i].st_shndx != SHN_UNDEF || strncmp(name, "__", 2) != 0)
            continue;
        name += strlen(strncmp(name, "__aeabi_", strlen("__aeabi_")) == 0 ? "__aeabi_" : "__");
        if (strstr(names, format_string(context, " %s ", name)))
            return true;
    }
    return false;
}

int64_t helper_bytes(const Library *library)
{
    const Target *target = &library_compilation(library)->target;
    if (target->system != SYSTEM_NONE || target->object_format != OBJECT_ELF)
        return 0;
    int kind = target->architecture != ARCH_ARM ? RISCV : target->is_thumb_1 ? THUMB_1 : THUMB_2;
    int64_t bytes = 0;
    for (size_t row = 0; row < COUNT_OF(helpers); row++) {
        bool is_called = false;
        for (int i = 0; i < library->members.count && !is_called; i++) {
            ElfFile file = elf_open(library->context, library->members.items[i].object.bytes);
            is_called = calls_one_of(library->context, &file, helpers[row].names);
        }
        bytes += is_called ? helpers[row].bytes[kind] : 0;
    }
    return bytes;
}
