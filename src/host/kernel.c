#include "host/kernel.h"

#include "base/text.h"
#include "object/running.h"

enum { MAX_FUNCTION = 1 << 20, NO_IMAGE = UINT16_MAX, PAGE = 4096 };

static void add_image(struct vp_host_kernel *kernel, const char *name, uint64_t start, uint64_t end)
{
    VP_FREED char *path = vp_format("[%s]", name);
    struct vp_image image = vp_image_new(vp_arena_string(&kernel->symbols.names, path), VP_IMAGE_KERNEL);
    vp_vec_push(&kernel->images, (struct vp_host_kernel_image){image, start, end});
}

static void add_modules(struct vp_host_kernel *kernel, const char *modules)
{
    VP_FREED char *text = vp_strdup(modules);
    for (char *rest = text, *line; kernel->images.count < NO_IMAGE && (line = vp_next_line(&rest));) {
        const char *name = strsep(&line, " ");
        if (!line)
            continue;
        uint64_t size = strtoull(line, &line, 10), start = strtoull(line, NULL, 16);
        add_image(kernel, name, start, start + size);
    }
}

static uint16_t image_named(const struct vp_host_kernel *kernel, const char *module, uint16_t likely)
{
    if (!module)
        return 0;
    if (likely != NO_IMAGE && strcmp(kernel->images.at[likely].image.path, module) == 0)
        return likely;
    for (size_t i = 1; i < kernel->images.count; i++)
        if (strcmp(kernel->images.at[i].image.path, module) == 0)
            return (uint16_t)i;
    return NO_IMAGE;
}

/* Kallsyms has no sizes, so a function ends where anything else begins. What is no function, or is
 * generated code that may be gone by now, is kept only as such an end. */
static void add_symbol(struct vp_host_kernel *kernel, const struct vp_kallsyms_line *line, uint16_t owner)
{
    bool is_code = owner != NO_IMAGE && strchr("tTwW", line->type) &&
                   line->address < kernel->images.at[owner].end && strcmp(line->name, "_etext") != 0 &&
                   strcmp(line->name, "_einittext") != 0;
    struct vp_symbol symbol = {.address = line->address, .name = "", .open = true};
    if (is_code) {
        symbol.name = line->name;
        symbol.size = (uint32_t)VP_MIN(kernel->images.at[owner].end - line->address, (uint64_t)MAX_FUNCTION);
        symbol.owner = owner;
        symbol.rank = line->type == 'T' ? 2 : 1;
    }
    vp_symbols_add(&kernel->symbols, symbol);
}

/* Since Linux 6.4 a module's code is allocated apart from its data, so its size says little of where its last
 * function ends, and other code may follow it. A page that is never mapped lies between. */
static void trim_module_ends(struct vp_host_kernel *kernel)
{
    VP_EACH (symbol, &kernel->symbols.table) {
        const struct vp_symbol *next = symbol + 1;
        bool is_last =
            next == kernel->symbols.table.at + kernel->symbols.table.count || next->owner != symbol->owner;
        if (symbol->owner && is_last)
            symbol->size = (uint32_t)VP_MIN(symbol->size, (uint64_t)2 * PAGE - symbol->address % PAGE);
    }
}

void vp_host_kernel_load(struct vp_host_kernel *kernel, const char *kallsyms, const char *modules)
{
    vp_host_kernel_free(kernel);
    add_image(kernel, "kernel", 0, UINT64_MAX);
    add_modules(kernel, modules);
    uint16_t owner = 0;
    for (size_t length; *kallsyms; kallsyms += length + (kallsyms[length] != 0)) {
        char text[1024];
        struct vp_kallsyms_line line;
        length = (size_t)(strchrnul(kallsyms, '\n') - kallsyms);
        if (length >= sizeof text)
            continue;
        memcpy(text, kallsyms, length);
        text[length] = 0;
        /* Hidden addresses read as 0. */
        if (vp_kallsyms_parse_line(text, &line) && line.address != 0) {
            owner = image_named(kernel, line.module, owner);
            add_symbol(kernel, &line, owner);
        }
    }
    vp_symbols_finish(&kernel->symbols);
    trim_module_ends(kernel);
}

void vp_host_kernel_add(struct vp_host_kernel *kernel, const struct vp_kernel_function *function)
{
    uint16_t owner = image_named(kernel, *function->module ? function->module : NULL, NO_IMAGE);
    if (owner >= kernel->images.count || function->start < kernel->images.at[owner].start ||
        function->start >= kernel->images.at[owner].end)
        return;
    vp_symbols_insert(&kernel->symbols, (struct vp_symbol){.address = function->start,
                                                           .name = function->name,
                                                           .size = function->size,
                                                           .owner = owner});
}

bool vp_host_kernel_lost_module(const struct vp_host_kernel *former, const struct vp_host_kernel *kernel,
                                uint64_t address)
{
    for (size_t i = 1; i < former->images.count; i++) {
        const struct vp_host_kernel_image *module = &former->images.at[i];
        if (address >= module->start && address < module->end &&
            image_named(kernel, module->image.path, NO_IMAGE) == NO_IMAGE)
            return true;
    }
    return false;
}

void vp_host_kernel_read_build_ids(struct vp_host_kernel *kernel)
{
    VP_EACH (each, &kernel->images) {
        VP_FREED char *module = vp_format("%.*s", (int)strlen(each->image.path) - 2, each->image.path + 1);
        each->image.build_id = vp_running_build_id(each == kernel->images.at ? NULL : module);
    }
}

void vp_host_kernel_name(const struct vp_host_kernel *kernel, uint64_t address, struct vp_frame *frame)
{
    const struct vp_symbol *symbol = vp_symbols_find(&kernel->symbols, address);
    bool hidden = kernel->symbols.table.count == 0;
    frame->address = address;
    frame->image = symbol ? &kernel->images.at[symbol->owner].image : NULL;
    frame->symbol = symbol ? symbol->name : NULL;
    frame->symbol_offset = symbol ? (uint32_t)(address - symbol->address) : 0;
    frame->symbol_size = symbol ? symbol->size : 0;
    frame->unnamed = symbol ? VP_NAMED : hidden ? VP_UNNAMED_KERNEL_HIDDEN : VP_UNNAMED_NO_MAPPING;
}

void vp_host_kernel_free(struct vp_host_kernel *kernel)
{
    vp_symbols_free(&kernel->symbols);
    vp_vec_free(&kernel->images);
}
