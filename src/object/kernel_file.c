#include "object/kernel_file.h"

#include <elfutils/libdwfl.h>

#include "base/file.h"
#include "unwind/arch.h"

enum { MAX_COPIES = 8, PAGE = 4096 };

struct vp_kernel_function {
    Dwfl *session;
    Dwfl_Module *module;
    uint64_t address, size;
};

int vp_kernel_file_open(const struct vp_image *image, const struct vp_search *search, unsigned attempt)
{
    int length = (int)strcspn(image->path + (image->path[0] == '['), "]/");
    VP_FREED char *name = strcmp(image->path, "[kernel]") == 0
                              ? vp_strdup("vmlinux")
                              : vp_format("%.*s.ko", length, image->path + (image->path[0] == '['));
    return vp_search_open((void *)search, &(struct vp_image){.path = name, .build_id = image->build_id},
                          attempt);
}

static int find_no_debug_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                              const char *file, const char *link, GElf_Word checksum, char **found)
{
    (void)module, (void)data, (void)name, (void)base, (void)file, (void)link, (void)checksum, (void)found;
    return -1;
}

/* Static functions may share a name. The kernel itself moves by whole pages, which tells them apart. */
static bool find_symbol(struct vp_kernel_function *function, const struct vp_frame *frame)
{
    bool moves_by_pages = strcmp(frame->image->path, "[kernel]") == 0;
    size_t matches = 0;
    for (int i = dwfl_module_getsymtab(function->module); i-- > 1;) {
        GElf_Sym symbol;
        GElf_Addr address;
        const char *name = dwfl_module_getsym_info(function->module, i, &symbol, &address, NULL, NULL, NULL);
        if (!name || strcmp(name, frame->symbol) != 0 || symbol.st_shndx == SHN_UNDEF ||
            (moves_by_pages && (address - (frame->address - frame->symbol_offset)) % PAGE != 0))
            continue;
        function->address = address;
        function->size = symbol.st_size;
        matches++;
    }
    return matches == 1;
}

static struct vp_kernel_function *open_in(int fd, const struct vp_frame *frame)
{
    static const Dwfl_Callbacks callbacks = {.find_debuginfo = find_no_debug_file,
                                             .section_address = dwfl_offline_section_address};
    struct vp_kernel_function *function = vp_new(struct vp_kernel_function);
    function->session = dwfl_begin(&callbacks);
    function->module = function->session ? dwfl_report_offline(function->session, "", "", fd) : NULL;
    if (!function->module)
        close(fd);
    if (function->module && dwfl_report_end(function->session, NULL, NULL) == 0 &&
        find_symbol(function, frame))
        return function;
    vp_kernel_function_free(function);
    return NULL;
}

struct vp_kernel_function *vp_kernel_function_open(const struct vp_frame *frame,
                                                   const struct vp_search *search)
{
    struct vp_kernel_function *best = NULL;
    Dwarf_Addr bias;
    int fd;
    for (unsigned attempt = 0; attempt < MAX_COPIES && !(best && dwfl_module_getdwarf(best->module, &bias)) &&
                               (fd = vp_kernel_file_open(frame->image, search, attempt)) >= 0;
         attempt++) {
        struct vp_kernel_function *next = open_in(fd, frame);
        vp_kernel_function_free(next ? best : NULL);
        best = next ? next : best;
    }
    return best;
}

struct vp_code_copy vp_kernel_function_code(const struct vp_kernel_function *function)
{
    Dwarf_Addr offset = function->address, bias;
    Elf_Scn *section = dwfl_module_address_section(function->module, &offset, &bias);
    Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
    GElf_Ehdr header;
    if (!data || !data->d_buf || offset > data->d_size || function->size > data->d_size - offset ||
        function->size > UINT32_MAX || !gelf_getehdr(dwfl_module_getelf(function->module, &bias), &header))
        return (struct vp_code_copy){0};
    return (struct vp_code_copy){
        (const uint8_t *)data->d_buf + offset, (uint32_t)function->size,
        vp_abi_of_elf(header.e_machine, header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4)};
}

bool vp_kernel_function_line(struct vp_kernel_function *function, uint64_t offset, struct vp_line *out)
{
    Dwfl_Line *line =
        offset < function->size ? dwfl_module_getsrc(function->module, function->address + offset) : NULL;
    out->file = line ? dwfl_lineinfo(line, NULL, &out->number, NULL, NULL, NULL) : NULL;
    out->folder = line ? dwfl_line_comp_dir(line) : NULL;
    return out->file && out->number > 0;
}

void vp_kernel_function_free(struct vp_kernel_function *function)
{
    if (function)
        dwfl_end(function->session);
    free(function);
}
