#include "source/perfdata/kernel.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "base/text.h"
#include "object/running.h"
#include "object/symbols.h"
#include "source/perfdata/identity.h"

#define KERNEL_PATH "[kernel.kallsyms]"
#define KALLSYMS_LINE "%" PRIx64 " %c %s\n"
enum { MAX_KALLSYMS = 256 << 20, MAX_MODULES = 4096, PAGE = 4096 };

void vp_perfdata_kernel_add(struct vp_perfdata_kernel *kernel, struct vp_perfdata_facts *facts,
                            struct vp_mapping *map)
{
    bool core = vp_starts_with(map->path, KERNEL_PATH);
    if (map->build_id.length == 0)
        map->build_id = vp_perfdata_build_id(facts, core ? KERNEL_PATH : map->path);
    if (core) {
        kernel->build_id = map->build_id;
        kernel->anchor = vp_intern_string(&facts->texts, map->path + strlen(KERNEL_PATH));
        kernel->anchor_address = map->offset;
        kernel->end = map->start + map->length;
        map->path = "[kernel]";
        return;
    }
    const char *file = vp_base_name(map->path) + (map->path[0] == '[' && !strchr(map->path, '/'));
    VP_FREED char *name = vp_format("[%.*s]", (int)strcspn(file, ".] \n"), file);
    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
    map->path = vp_intern_string(&facts->texts, name);
    if (kernel->modules.count < MAX_MODULES)
        vp_vec_push(&kernel->modules, (struct vp_perfdata_module){map->path, map->start, map->length});
}

/* 0 if the kernel itself has no such symbol. */
static uint64_t address_of(const char *kallsyms, const char *name)
{
    VP_FREED char *ending = vp_format(" %s\n", name);
    const char *found = strstr(kallsyms, ending);
    while (found && found > kallsyms && found[-1] != '\n')
        found--;
    return found ? strtoull(found, NULL, 16) : 0;
}

/* A fixed address lies within 4 GiB of where a power of two of the address space starts. */
static bool is_randomized(uint64_t address)
{
    uint64_t below_top = ~address >> 32;
    return (below_top & (below_top + 1)) != 0;
}

static char *running_symbols(const struct vp_perfdata_kernel *kernel, const struct vp_perfdata_facts *facts)
{
    struct vp_build_id running = vp_running_build_id(NULL);
    if (kernel->build_id.length ? !vp_build_id_equal(&kernel->build_id, &running)
                                : !vp_perfdata_may_be_local(facts))
        return NULL;
    char *text = vp_read_text("/proc/kallsyms", MAX_KALLSYMS);
    uint64_t anchor = text ? address_of(text, kernel->anchor) : 0;
    /* With no build id to go by, it must begin and end just where the recorded one did. perf does not always
     * find the end, and then only an address that each boot draws anew is proof. */
    if (anchor && (kernel->build_id.length ||
                   (anchor == kernel->anchor_address &&
                    (kernel->end == UINT64_MAX ? is_randomized(anchor)
                                               : address_of(text, "_etext") == kernel->end ||
                                                     address_of(text, "_edata") == kernel->end))))
        return text;
    free(text);
    return NULL;
}

static char *cached_symbols(const struct vp_perfdata_kernel *kernel, const struct vp_search *search)
{
    VP_FREED char *name = vp_build_id_path(&kernel->build_id, "/kallsyms");
    char *text = NULL;
    for (size_t i = 0; i < search->folder_count && !text && kernel->build_id.length > 1; i++)
        text = vp_read_textf(MAX_KALLSYMS, "%s/%s", search->folders[i], name);
    return text;
}

static void put_elf_symbol(void *text, const struct vp_elf_symbol *symbol)
{
    bool code = symbol->type == STT_FUNC || symbol->type == STT_NOTYPE;
    if (*symbol->name && symbol->section != SHN_ABS)
        vp_buffer_printf(text, KALLSYMS_LINE, symbol->address,
                         !code                           ? 'd'
                         : symbol->binding == STB_GLOBAL ? 'T'
                                                         : 't',
                         symbol->name);
}

static char *vmlinux_symbols(const struct vp_perfdata_kernel *kernel, const struct vp_search *search)
{
    struct vp_image image = {.path = "vmlinux", .build_id = kernel->build_id};
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    struct vp_buffer text = {0};
    VP_CLOSED int fd = vp_search_open((void *)search, &image, 0);
    if (vp_elf_open_fd(&elf, fd))
        vp_elf_visit_symbols(&elf, SHT_SYMTAB, put_elf_symbol, &text);
    return text.count ? vp_buffer_text(&text) : NULL;
}

/* Modules are loaded elsewhere at each boot, so their symbols are left out. */
static char *moved_symbols(char *kallsyms, uint64_t shift)
{
    struct vp_buffer text = {0};
    struct vp_kallsyms_line symbol;
    for (char *line; (line = vp_next_line(&kallsyms));)
        if (vp_kallsyms_parse_line(line, &symbol) && !symbol.module && symbol.address)
            vp_buffer_printf(&text, KALLSYMS_LINE, symbol.address + shift, symbol.type, symbol.name);
    return vp_buffer_text(&text);
}

/* Lists the modules whose first function is where the file has their start. */
static char *modules_in_place(const struct vp_perfdata_kernel *kernel, const char *kallsyms)
{
    VP_FREED char *copy = vp_strdup(kernel->modules.count ? kallsyms : "");
    VP_SCOPED(vp_map_free) struct vp_map lowest = {0};
    struct vp_kallsyms_line symbol;
    for (char *rest = copy, *line; (line = vp_next_line(&rest));) {
        if (!vp_kallsyms_parse_line(line, &symbol) || !symbol.module || !strchr("tT", symbol.type))
            continue;
        uint64_t key = vp_hash_bytes(symbol.module, strlen(symbol.module)), known = vp_map_get(&lowest, key);
        if (symbol.address && (!known || symbol.address < known))
            vp_map_put(&lowest, key, symbol.address);
    }
    struct vp_buffer text = {0};
    VP_EACH (module, &kernel->modules) {
        size_t length = strlen(module->name);
        if (vp_map_get(&lowest, vp_hash_bytes(module->name, length)) - module->start < PAGE)
            vp_buffer_printf(&text, "%.*s %" PRIu64 " 0x%" PRIx64 "\n", (int)length - 2, module->name + 1,
                             module->length, module->start);
    }
    return vp_buffer_text(&text);
}

void vp_perfdata_kernel_emit(const struct vp_perfdata_kernel *kernel, const struct vp_perfdata_facts *facts,
                             const struct vp_import_job *job)
{
    bool anchored = kernel->anchor && *kernel->anchor && kernel->anchor_address;
    VP_FREED char *symbols = job->kallsyms ? vp_strdup(job->kallsyms) : NULL;
    if (!symbols && anchored && !(symbols = running_symbols(kernel, facts)) &&
        !(symbols = cached_symbols(kernel, job->search)))
        symbols = vmlinux_symbols(kernel, job->search);
    uint64_t anchor = symbols && anchored ? address_of(symbols, kernel->anchor) : 0;
    if (!anchor && !job->kallsyms)
        return;
    VP_FREED char *moved = anchor && anchor != kernel->anchor_address
                               ? moved_symbols(symbols, kernel->anchor_address - anchor)
                               : NULL;
    VP_FREED char *modules = modules_in_place(kernel, moved ? "" : symbols);
    vp_emit(&job->sink,
            &(struct vp_event){.kind = VP_EVENT_KERNEL, .kernel = {moved ? moved : symbols, modules}});
}
