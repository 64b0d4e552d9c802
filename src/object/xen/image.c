#include "object/xen/image.h"

#include <inttypes.h>

#include "base/text.h"

/* Xen has a gigabyte of addresses. At its end each CPU has a little generated code, where system calls
 * arrive and single instructions are emulated. */
enum { MAX_FUNCTION = 1 << 20, REGION = 1 << 30, STUBS = 16 << 20 };

struct listing {
    const struct vp_elf *elf;
    struct vp_buffer text;
    bool has_domains;
};

static void list_symbol(void *context, const struct vp_elf_symbol *symbol)
{
    struct listing *listing = context;
    if (!vp_is_xen_address(symbol->address) || symbol->section >= listing->elf->sections.count)
        return;
    bool is_code = listing->elf->sections.at[symbol->section].flags & SHF_EXECINSTR;
    const char *type = !is_code ? "d" : symbol->binding == STB_LOCAL ? "t" : "T";
    vp_buffer_printf(&listing->text, "%" PRIx64 " %s %s\n", symbol->address, type, symbol->name);
    listing->has_domains |= strcmp(symbol->name, "idle_vcpu") == 0;
}

char *vp_xen_list_symbols(const struct vp_elf *elf, const char *path, struct vp_err *err)
{
    struct listing listing = {.elf = elf};
    if (elf->abi != VP_ABI_X86_64 || !vp_elf_visit_symbols(elf, SHT_SYMTAB, list_symbol, &listing) ||
        !listing.has_domains)
        vp_err_set(err, VP_E_CORRUPT, "give the file xen-syms, from Xen's build or its debug package",
                   "%s is not an ELF file with Xen's symbols", path);
    else if (elf->build_id.length == 0)
        vp_err_set(err, VP_E_UNSUPPORTED, "in dom0, leave it out: Xen lists its own symbols",
                   "%s has no build id to check it by", path);
    else
        return vp_buffer_text(&listing.text);
    vp_buffer_free(&listing.text);
    return NULL;
}

/* The linker's marks share their addresses with functions. */
static uint8_t rank_of(const char *name, char type)
{
    return name[0] == '_' && (strstr(name, "text") || strcmp(name, "_start") == 0) ? 0 : type == 'T' ? 2 : 1;
}

void vp_xen_image_load(struct vp_hypervisor_image *xen, const char *list, const struct vp_build_id *build_id)
{
    vp_hypervisor_image_free(xen);
    xen->image = (struct vp_image){vp_image_serial(), VP_XEN_IMAGE, *build_id, VP_IMAGE_KERNEL};
    xen->start = VP_XEN_START;
    xen->size = VP_XEN_SIZE;
    uint64_t text = 0;
    VP_FREED char *copy = vp_strdup(list);
    struct vp_kallsyms_line entry;
    for (char *rest = copy, *line; (line = vp_next_line(&rest));) {
        if (!vp_kallsyms_parse_line(line, &entry) || !vp_is_xen_address(entry.address))
            continue;
        const char *mark = strchr(entry.name, '#'), *name = mark ? mark + 1 : entry.name; /* FILE#NAME */
        if (strcmp(name, "_stext") == 0)
            text = entry.address;
        /* There are no sizes: whatever is no function only marks the end of the one before it. */
        struct vp_symbol symbol = {.address = entry.address, .name = "", .open = true};
        if (strchr("tTwW", entry.type) && *name && strcmp(name, "_etext") != 0 &&
            strcmp(name, "_einittext") != 0 && strcmp(name, "__image_base__") != 0)
            symbol =
                (struct vp_symbol){entry.address, name, MAX_FUNCTION, 0, rank_of(name, entry.type), true};
        vp_symbols_add(&xen->symbols, symbol);
    }
    if (text)
        vp_symbols_add(&xen->symbols, (struct vp_symbol){(text | (REGION - 1)) - (STUBS - 1), "[entry stubs]",
                                                         STUBS, 0, 2, false});
    vp_symbols_finish(&xen->symbols);
}
