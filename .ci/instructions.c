// A qemu plugin that counts the instructions that each guest thread runs. When a thread calls getppid, its count
// so far is written to the file that DRAFTGATE_INSTRUCTION_COUNT names, where the guest can read it.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

// Debian ships no qemu-plugin.h, so this declares what is used of version 1 of that interface (qemu 6 to 8).
int qemu_plugin_version = 1;
typedef uint64_t plugin_id;
struct block;
typedef void on_translate(plugin_id, struct block *);
typedef void on_execute(unsigned cpu, void *data);
typedef void on_syscall_return(plugin_id, unsigned cpu, int64_t number, int64_t result);
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, on_translate *);
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, on_execute *, int flags, void *data);
void qemu_plugin_register_vcpu_syscall_ret_cb(plugin_id, on_syscall_return *);
size_t qemu_plugin_tb_n_insns(const struct block *);

enum { arm64_getppid = 173, no_registers = 0 };

// Each guest thread is a thread of the host.
static _Thread_local uint64_t count;
static const char *path;

static void add(unsigned cpu, void *instructions) { count += (uintptr_t)instructions; }

// qemu translates straight runs of code, so a run's length is known before it executes.
static void watch(plugin_id id, struct block *block) {
    uintptr_t instructions = qemu_plugin_tb_n_insns(block);
    qemu_plugin_register_vcpu_tb_exec_cb(block, add, no_registers, (void *)instructions);
}

static void report(plugin_id id, unsigned cpu, int64_t number, int64_t result) {
    if (number != arm64_getppid) return;
    FILE *file = fopen(path, "w");
    if (file == NULL) {
        perror(path);
        exit(1);
    }
    fprintf(file, "%" PRIu64, count);
    fclose(file);
}

int qemu_plugin_install(plugin_id id, const void *info, int argc, char **argv) {
    path = getenv("DRAFTGATE_INSTRUCTION_COUNT");
    if (path == NULL) {
        fputs("DRAFTGATE_INSTRUCTION_COUNT must name a file\n", stderr);
        return 1;
    }
    qemu_plugin_register_vcpu_tb_trans_cb(id, watch);
    qemu_plugin_register_vcpu_syscall_ret_cb(id, report);
    return 0;
}
