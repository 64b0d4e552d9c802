#include "source/perf/kernel_names.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/memory.h"
#include "perfabi/bpf.h"
#include "source/perf/kernel_names_shared.h"

extern const struct vp_bpf_code vp_kernel_names_code;

struct vp_kernel_names {
    struct vp_bpf *bpf;
    struct vp_kernel_question *question;
    uint64_t text_start, text_end;
};

static bool address_of(struct vp_kernel_names *names, const char *symbol, uint64_t *address)
{
    snprintf(names->question->text, sizeof names->question->text, "%s", symbol);
    bool found = vp_bpf_run(names->bpf, "address_of");
    *address = names->question->address;
    return found;
}

struct vp_kernel_names *vp_kernel_names_open(void)
{
    struct vp_err why_not;
    struct vp_kernel_names *names = vp_new(struct vp_kernel_names);
    names->bpf = vp_bpf_load(&vp_kernel_names_code, &(struct vp_bpf_setup){0}, &why_not);
    void *shared = names->bpf ? mmap(NULL, sizeof *names->question, PROT_READ | PROT_WRITE, MAP_SHARED,
                                     vp_bpf_map(names->bpf, "questions"), 0)
                              : MAP_FAILED;
    if (shared != MAP_FAILED) {
        names->question = shared;
        madvise(shared, sizeof *names->question, MADV_DONTFORK); /* a guest's sandbox must not answer */
        if (address_of(names, "_stext", &names->text_start) && address_of(names, "_etext", &names->text_end))
            return names;
    }
    vp_kernel_names_free(names);
    return NULL;
}

void vp_kernel_names_free(struct vp_kernel_names *names)
{
    if (!names)
        return;
    if (names->question)
        munmap(names->question, sizeof *names->question);
    vp_bpf_free(names->bpf);
    free(names);
}

bool vp_kernel_names_parse(char *text, uint64_t address, struct vp_kernel_function *out)
{
    char *rest = text;
    *out = (struct vp_kernel_function){.name = strsep(&rest, "+"), .module = ""};
    if (!rest || !*out->name)
        return false;
    uint64_t offset = strtoull(rest, &rest, 16);
    if (*rest != '/')
        return false;
    uint64_t size = strtoull(rest + 1, &rest, 16);
    out->start = address - offset;
    out->size = (uint32_t)size;
    if (*rest == ' ')
        out->module = rest + 1;
    return offset < size && size <= UINT32_MAX && offset <= address;
}

bool vp_kernel_names_find(struct vp_kernel_names *names, uint64_t address, struct vp_kernel_function *out)
{
    names->question->address = address;
    return vp_bpf_run(names->bpf, "name_of") && vp_kernel_names_parse(names->question->text, address, out);
}

bool vp_kernel_names_is_fixed(const struct vp_kernel_names *names, uint64_t address)
{
    return address >= names->text_start && address < names->text_end;
}
