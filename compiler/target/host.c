/* Describes this machine: its features come from LLVM, which knows the newest, and its caches from
 * cpuinfo. */
#include "target/cpu.h"
#include "target/machine.h"

#include <cpuinfo.h>
#include <string.h>

static int kilobytes_per_core(const struct cpuinfo_cache *cache, int otherwise)
{
    if (!cache || cache->size < 1024)
        return otherwise;
    int64_t threads = max_int(1, cpuinfo_get_core(0)->processor_count);
    return (int)(cache->size / 1024 / max_int(1, cache->processor_count / threads));
}

Cpu cpu_of_host(Context *context)
{
    Cpu host = {.summary = "this machine", .core = unlisted_core};
    machine_describe_host(context, &host.triple, &host.name, &host.features);
    for (const Cpu *cpu = cpus; cpu->name; cpu++)
        if (strcmp(cpu->name, host.name) == 0)
            host.core = cpu->core;
    if (cpuinfo_initialize()) {
        host.core.l1_kilobytes =
            kilobytes_per_core(cpuinfo_get_l1d_cache(0), host.core.l1_kilobytes);
        host.core.l2_kilobytes =
            kilobytes_per_core(cpuinfo_get_l2_cache(0), host.core.l2_kilobytes);
    }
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
