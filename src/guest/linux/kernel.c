#include "guest/linux/kernel.h"

#include <stdio.h>
#include <string.h>

#include "guest/linux/cpu.h"

enum { MAX_BTF = 32 << 20, MAX_NOTES = 4096, LARGEST_STACK = 64 * 1024 };

uint64_t vp_peek(const struct vp_kernel *kernel, uint64_t structure, enum vp_field field)
{
    const struct vp_place *place = &kernel->layout.of[field];
    uint64_t value = 0;
    if (structure && place->present)
        vp_space_number(&kernel->space, structure + place->offset, VP_MIN(place->size, 8u), &value);
    return value;
}

uint64_t vp_peek_word(const struct vp_kernel *kernel, uint64_t address)
{
    uint64_t value = 0;
    if (address)
        vp_space_number(&kernel->space, address, kernel->word, &value);
    return value;
}

bool vp_peek_bit(const struct vp_kernel *kernel, uint64_t structure, enum vp_field field)
{
    const struct vp_place *place = &kernel->layout.of[field];
    uint64_t byte;
    return structure && place->present &&
           vp_space_number(&kernel->space, structure + place->offset, 1, &byte) &&
           (byte >> place->bits % 8 & 1);
}

uint64_t vp_per_cpu(const struct vp_kernel *kernel, uint64_t cpu, uint64_t variable)
{
    uint64_t offsets = kernel->at.per_cpu_offsets;
    uint64_t address = variable + (offsets ? vp_peek_word(kernel, offsets + cpu * kernel->word) : 0);
    return kernel->word == 8 ? address : (uint32_t)address;
}

uint8_t *vp_kernel_copy(const struct vp_kernel *kernel, uint64_t address, uint64_t size, size_t limit)
{
    if (!address || size > limit)
        return NULL;
    uint8_t *bytes = vp_alloc((size_t)size + 1, 1);
    if (vp_space_read(&kernel->space, address, bytes, (size_t)size))
        return bytes;
    free(bytes);
    return NULL;
}

uint64_t vp_list_next(const struct vp_kernel *kernel, struct vp_list *list, enum vp_field field)
{
    if (list->left == 0 || !vp_has(kernel, field))
        return 0;
    list->link = vp_peek_word(kernel, list->link ? list->link : list->head);
    list->left = list->link && list->link != list->head ? list->left : 0;
    if (list->left == 0)
        return 0;
    list->left--;
    return list->link - vp_offset(kernel, field);
}

struct vp_kernel_names {
    const struct vp_ksyms *own, *extra;
    uint64_t slide;
};

static uint64_t address_of(const struct vp_kernel_names *names, const char *name)
{
    uint64_t address = vp_ksyms_address(names->own, name);
    if (address || !names->extra)
        return address;
    address = vp_ksyms_address(names->extra, name);
    /* An offset in the per-CPU area does not move with the kernel. */
    return address >= vp_ksyms_address(names->extra, "_stext") ? address + names->slide : address;
}

uint64_t vp_kernel_symbol(const struct vp_kernel_names *names, const char *choices)
{
    uint64_t address = 0;
    char text[128], *rest = text;
    snprintf(text, sizeof text, "%s", choices);
    while (rest && !address)
        address = address_of(names, strsep(&rest, " "));
    return address;
}

static struct vp_kernel_addresses find_addresses(const struct vp_kernel_names *names, unsigned word)
{
    return (struct vp_kernel_addresses){
        .per_cpu_offsets = address_of(names, "__per_cpu_offset"),
        .run_queues = address_of(names, "runqueues"),
        .first_task = address_of(names, "init_task"),
        .forks = address_of(names, "total_forks"),
        .cpu_count = address_of(names, "nr_cpu_ids"),
        .init_cgroups = address_of(names, "init_css_set"),
        .timekeeper = vp_kernel_symbol(names, "shadow_timekeeper timekeeper_data tk_core"),
        .modules = address_of(names, "modules"),
        .bpf_tree = address_of(names, "bpf_tree"),
        .tracers = address_of(names, "ftrace_ops_trampoline_list"),
        .tracer = address_of(names, "ftrace_caller"),
        .tracer_with_registers = address_of(names, "ftrace_regs_caller"),
        .page_array = address_of(names, word == 8 ? "vmemmap_base" : "mem_map"),
        .direct_map = address_of(names, "page_offset_base"),
        .entry_code = address_of(names, "__entry_text_start"),
        .entry_code_end = address_of(names, "__entry_text_end"),
        .orc_addresses = address_of(names, "__start_orc_unwind_ip"),
        .orc_addresses_end = address_of(names, "__stop_orc_unwind_ip"),
        .orc_entries = address_of(names, "__start_orc_unwind"),
        .btf = address_of(names, "__start_BTF"),
        .btf_end = address_of(names, "__stop_BTF"),
    };
}

/* THREAD_SIZE is a macro, but the first task's stack has symbols at both ends. */
static void measure_stacks(struct vp_kernel *kernel, const struct vp_kernel_names *names)
{
    uint64_t size = vp_kernel_symbol(names, "__end_init_task __end_init_stack") -
                    vp_kernel_symbol(names, "init_stack init_thread_union");
    kernel->stack_size = size >= VP_PAGE && size <= LARGEST_STACK ? (uint32_t)size : 2048 * kernel->word;
}

static bool read_btf(struct vp_kernel *kernel)
{
    uint64_t size = kernel->at.btf_end - kernel->at.btf;
    VP_FREED uint8_t *bytes = vp_kernel_copy(kernel, kernel->at.btf, size, MAX_BTF);
    return bytes && vp_layout_from_btf(&kernel->layout, bytes, (size_t)size, kernel->word);
}

static void read_identity(struct vp_kernel *kernel, const struct vp_kernel_names *names)
{
    char banner[VP_LANDMARK_BYTES + 1] = "";
    memcpy(banner, kernel->landmark_bytes, VP_LANDMARK_BYTES);
    if (sscanf(banner, "Linux version %64[!-~]", kernel->release) != 1)
        strcpy(kernel->release, "unknown");
    uint64_t notes = address_of(names, "__start_notes"), size = address_of(names, "__stop_notes") - notes;
    VP_FREED uint8_t *bytes = vp_kernel_copy(kernel, notes, size, MAX_NOTES);
    if (bytes)
        vp_elf_notes_build_id(bytes, (size_t)size, &kernel->build_id);
}

static bool maps_kernel(const struct vp_kernel *kernel, const struct vp_space *space)
{
    struct vp_translation page;
    return vp_space_translate(space, kernel->landmark, &page) && page.physical == kernel->landmark_physical;
}

static bool space_under(const struct vp_kernel *kernel, uint64_t table, struct vp_space *out)
{
    struct vp_translation page;
    if (!table || !vp_space_translate(&kernel->space, table, &page))
        return false;
    *out = (struct vp_space){kernel->space.ram, page.physical, kernel->space.paging};
    bool aligned = vp_space_table(out) == page.physical;
    out->root |= kernel->space.root & vp_paging_format(out->paging)->kernel_root_bits;
    return aligned && maps_kernel(kernel, out);
}

bool vp_kernel_is_root(const struct vp_kernel *kernel, uint64_t table)
{
    return space_under(kernel, table, &(struct vp_space){0});
}

bool vp_kernel_adopt_root(struct vp_kernel *kernel, uint64_t table)
{
    struct vp_space own;
    if (!space_under(kernel, table, &own))
        return false;
    kernel->space = own;
    kernel->at.root_table = table;
    return kernel->root_is_own = true;
}

/* A process's tables may be freed at any moment, but the kernel's own are there once it has started. */
static void adopt_own_root(struct vp_kernel *kernel)
{
    if (!kernel->root_is_own)
        vp_kernel_adopt_root(kernel, kernel->at.root_table);
}

bool vp_kernel_learn(struct vp_kernel *kernel, const struct vp_discovery *found, const struct vp_ksyms *extra,
                     uint64_t slide, const struct vp_layout *layout)
{
    struct vp_kernel_names names = {&found->symbols, extra, slide};
    kernel->at = find_addresses(&names, kernel->word);
    kernel->init_task = address_of(&names, "init_task");
    measure_stacks(kernel, &names);
    if (!kernel->cpu->learn(kernel, &names))
        return false;
    adopt_own_root(kernel);
    read_identity(kernel, &names);
    if (!read_btf(kernel))
        kernel->layout = layout ? *layout : (struct vp_layout){0};
    return true;
}

struct vp_kernel *vp_kernel_new(const struct vp_space *space, const struct vp_discovery *found,
                                const struct vp_ksyms *extra, uint64_t slide, const struct vp_layout *layout)
{
    struct vp_kernel *kernel = vp_new(struct vp_kernel);
    struct vp_translation page;
    kernel->space = *space;
    kernel->cpu = vp_linux_cpu_of(vp_paging_format(space->paging)->abi);
    kernel->word = vp_paging_word(space->paging);
    kernel->landmark = found->landmark;
    if (!kernel->cpu || !vp_space_translate(space, found->landmark, &page) ||
        !vp_ram_read(space->ram, page.physical, kernel->landmark_bytes, VP_LANDMARK_BYTES)) {
        free(kernel);
        return NULL;
    }
    kernel->landmark_physical = page.physical;
    if (!vp_kernel_learn(kernel, found, extra, slide, layout)) {
        free(kernel);
        return NULL;
    }
    vp_ksyms_functions(&found->symbols, &kernel->functions);
    return kernel;
}

void vp_kernel_free(struct vp_kernel *kernel)
{
    if (kernel)
        vp_symbols_free(&kernel->functions);
    free(kernel);
}

enum vp_presence vp_kernel_check(struct vp_kernel *kernel, const struct vp_vcpu_state *state, uint64_t pc)
{
    struct vp_space space = vp_vcpu_space(kernel->space.ram, state, kernel->landmark);
    uint8_t bytes[VP_LANDMARK_BYTES];
    if (!vp_ram_read(space.ram, kernel->landmark_physical, bytes, sizeof bytes) ||
        memcmp(bytes, kernel->landmark_bytes, sizeof bytes) != 0)
        return VP_KERNEL_GONE;
    if (space.paging != kernel->space.paging)
        return VP_KERNEL_ELSEWHERE;

    uint64_t roots[VP_MAX_KERNEL_ROOTS];
    for (size_t i = 0, count = kernel->cpu->kernel_roots(&space, roots); i < count; i++) {
        space.root = roots[i];
        if (!maps_kernel(kernel, &space))
            continue;
        if (!kernel->root_is_own)
            kernel->space = space;
        adopt_own_root(kernel);
        return VP_KERNEL_RUNNING;
    }
    struct vp_translation page;
    space = vp_vcpu_space(space.ram, state, pc);
    if (!vp_space_translate(&space, pc, &page))
        return VP_KERNEL_UNTOLD;
    /* After a kexec the old kernel lingers in memory. The pc tells. */
    bool displaced = !page.user && vp_image_address(kernel, page.physical) != pc;
    return displaced ? VP_KERNEL_ELSEWHERE : VP_KERNEL_UNCONFIRMED;
}
