/* derive_kernel DUMP KERNEL_FILE [SEED]: derives the addresses and the layout of a dumped
 * guest's kernel with its data symbols withheld, its BTF withheld, and both. Prints lines of CASE NAME VALUE,
 * where the case "told" has what the kernel and KERNEL_FILE, which may be "", say. Writes a seed for
 * fuzz_derive. */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "base/file.h"
#include "base/map.h"
#include "fuzz/derive_image.h"
#include "guest/linux/derive/steps.h"
#include "guest/linux/given.h"
#include "tools/dumped.h"

static uint64_t hidden; /* the physical address of a byte that reads as 0: BTF's magic number */
static uint64_t bytes_read;
static struct vp_map *touched; /* lines */
static struct derive_header header;
static const struct vp_kernel *told;

static bool read_ram(void *context, uint64_t address, void *out, size_t count)
{
    (void)context;
    if (!read_dump(address, out, count))
        return false;
    if (hidden && hidden - address < count)
        ((uint8_t *)out)[hidden - address] = 0;
    for (uint64_t at = address - address % VP_RAM_LINE; touched && at < address + count; at += VP_RAM_LINE)
        vp_map_put(touched, at, 1);
    bytes_read += count;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
uint64_t __real_vp_ksyms_address(const struct vp_ksyms *symbols, const char *name);
uint64_t __wrap_vp_ksyms_address(const struct vp_ksyms *symbols, const char *name);

/* Notes the functions that a derivation asks for. */
uint64_t __wrap_vp_ksyms_address(const struct vp_ksyms *symbols, const char *name)
{
    uint64_t address = __real_vp_ksyms_address(symbols, name);
    const struct vp_symbol *function = told && !touched ? vp_symbols_find(&told->functions, address) : NULL;
    struct derive_function *slot = header.functions;
    while (slot < header.functions + DERIVE_FUNCTIONS - 1 && slot->address && strcmp(slot->name, name) != 0)
        slot++;
    if (function) {
        *slot = (struct derive_function){address, function->size, ""};
        snprintf(slot->name, sizeof slot->name, "%s", name);
    }
    return address;
}
// NOLINTEND(bugprone-reserved-identifier)

static void print_number(const char *title, const char *name, uint64_t value)
{
    if (value)
        printf("%s %s %#" PRIx64 "\n", title, name, value);
}

static void print_kernel(const char *title, const struct vp_kernel *kernel)
{
    static const char *const names[] = {
#define FIELD_NAME(name, spellings) #name,
        VP_FIELDS(FIELD_NAME)};
    for (enum vp_field i = 0; i < VP_FIELD_COUNT; i++) {
        const struct vp_place *place = &kernel->layout.of[i];
        /* The clock's members count from wherever `timekeeper` points, so their values are compared. */
        if (i >= VP_F_CLOCK_OFFSET && i <= VP_F_CLOCK_SHIFT)
            print_number(title, names[i],
                         i == VP_F_CLOCK_FRACTION ? 0 : vp_peek(kernel, kernel->at.timekeeper, i));
        else if (place->present)
            printf("%s %s %u:%u\n", title, names[i], place->bits, place->size);
    }
    const struct vp_kernel_addresses *at = &kernel->at;
#define PRINT(member) print_number(title, #member, at->member)
    PRINT(root_table), PRINT(per_cpu_offsets), PRINT(current_task), PRINT(init_cgroups), PRINT(modules);
    PRINT(cpu_count), PRINT(hardware_id), PRINT(task_segment), PRINT(orc_addresses), PRINT(orc_addresses_end),
        PRINT(orc_entries), PRINT(btf), PRINT(first_task), PRINT(run_queues);
    PRINT(vdso), PRINT(vdso_end), PRINT(bpf_tree);
    print_number(title, "page_array",
                 at->page_array ? vp_peek_word(kernel, at->page_array) : kernel->fixed_page_array);
    print_number(title, "direct_map",
                 at->direct_map ? vp_peek_word(kernel, at->direct_map) : kernel->fixed_direct_map);
    print_number(title, "stack_size", kernel->stack_size);
    print_number(title, "build_id", vp_load(kernel->build_id.bytes, 8));
}

static void derive(const char *title, const struct vp_space *space, const struct vp_discovery *found,
                   bool all)
{
    struct vp_discovery left = {.landmark = found->landmark};
    const struct vp_ksyms *own = &found->symbols;
    const uint64_t edges[] = {vp_ksyms_address(own, "_stext"), vp_ksyms_address(own, "_etext"),
                              vp_ksyms_address(own, "_sinittext"), vp_ksyms_address(own, "_einittext")};
    VP_EACH (symbol, &own->all)
        if (all || (symbol->address >= edges[0] && symbol->address <= edges[1]) ||
            (symbol->address >= edges[2] && symbol->address <= edges[3]))
            vp_ksyms_add(&left.symbols, symbol->address, symbol->type, symbol->name);
    vp_ram_start(space->ram, &space->ram->memory, 1 << 22);
    struct vp_kernel *kernel = vp_kernel_new(space, &left, NULL, 0, NULL);
    uint64_t start = vp_now();
    bytes_read = 0;
    struct vp_derivation *derivation = vp_derivation_new(kernel, &left.symbols);
    if (derivation)
        vp_derive(derivation);
    fprintf(stderr, "%s: %s, %.1f ms, %" PRIu64 " KiB, %u reads\n", title,
            !derivation || vp_derivation_is_complete(derivation) ? "complete" : "incomplete",
            (double)(vp_now() - start) / VP_MILLISECOND, bytes_read / 1024,
            (1 << 22) - space->ram->allowance);
    print_kernel(title, kernel);
    vp_derivation_free(derivation);
    vp_kernel_free(kernel);
    vp_ksyms_free(&left.symbols);
}

static void save_seed(const char *path)
{
    struct vp_map lines = {0};
    touched = &lines;
    if (exercise_derivation(&header, &(struct vp_guest_memory){read_ram, NULL}) == 0)
        errx(1, "nothing is derived from the seed");
    VP_CLOSED int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    bool written = fd >= 0 && vp_write_all(fd, &header, sizeof header);
    for (const struct vp_ram_region *region = dumped.ram.regions;
         region < dumped.ram.regions + dumped.ram.count; region++)
        for (struct guest_line line = {.address = region->start};
             written && line.address - region->start < region->size; line.address += VP_RAM_LINE)
            if (vp_map_get(&lines, line.address))
                written =
                    read_dump(line.address, line.bytes, VP_RAM_LINE) && vp_write_all(fd, &line, sizeof line);
    if (!written)
        err(1, "%s", path);
    touched = NULL;
    vp_map_free(&lines);
}

int main(int argc, char **argv)
{
    static struct vp_ram ram;
    if (argc < 3)
        errx(2, "usage: derive_kernel DUMP KERNEL_FILE [SEED]");
    vp_ram_start(&ram, &(struct vp_guest_memory){read_ram, NULL}, UINT32_MAX);
    struct vp_space space = vp_vcpu_space(&ram, open_dump(argv[1]), UINT64_MAX);
    struct vp_discovery found;
    struct vp_given given;
    struct vp_err error;
    uint64_t slide = 0;
    VP_CLOSED int file = open(argv[2], O_RDONLY | O_CLOEXEC);
    if (!vp_discover(&space, 0, &found))
        errx(1, "no kernel was found");
    if (!vp_given_open(&given, file, argv[2], &error) ||
        (argv[2][0] && !vp_given_matches(&given, &space, &found.symbols, &slide)))
        errx(1, "%s does not match", argv[2]);
    struct vp_kernel *kernel = vp_kernel_new(&space, &found, &given.symbols, slide, &given.layout);
    /* Where nothing tells the addresses, BTF that is found by its shape still tells the layout. */
    struct vp_derivation *derivation = kernel->init_task ? NULL : vp_derivation_new(kernel, &found.symbols);
    if (derivation) {
        kernel->init_task = derivation->init_task;
        vp_derive(derivation);
    }
    vp_derivation_free(derivation);
    told = kernel;
    print_kernel("told", told);

    struct vp_translation btf;
    derive("no-symbols", &space, &found, false);
    hidden = vp_space_translate(&space, told->at.btf, &btf) ? btf.physical : 0;
    derive("no-btf", &space, &found, true);
    derive("neither", &space, &found, false);
    header.root = space.root;
    header.paging = space.paging;
    header.landmark = told->landmark;
    header.init_task = told->init_task;
    if (argc > 3)
        save_seed(argv[3]);
    vp_kernel_free(kernel);
    vp_given_close(&given);
    vp_ksyms_free(&found.symbols);
    return 0;
}
