#include "object/disassemble.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/cpu.h"
#include "base/file.h"
#include "base/registers.h"
#include "base/text.h"
#include "unwind/arch.h"

enum { MAX_OUTPUT = 256 << 20 };

static void parse(char *text, uint64_t address, uint64_t length, vp_decoded_list *out)
{
    for (char *line, *end; (line = vp_next_line(&text));) {
        uint64_t offset = strtoull(line, &end, 16) - address;
        if (end == line || !vp_starts_with(end, ":\t") || offset >= length ||
            (out->count > 0 && offset <= out->at[out->count - 1].offset))
            continue;
        for (char *tab = end += 2; (tab = strchr(tab, '\t'));)
            *tab = ' ';
        char *remark = strstr(end, " //"); /* other spellings of an operand */
        if (remark)
            *remark = 0;
        for (size_t last = strlen(end); last > 0 && end[last - 1] == ' ';)
            end[--last] = 0;
        vp_vec_push(out, (struct vp_decoded){offset, vp_text_printable(end)});
    }
}

bool vp_disassemble(const struct vp_code_copy *code, uint64_t address, bool intel, vp_decoded_list *out,
                    struct vp_err *err)
{
    const struct vp_arch *arch = vp_arch_of(code->abi);
    if (!arch)
        return vp_fail(err, VP_E_UNSUPPORTED, NULL, "its code is for a CPU that virtprof does not support");
    VP_CLOSED int input = memfd_create("code", MFD_CLOEXEC);
    VP_CLOSED int output = memfd_create("instructions", MFD_CLOEXEC);
    VP_FREED char *start = vp_format("--adjust-vma=0x%" PRIx64, address);
    bool is_foreign = code->abi != vp_host_cpu.abi && code->abi != vp_host_cpu.narrow_abi;
    const char *words[] = {is_foreign ? arch->objdump.program : "objdump",
                           "-Dzw",
                           "--no-show-raw-insn",
                           "-bbinary",
                           arch->objdump.machine,
                           intel ? arch->objdump.intel_syntax : arch->objdump.usual_syntax,
                           start,
                           "/proc/self/fd/0",
                           NULL};
    if (input < 0 || output < 0 || !vp_write_all(input, code->bytes, code->length))
        return vp_fail_errno(err, NULL, "cannot run objdump");
    struct vp_child child;
    struct vp_child_options options = {
        .what = words[0], .argv = words, .stdio = (int[]){input, output, output}, .death_signal = SIGKILL};
    if (!vp_child_start(&child, &options, err)) {
        if (!err->remedy[0])
            snprintf(err->remedy, sizeof err->remedy, "install the package %s",
                     is_foreign ? arch->objdump.package : "binutils");
        return false;
    }
    vp_child_ended(&child, true);
    int status = child.status;
    VP_FREED char *text = vp_read_textf(MAX_OUTPUT, "/proc/self/fd/%d", output);
    char how[64];
    if (WIFSIGNALED(status))
        return vp_fail(err, VP_E_SYSTEM, NULL, "objdump %s", vp_how_it_ended(how, status));
    if (status != 0 || !text)
        return vp_fail(err, VP_E_SYSTEM, NULL, "objdump failed: %.*s", text ? (int)strcspn(text, "\n") : 0,
                       text ? text : "");
    parse(text, address, code->length, out);
    return (out->count > 0 && out->at[0].offset == 0) ||
           vp_fail(err, VP_E_SYSTEM, NULL, "objdump gave no instructions");
}
