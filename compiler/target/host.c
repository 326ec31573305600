/* Describes this machine. Its features come from LLVM, which knows the newest. Its caches come from
 * the C library, which knows them on x86, and else from the table of CPUs. */
#include "target/cpu.h"
#include "target/machine.h"

#include <string.h>
#include <unistd.h>

static int cache_kilobytes(int name, int otherwise)
{
    long bytes = sysconf(name);
    return bytes < 1024 ? otherwise : (int)(bytes / 1024);
}

Cpu cpu_of_host(Context *context)
{
    Cpu host = {.summary = "this machine", .core = unlisted_core};
    machine_describe_host(context, &host.triple, &host.name, &host.features);
    for (const Cpu *cpu = cpus; cpu->name; cpu++)
        if (strcmp(cpu->name, host.name) == 0)
            host.core = cpu->core;
    host.core.l1_kilobytes = cache_kilobytes(_SC_LEVEL1_DCACHE_SIZE, host.core.l1_kilobytes);
    host.core.l2_kilobytes = cache_kilobytes(_SC_LEVEL2_CACHE_SIZE, host.core.l2_kilobytes);
    return host;
}

bool target_runs_on_host(Context *context, const Target *target)
{
    Target host = {0};
    machine_describe_host(context, &host.triple, &host.cpu, &host.features);
    if (target->architecture != triple_read(host.triple).architecture ||
        target->system != SYSTEM_LINUX)
        return false;
    for (const char *at = target->features; *at; at += *at == ',') {
        int length = (int)strcspn(at, ",");
        const char *feature = format_string(context, "%.*s", length - 1, at + 1);
        if (target_has(target, feature) && !target_has(&host, feature))
            return false;
        at += length;
    }
    return true;
}
