/* A plugin for QEMU that counts the instructions between count_start() and count_stop() in
 * runner.c, and logs each count on a line. Debian has no header for plugins, so what it needs of
 * version 1 of their interface is declared here. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct qemu_plugin_tb Block;
typedef struct qemu_plugin_insn Instruction;

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*callback)(uint64_t, Block *));
void qemu_plugin_register_vcpu_tb_exec_cb(Block *block, void (*callback)(unsigned, void *),
                                          int register_access, void *data);
size_t qemu_plugin_tb_n_insns(const Block *block);
Instruction *qemu_plugin_tb_get_insn(const Block *block, size_t index);
const char *qemu_plugin_insn_symbol(const Instruction *instruction);
void qemu_plugin_outs(const char *text);
int qemu_plugin_install(uint64_t plugin, const void *info, int count, char **arguments);

const int qemu_plugin_version = 1;

static uint64_t instructions;

static void add(unsigned cpu, void *count)
{
    (void)cpu;
    instructions += (uintptr_t)count;
}

static void start(unsigned cpu, void *unused)
{
    (void)cpu;
    (void)unused;
    instructions = 0;
}

static void stop(unsigned cpu, void *unused)
{
    (void)cpu;
    (void)unused;
    char line[32];
    snprintf(line, sizeof line, "%" PRIu64 "\n", instructions);
    qemu_plugin_outs(line);
}

/* A marker is one block, unless it crosses a page, which its alignment prevents. */
static void watch(uint64_t plugin, Block *block)
{
    (void)plugin;
    const char *function = qemu_plugin_insn_symbol(qemu_plugin_tb_get_insn(block, 0));
    void (*callback)(unsigned, void *) = add;
    if (function && !strcmp(function, "count_start"))
        callback = start;
    if (function && !strcmp(function, "count_stop"))
        callback = stop;
    qemu_plugin_register_vcpu_tb_exec_cb(block, callback, 0, (void *)qemu_plugin_tb_n_insns(block));
}

int qemu_plugin_install(uint64_t plugin, const void *info, int count, char **arguments)
{
    (void)info;
    (void)count;
    (void)arguments;
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, watch);
    return 0;
}
