/* guest_seeds DUMP FOLDER NAME: makes small seeds for the fuzzers from the dump of a 64-bit guest, of which a
 * vCPU is in a user's program. On x86 it must have no page-table isolation. Each goes to FOLDER/TARGET/NAME.
 * Fails if the pc gets no name from the seed alone. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/cursor.h"
#include "base/file.h"
#include "fuzz/guest_image.h"
#include "guest/linux/derive/derive.h"
#include "tools/dumped.h"
#include "unit/kallsyms_writer.h"

static const char *folder, *seed_name;

static void save(const char *target, struct vp_buffer *seed)
{
    VP_FREED char *parent = vp_format("%s/%s", folder, target), *path = vp_format("%s/%s", parent, seed_name);
    mkdir(parent, 0777);
    VP_CLOSED int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (fd < 0 || !vp_write_all(fd, seed->at, seed->count))
        err(1, "%s", path);
    vp_buffer_free(seed);
}

static bool read_ram(void *context, uint64_t address, void *out, size_t count)
{
    struct vp_buffer *seed = context;
    for (uint64_t at = address - address % VP_RAM_LINE; seed && at < address + count; at += VP_RAM_LINE) {
        struct guest_header header;
        struct guest_image image;
        struct guest_line line = {.address = at};
        if (image_open(seed->at, seed->count, &header, &image) && !image_line(&image, at) &&
            read_dump(at, line.bytes, VP_RAM_LINE))
            vp_buffer_put(seed, &line, sizeof line);
    }
    return read_dump(address, out, count);
}

static void save_images(const struct vp_kernel *kernel, const struct vp_vcpu_state *state)
{
    bool settled;
    uint64_t task = vp_peek_word(kernel, kernel->cpu->task_pointer(kernel, state, &settled));
    uint64_t pc = state->registers.value[vp_arch_of(state->registers.abi)->pc];
    uint64_t root =
        vp_task_root(kernel, &(struct vp_guest_task){.identity.mm = vp_peek(kernel, task, VP_F_TASK_MM)});
    struct guest_header header = {
        root, kernel->space.root, task, pc, kernel->space.paging, kernel->fixed_page_array, kernel->at,
        {{0}}};
    for (size_t i = 0; i < VP_FIELD_COUNT; i++) {
        const struct vp_place *place = &kernel->layout.of[i];
        memcpy(header.fields[i], (uint16_t[]){place->present, (uint16_t)place->bits, (uint16_t)place->size},
               sizeof header.fields[i]);
    }
    struct vp_buffer seed = {0};
    vp_buffer_put(&seed, &header, sizeof header);
    exercise_paging(&header, &(struct vp_guest_memory){read_ram, &seed});
    save("paging", &seed);

    struct guest_image image;
    vp_buffer_put(&seed, &header, sizeof header);
    exercise_structures(&header, &(struct vp_guest_memory){read_ram, &seed});
    if (!image_open(seed.at, seed.count, &header, &image) ||
        !exercise_structures(&header, &(struct vp_guest_memory){image_read, &image}))
        errx(1, "the pc has no name");
    save("vma", &seed);

    vp_buffer_put(&seed, &header, sizeof header);
    if (exercise_waits(&header, &(struct vp_guest_memory){read_ram, &seed}) == 0)
        errx(1, "no task has a descriptor");
    save("waits", &seed);
}

static void put_memory(struct vp_buffer *seed, const struct vp_kernel *kernel, uint64_t address, size_t count)
{
    seed->count += vp_space_copy(&kernel->space, address, vp_buffer_room(seed, count), count);
}

/* The first types, which include the task, with the first names. */
static void save_btf(const struct vp_kernel *kernel)
{
    enum { HEADER = 24, PART = 24 * 1024 };
    struct vp_buffer seed = {0};
    put_memory(&seed, kernel, kernel->at.btf, HEADER + PART);
    put_memory(&seed, kernel, kernel->at.btf + HEADER + vp_load(seed.at + 16, 4), PART);
    memcpy(seed.at + 8, (uint32_t[]){0, PART, PART, PART}, 16);
    save("btf", &seed);
}

/* Real entries, for made-up addresses, and a stack of addresses: see fuzz_orc.c. */
static void save_orc(const struct vp_kernel *kernel)
{
    enum { RULES = 64, SIZE = 2048 };
    struct vp_buffer seed = {0};
    vp_buffer_le(&seed, 2, 8);
    for (uint64_t i = 0; i < RULES; i++)
        vp_buffer_le(&seed, i * SIZE / RULES - seed.count, VP_ORC_ADDRESS_BYTES);
    put_memory(&seed, kernel, kernel->at.orc_entries + 9000 * VP_ORC_ENTRY_BYTES, RULES * VP_ORC_ENTRY_BYTES);
    while (seed.count < SIZE - 64)
        vp_buffer_le(&seed, seed.count * 7 % SIZE, 8);
    while (seed.count < SIZE)
        vp_buffer_le(&seed, 800, 2);
    save("orc", &seed);
}

static void save_kallsyms(struct vp_ksyms first_symbols, bool addresses_last)
{
    struct vp_buffer seed = {0};
    size_t start = 0;
    while (first_symbols.all.at[start].type == 'A')
        start++;
    first_symbols.all.at += start;
    first_symbols.all.count = 600;
    write_kallsyms(
        &seed, &first_symbols,
        &(struct kallsyms_style){8, 4, ADDRESS_OFFSETS_AND_PER_CPU, addresses_last, !addresses_last, 0});
    save("kallsyms", &seed);
}

int main(int argc, char **argv)
{
    static struct vp_ram ram;
    if (argc != 4)
        errx(2, "usage: guest_seeds DUMP FOLDER NAME");
    folder = argv[2];
    seed_name = argv[3];
    struct vp_vcpu_state state = *open_dump(argv[1]);
    for (uint32_t i = 0; !(state.flags & VP_VCPU_USER) && i < dumped.vcpus.count; i++) {
        state = dumped.vcpus.at[i];
        state.vcpu = i;
    }
    vp_ram_start(&ram, &(struct vp_guest_memory){read_ram, NULL}, UINT32_MAX);
    struct vp_space space = vp_vcpu_space(&ram, &state, UINT64_MAX);
    struct vp_discovery found;
    struct vp_kernel *kernel =
        vp_discover(&space, 0, &found) ? vp_kernel_new(&space, &found, NULL, 0, NULL) : NULL;
    if (!kernel)
        errx(1, "no kernel was found");
    struct vp_derivation *derivation = vp_derivation_new(kernel, &found.symbols);
    if (derivation)
        vp_derive(derivation);
    vp_derivation_free(derivation);
    save_images(kernel, &state);
    save_btf(kernel);
    if (kernel->at.orc_entries)
        save_orc(kernel);
    save_kallsyms(found.symbols, vp_ksyms_address(&found.symbols, "orc_header") != 0);
    vp_kernel_free(kernel);
    vp_ksyms_free(&found.symbols);
    return 0;
}
