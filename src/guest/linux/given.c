#include "guest/linux/given.h"

#include <sys/stat.h>

#include "base/map.h"
#include "base/text.h"
#include "guest/linux/cpu.h"
#include "guest/linux/derive/image.h"
#include "guest/linux/vmlinuz.h"
#include "object/packed.h"

enum {
    MAX_LIST = 256 << 20,
    MAX_BTF = 32 << 20,
    MAX_NOTES = 4096,
    KERNEL_ALIGNMENT = 64 << 10,
};

static void add_elf_symbol(void *context, const struct vp_elf_symbol *symbol)
{
    struct vp_given *given = context;
    bool is_code = symbol->section < given->elf.sections.count &&
                   (given->elf.sections.at[symbol->section].flags & SHF_EXECINSTR);
    if (symbol->name[0] && symbol->type != STT_FILE && symbol->type != STT_SECTION)
        vp_ksyms_add(&given->symbols, symbol->address, (is_code ? "Tt" : "Dd")[symbol->binding == STB_LOCAL],
                     symbol->name);
}

/* A boot image has no symbols, but its section headers show where the tables lie. */
static void add_section_symbols(struct vp_given *given)
{
    static const char *const edges[][3] = {
        {".text", "_stext", "_etext"},
        {".notes", "__start_notes", "__stop_notes"},
        {".BTF", "__start_BTF", "__stop_BTF"},
        {".orc_unwind_ip", "__start_orc_unwind_ip", "__stop_orc_unwind_ip"},
        {".orc_unwind", "__start_orc_unwind", "__stop_orc_unwind"},
    };
    for (size_t i = 0; i < VP_COUNT(edges); i++) {
        const struct vp_elf_section *section = vp_elf_section(&given->elf, edges[i][0]);
        if (section) {
            vp_ksyms_add(&given->symbols, section->address, 'R', edges[i][1]);
            vp_ksyms_add(&given->symbols, section->address + section->size, 'R', edges[i][2]);
        }
    }
}

static void read_layout(struct vp_given *given, int fd)
{
    const struct vp_elf_section *section = vp_elf_section(&given->elf, ".BTF");
    size_t size;
    VP_FREED uint8_t *btf = vp_section_contents(&given->elf.bytes, section, MAX_BTF, &size);
    bool from_btf = btf && vp_layout_from_btf(&given->layout, btf, size, given->elf.word);
    if (!from_btf && given->unpacked.count == 0 && vp_debug_section(&given->elf, ".debug_info"))
        vp_layout_from_dwarf(&given->layout, fd);
}

/* By name, since a separate debug file has the headers of these sections without their content. */
static const struct vp_elf_section *section_header(const struct vp_elf *elf, const char *name)
{
    VP_EACH (section, &elf->sections)
        if (strcmp(section->name, name) == 0)
            return section;
    return NULL;
}

static bool open_elf(struct vp_given *given, int fd, struct vp_err *err)
{
    if (given->elf.abi == VP_ABI_NONE)
        return vp_fail(err, VP_E_UNSUPPORTED, "give the file that the guest was booted from",
                       "%s is for a CPU that virtprof does not support", given->path);
    bool is_linux =
        section_header(&given->elf, ".init.text") && section_header(&given->elf, ".altinstructions");
    given->kind = is_linux ? VP_GIVEN_LINUX : VP_GIVEN_PROGRAM;
    if (!is_linux)
        return true;
    if (!vp_elf_visit_symbols(&given->elf, SHT_SYMTAB, add_elf_symbol, given))
        add_section_symbols(given);
    vp_vec_sort(&given->symbols.all, vp_compare_leading_key);
    read_layout(given, fd);
    const struct vp_elf_section *notes = section_header(&given->elf, ".notes");
    given->notes = notes ? notes->address : 0;
    given->notes_size = notes ? notes->size : 0;
    return true;
}

/* Its offsets stand in for addresses. False if it has no build id to be known by. */
static bool open_flat(struct vp_given *given, uint64_t code)
{
    struct vp_kernel_copy copy = {given->unpacked.at, given->unpacked.count, 0, sizeof(uint64_t)};
    size_t note = vp_image_find_build_id(&copy, &given->elf.build_id), size;
    if (note == SIZE_MAX)
        return false;
    given->kind = VP_GIVEN_LINUX;
    given->notes = note;
    given->notes_size = VP_BUILD_ID_NOTE_BYTES;
    vp_ksyms_add(&given->symbols, code, 'T', "_stext");
    vp_image_find_layout(&copy, &given->layout, &size);
    return true;
}

static bool open_boot_image(struct vp_given *given, int fd, const struct vp_linux_cpu *cpu,
                            struct vp_err *err)
{
    struct vp_bytes kernel = vp_bytes_of_memory(given->unpacked.at, given->unpacked.count);
    uint64_t code = cpu->code_offset ? cpu->code_offset(&kernel) : 0;
    if (!code && vp_elf_open(&given->elf, kernel))
        return open_elf(given, fd, err);
    return (code && open_flat(given, code)) ||
           vp_fail(err, VP_E_CORRUPT, "give the kernel's vmlinux instead",
                   "the boot image %s holds no kernel with a build id", given->path);
}

static bool open_list(struct vp_given *given, const struct vp_bytes *file, struct vp_err *err)
{
    VP_FREED char *text = (char *)vp_bytes_copy(file, 0, file->size, MAX_LIST);
    struct vp_kallsyms_line symbol;
    bool has_start = false;
    for (char *rest = text, *line; rest && (line = vp_next_line(&rest));) {
        if (vp_kallsyms_parse_line(line, &symbol) && !symbol.module) {
            vp_ksyms_add(&given->symbols, symbol.address, symbol.type, symbol.name);
            has_start |= strcmp(symbol.name, "_stext") == 0;
        }
    }
    given->kind = VP_GIVEN_SYMBOL_LIST;
    vp_vec_sort(&given->symbols.all, vp_compare_leading_key);
    if (!has_start)
        return vp_fail(err, VP_E_CORRUPT,
                       "give a vmlinux, vmlinuz, System.map, copy of /proc/kallsyms or ELF program",
                       "%s is neither a kernel nor a list of its symbols", given->path);
    if (!vp_ksyms_address(&given->symbols, "_stext"))
        return vp_fail(err, VP_E_CORRUPT, "copy /proc/kallsyms as root", "the addresses in %s are hidden",
                       given->path);
    return true;
}

bool vp_given_open(struct vp_given *given, int fd, const char *path, struct vp_err *err)
{
    *given = (struct vp_given){0};
    struct stat status;
    if (fd < 0)
        return true;
    given->path = vp_strdup(path ? path : "the kernel= file");
    if (fstat(fd, &status) != 0)
        return vp_fail_errno(err, NULL, "cannot read %s", given->path);
    struct vp_bytes file = vp_bytes_of_fd(fd, (uint64_t)status.st_size);
    if (vp_elf_open(&given->elf, file))
        return open_elf(given, fd, err);
    vp_elf_close(&given->elf);
    for (enum vp_abi abi = 0; abi < VP_ABI_COUNT; abi++) {
        const struct vp_linux_cpu *cpu = vp_linux_cpu_of(abi);
        struct vp_payload payload;
        if (cpu && cpu->find_payload(&file, &payload))
            return vp_vmlinuz_unpack(&file, &payload, given->path, &given->unpacked, err) &&
                   open_boot_image(given, fd, cpu, err);
    }
    return open_list(given, &file, err);
}

void vp_given_close(struct vp_given *given)
{
    vp_elf_close(&given->elf);
    vp_buffer_free(&given->unpacked);
    vp_ksyms_free(&given->symbols);
    free(given->path);
}

static bool has_build_id_at(const struct vp_given *given, const struct vp_space *space, uint64_t slide)
{
    uint8_t bytes[MAX_NOTES];
    struct vp_build_id id = {0};
    return given->notes_size <= sizeof bytes &&
           vp_space_read(space, given->notes + slide, bytes, (size_t)given->notes_size) &&
           vp_elf_notes_build_id(bytes, (size_t)given->notes_size, &id) &&
           vp_build_id_equal(&id, &given->elf.build_id);
}

/* Link-time optimisation renames a few functions after kallsyms has listed them, hence the allowance. */
static bool has_same_functions(const struct vp_ksyms *given, const struct vp_ksyms *found, uint64_t slide)
{
    VP_SCOPED(vp_map_free) struct vp_map listed = {0};
    size_t functions = 0, missing = 0;
    VP_EACH (symbol, &given->all)
        vp_map_put(&listed, vp_hash_mix(symbol->hash, symbol->address + slide), 1);
    VP_EACH (symbol, &found->all) {
        if (vp_ksym_is_code(symbol)) {
            functions++;
            missing += !vp_map_get(&listed, vp_hash_mix(symbol->hash, symbol->address));
        }
    }
    return functions > 0 && missing <= functions / 2000;
}

bool vp_given_matches(const struct vp_given *given, const struct vp_space *space,
                      const struct vp_ksyms *found, uint64_t *slide)
{
    *slide = vp_ksyms_address(found, "_stext") - vp_ksyms_address(&given->symbols, "_stext");
    if (given->kind == VP_GIVEN_LINUX && given->elf.build_id.length > 0)
        return has_build_id_at(given, space, *slide);
    return has_same_functions(&given->symbols, found, *slide);
}

/* Tries each mapped place to which the notes may have been moved. */
static bool find_slide(const struct vp_given *given, const struct vp_space *space, uint64_t *slide)
{
    const struct vp_linux_cpu *cpu = vp_linux_cpu_of(vp_paging_format(space->paging)->abi);
    uint64_t start = 0, end = 0;
    if (cpu)
        cpu->image_range(space, &start, &end);
    for (uint64_t at = start; at >= start && at < end && space->ram->allowance > 0;) {
        struct vp_translation page;
        bool mapped = vp_space_translate(space, at += (given->notes - at) % KERNEL_ALIGNMENT, &page);
        if (mapped && has_build_id_at(given, space, *slide = at - given->notes))
            return true;
        at += mapped ? 1 : page.span;
    }
    return false;
}

bool vp_given_discover(const struct vp_given *given, const struct vp_space *space, struct vp_discovery *out)
{
    *out = (struct vp_discovery){0};
    if (given->kind != VP_GIVEN_LINUX || given->elf.build_id.length == 0)
        return false;
    uint64_t start = vp_ksyms_address(&given->symbols, "_stext"), slide,
             banner = vp_ksyms_address(&given->symbols, "linux_banner");
    if (!banner || !find_slide(given, space, &slide))
        return false;
    VP_EACH (symbol, &given->symbols.all)
        vp_ksyms_add(&out->symbols, symbol->address + (symbol->address >= start ? slide : 0), symbol->type,
                     symbol->name);
    out->landmark = banner + slide;
    return true;
}
