/* Follows llvm::Triple, which LLVM's C API does not offer. Each part may end in a version. */
#include "target/triple.h"

#include <string.h>

enum { VENDOR = 1, SYSTEM, ENVIRONMENT };

/* From that part on; empty if there is none. */
static const char *part(const char *text, int number)
{
    for (int i = 0; i < number; i++) {
        text += strcspn(text, "-");
        text += *text == '-';
    }
    return text;
}

/* `starts` is separated by spaces. */
static bool starts_with(const char *text, const char *starts)
{
    for (; *starts; starts += *starts == ' ') {
        size_t length = strcspn(starts, " ");
        if (strncmp(text, starts, length) == 0)
            return true;
        starts += length;
    }
    return false;
}

static Architecture architecture_of(const char *text)
{
    if (starts_with(text, "x86_64 amd64"))
        return ARCH_X86_64;
    if (starts_with(text, "aarch64 arm64"))
        return ARCH_AARCH64;
    if (starts_with(text, "riscv32"))
        return ARCH_RISCV32;
    return starts_with(text, "arm thumb") ? ARCH_ARM : ARCH_OTHER;
}

/* A triple that only leaves its system out, such as "aarch64", does not say that there is none. */
static System system_of(const char *text)
{
    const char *system = part(text, SYSTEM), *environment = part(text, ENVIRONMENT);
    if (starts_with(environment, "android"))
        return SYSTEM_ANDROID;
    if (starts_with(system, "linux"))
        return SYSTEM_LINUX;
    if (starts_with(system, "darwin macos ios tvos watchos xros visionos bridgeos driverkit"))
        return SYSTEM_APPLE;
    bool says_none =
        starts_with(part(text, VENDOR), "none") || starts_with(environment, "elf eabi");
    bool is_unnamed = !*system || starts_with(system, "unknown");
    return starts_with(system, "none") || (is_unnamed && says_none) ? SYSTEM_NONE : SYSTEM_OTHER;
}

static ObjectFormat object_format_of(const char *text, System system)
{
    const char *last = strrchr(text, '-');
    last = last ? last + 1 : "";
    if (starts_with(last, "elf"))
        return OBJECT_ELF;
    if (starts_with(last, "macho") || system == SYSTEM_APPLE)
        return OBJECT_MACH_O;
    bool is_other = starts_with(last, "coff xcoff goff wasm") ||
                    starts_with(text, "wasm spirv dxil") ||
                    starts_with(part(text, SYSTEM), "windows uefi aix zos");
    return is_other ? OBJECT_OTHER : OBJECT_ELF;
}

Triple triple_read(const char *text)
{
    Triple triple = {.architecture = architecture_of(text), .system = system_of(text)};
    triple.object_format = object_format_of(text, triple.system);
    triple.is_thumb = starts_with(text, "thumb");
    triple.is_thumb_1 = starts_with(text, "thumbv6m thumbv8m.base armv6m");
    triple.is_hard_float = strstr(part(text, ENVIRONMENT), "eabihf");
    return triple;
}

const char *triple_with_float_abi(Context *context, const char *text, bool is_hard)
{
    const char *abi = strstr(part(text, ENVIRONMENT), "eabi");
    if (!abi || system_of(text) == SYSTEM_ANDROID)
        return is_hard ? NULL : text;
    return format_string(context, "%.*s%s", (int)(abi - text), text, is_hard ? "eabihf" : "eabi");
}

const char *triple_for_backend(Context *context, const char *text)
{
    const char *environment = part(text, ENVIRONMENT);
    if (!starts_with(environment, "eabi"))
        return text;
    return format_string(context, "%.*sgnu%s", (int)(environment - text), text, environment);
}
