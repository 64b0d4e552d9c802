/* replay_guest FILE HYPERVISOR [LIST OUT]: names a guest's saved snapshots again, and prints their stacks.
 * HYPERVISOR is the xen= file, or "". With a LIST such as ",3,17,", it also writes a reduced file that has
 * only those snapshots, and only the symbols, unwind rules and memory that they need. */
#include <fcntl.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "guest/linux/kernel.h"
#include "guest/systems.h"
#include "guest/xen/host.h"
#include "stream/code_copies.h"
#include "tools/saved.h"
#include "tools/stack_line.h"
#include "unwind/orc.h"

struct page {
    uint8_t bytes[VP_PAGE], known[VP_PAGE];
};

static struct vp_map memory;  /* as far as it has been read by the snapshot at hand */
static struct vp_map patches; /* these bytes replace the saved ones */
static struct vp_map written; /* what the reduced file has so far */
static int out = -1;
static uint64_t now;

static struct vp_discovery given; /* by a reduced file */
static struct vp_layout given_layout;

/* What the first pass finds to be needed. */
static struct vp_ksyms all_symbols;
static struct vp_map needed; /* addresses of symbols */
static struct vp_kernel kernel;
static size_t warm_ups;

static const char *const field_names[] = {
#define FIELD_NAME(name, spellings) #name,
    VP_FIELDS(FIELD_NAME)};

static uint8_t *byte_in(struct vp_map *pages, uint64_t address, bool make)
{
    struct page *page = vp_map_get_pointer(pages, address / VP_PAGE);
    if (!page && make)
        vp_map_put_pointer(pages, address / VP_PAGE, page = vp_new(struct page));
    if (make)
        page->known[address % VP_PAGE] = true;
    return page && page->known[address % VP_PAGE] ? &page->bytes[address % VP_PAGE] : NULL;
}

static void empty(struct vp_map *pages)
{
    size_t position = 0;
    for (void *page; (page = vp_map_next_pointer(pages, &position));)
        free(page);
    vp_map_free(pages);
}

static bool read_memory(void *context, uint64_t address, void *into, size_t count)
{
    (void)context;
    uint8_t *bytes = into;
    bool is_new = false;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *patch = byte_in(&patches, address + i, false),
                      *old = byte_in(&written, address + i, false);
        const uint8_t *byte = patch ? patch : byte_in(&memory, address + i, false);
        if (!byte)
            return false;
        bytes[i] = *byte;
        is_new |= out >= 0 && (!old || *old != *byte);
    }
    for (size_t i = 0; is_new && i < count; i++)
        *byte_in(&written, address + i, true) = bytes[i];
    if (is_new)
        save(out, SAVED_READ, &address, sizeof address, bytes, count);
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
WRAP(clock_gettime);
WRAP(vp_discover);
WRAP(vp_kernel_new);
WRAP(vp_ksyms_address);
WRAP(vp_code_copies_room);

/* Time is that of the snapshot, so that nothing depends on how fast this machine is. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = vp_timespec(now += VP_MICROSECOND);
    return 0;
}

static void copy_symbols(struct vp_ksyms *to, const struct vp_ksyms *from)
{
    VP_EACH (symbol, &from->all)
        vp_ksyms_add(to, symbol->address, symbol->type, symbol->name);
}

bool __wrap_vp_discover(const struct vp_space *space, uint64_t hint, struct vp_discovery *found)
{
    if (!given.landmark && out < 0)
        return __real_vp_discover(space, hint, found);
    *found = (struct vp_discovery){.landmark = given.landmark};
    copy_symbols(&found->symbols, &given.symbols);
    return given.landmark != 0;
}

struct vp_kernel *__wrap_vp_kernel_new(const struct vp_space *space, const struct vp_discovery *found,
                                       const struct vp_ksyms *extra, uint64_t slide,
                                       const struct vp_layout *layout)
{
    struct vp_kernel *made =
        __real_vp_kernel_new(space, found, extra, slide, given.landmark ? &given_layout : layout);
    if (made && !kernel.landmark && !given.landmark) {
        kernel = *made;
        copy_symbols(&all_symbols, &found->symbols);
    }
    return made;
}

uint64_t __wrap_vp_ksyms_address(const struct vp_ksyms *symbols, const char *name)
{
    uint64_t address = __real_vp_ksyms_address(symbols, name);
    if (address && !strstr(name, "_BTF"))
        vp_map_put(&needed, address, 1);
    return address;
}

/* The machine code of hot functions would be most of the file, and is not ours. */
uint8_t *__wrap_vp_code_copies_room(struct vp_code_copies *copies, const struct vp_frame *leaf)
{
    (void)copies, (void)leaf;
    return NULL;
}
// NOLINTEND(bugprone-reserved-identifier)

static void take_text(uint32_t kind, const char *text)
{
    char name[256], type;
    uint64_t address;
    struct vp_place place = {.present = true};
    // NOLINTBEGIN(cert-err34-c): this program wrote the text
    if (kind == SAVED_SYMBOL && sscanf(text, "%" SCNx64 " %c %255s", &address, &type, name) == 3) {
        if (type == '!')
            given.landmark = address;
        else
            vp_ksyms_add(&given.symbols, address, type, name);
    } else if (sscanf(text, "%255s %u %u %u", name, &place.offset, &place.size, &place.bits) == 4) {
        for (size_t i = 0; i < VP_FIELD_COUNT; i++)
            given_layout.of[i] = strcmp(field_names[i], name) == 0 ? place : given_layout.of[i];
    }
    // NOLINTEND(cert-err34-c)
}

static void give_text(uint32_t kind, char *text)
{
    save(out, kind, text, strlen(text) + 1, NULL, 0);
    take_text(kind, text);
    free(text);
}

static void resolve(struct vp_guest *guest, struct vp_snapshot *snapshot, size_t number, const char *list)
{
    bool listed = !list || is_listed(list, number);
    if (out >= 0 && !listed && number >= warm_ups)
        return;
    if (out >= 0) {
        snapshot->state.flags |= listed ? 0 : VP_VCPU_WARM_UP;
        save(out, SAVED_SNAPSHOT, snapshot, vp_snapshot_size(snapshot), NULL, 0);
    }
    struct vp_sample sample;
    now = VP_MAX(now, snapshot->state.time);
    vp_guest_resolve(guest, snapshot, &sample);
    if (!warm_ups && (kernel.landmark || sample.frames->symbol))
        warm_ups = number + 1;
    for (size_t i = 0; listed && i < sample.depth; i++)
        if (sample.frames[i].mode == VP_MODE_KERNEL && sample.frames[i].symbol)
            vp_map_put(&needed, sample.frames[i].address - sample.frames[i].symbol_offset, 1);
    if (list && listed && sample.frames->symbol) /* its address may be an alias */
        __wrap_vp_ksyms_address(&all_symbols, sample.frames->symbol);
    if (!list && !(snapshot->state.flags & (VP_VCPU_WARM_UP | VP_VCPU_NO_STACKS)))
        print_stack_line(number, &sample);
}

static void ignore(void *context, const struct vp_event *event)
{
    (void)context, (void)event;
}

/* A snapshot is named once the reads that followed it are in memory. */
static void replay(struct vp_cursor file, const char *hypervisor, const char *list)
{
    static struct vp_snapshot snapshot;
    struct vp_err err;
    VP_CLOSED int fd = open(hypervisor, O_RDONLY);
    struct vp_guest *guest =
        vp_guest_new(&(struct vp_guest_options){.memory.read = read_memory,
                                                .kernel_fd = -1,
                                                .stacks = true,
                                                .names.emit = ignore,
                                                .hypervisor = *hypervisor ? &vp_xen_system : NULL,
                                                .hypervisor_fd = fd,
                                                .hypervisor_path = hypervisor},
                     &err);
    if (!guest)
        abort();
    empty(&memory);
    now = 0;
    size_t count = 0;
    while (vp_cursor_left(&file) > 0 && !file.bad) {
        uint32_t kind = vp_cursor_u32(&file);
        struct vp_cursor body = vp_cursor_slice(&file, vp_cursor_u32(&file));
        if (kind == SAVED_SNAPSHOT) {
            if (count++ > 0)
                resolve(guest, &snapshot, count - 2, list);
            memcpy(&snapshot, body.base, VP_MIN(body.length, sizeof snapshot));
        } else if (kind == SAVED_READ) {
            for (uint64_t address = vp_cursor_u64(&body); vp_cursor_left(&body) > 0; address++)
                *byte_in(&memory, address, true) = vp_cursor_u8(&body);
        } else {
            take_text(kind, vp_cursor_string(&body));
        }
    }
    resolve(guest, &snapshot, count - 1, list);
    vp_guest_free(guest);
}

static void patch(uint64_t address, const void *bytes, size_t count)
{
    struct vp_translation page;
    for (size_t i = 0; i < count && vp_space_translate(&kernel.space, address + i, &page); i++)
        *byte_in(&patches, page.physical, true) = ((const uint8_t *)bytes)[i];
}

static bool is_in_needed_symbol(uint64_t address)
{
    size_t before = vp_vec_upper_bound(&all_symbols.all, address);
    return before > 0 && vp_map_get(&needed, all_symbols.all.at[before - 1].address);
}

/* Moves the rules of the needed functions to the start of their table. Returns where that then ends. */
static uint64_t reduce_orc(void)
{
    static struct vp_ram ram;
    vp_ram_start(&ram, &(struct vp_guest_memory){.read = read_memory}, UINT32_MAX);
    kernel.space.ram = &ram;
    const struct vp_kernel_addresses *at = &kernel.at;
    uint64_t count = (at->orc_addresses_end - at->orc_addresses) / VP_ORC_ADDRESS_BYTES, kept = 0;
    VP_FREED uint8_t *addresses =
        vp_kernel_copy(&kernel, at->orc_addresses, count * VP_ORC_ADDRESS_BYTES, SIZE_MAX);
    VP_FREED uint8_t *entries =
        vp_kernel_copy(&kernel, at->orc_entries, count * VP_ORC_ENTRY_BYTES, SIZE_MAX);
    const int32_t *relative = (const int32_t *)addresses;
    for (uint64_t i = 0; addresses && entries && i < count; i++) {
        uint64_t start = at->orc_addresses + i * VP_ORC_ADDRESS_BYTES + (uint64_t)relative[i];
        uint64_t end = i + 1 < count
                           ? start + VP_ORC_ADDRESS_BYTES + (uint64_t)(relative[i + 1] - relative[i])
                           : start + 1;
        /* A rule may reach across several small functions. */
        bool wanted = is_in_needed_symbol(start - 1);
        for (uint64_t address = start; !wanted && address < VP_MIN(end, start + VP_PAGE); address += 16)
            wanted = is_in_needed_symbol(address);
        if (!wanted)
            continue;
        int32_t moved = (int32_t)(start - (at->orc_addresses + kept * VP_ORC_ADDRESS_BYTES));
        patch(at->orc_addresses + kept * VP_ORC_ADDRESS_BYTES, &moved, sizeof moved);
        patch(at->orc_entries + kept++ * VP_ORC_ENTRY_BYTES, entries + i * VP_ORC_ENTRY_BYTES,
              VP_ORC_ENTRY_BYTES);
    }
    return at->orc_addresses + kept * VP_ORC_ADDRESS_BYTES;
}

static void give_reduced_kernel(uint64_t orc_end)
{
    give_text(SAVED_SYMBOL, vp_format("%" PRIx64 " ! landmark", kernel.landmark));
    for (size_t i = 0; i < all_symbols.all.count; i++) {
        const struct vp_ksym *symbol = &all_symbols.all.at[i];
        if (strcmp(symbol->name, "__stop_orc_unwind_ip") == 0)
            give_text(SAVED_SYMBOL, vp_format("%" PRIx64 " R %s", orc_end, symbol->name));
        else if (vp_map_get(&needed, symbol->address) && !strstr(symbol->name, "_BTF"))
            give_text(SAVED_SYMBOL,
                      vp_format("%" PRIx64 " %c %s", symbol->address, symbol->type, symbol->name));
        else if (i > 0 && vp_map_get(&needed, symbol[-1].address)) /* a function ends where the next begins */
            give_text(SAVED_SYMBOL, vp_format("%" PRIx64 " r end", symbol->address));
    }
    for (size_t i = 0; i < VP_FIELD_COUNT; i++) {
        const struct vp_place *place = &kernel.layout.of[i];
        if (place->present)
            give_text(SAVED_FIELD,
                      vp_format("%s %u %u %u", field_names[i], place->offset, place->size, place->bits));
    }
}

int main(int argc, char **argv)
{
    struct stat status;
    int fd = argc == 3 || argc == 5 ? vp_open_regular(argv[1], &status) : -1;
    if (fd < 0)
        return 2;
    struct vp_cursor file = vp_cursor_on(mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0),
                                         (size_t)status.st_size);
    replay(file, argv[2], argv[3]);
    if (argc == 3)
        return 0;
    bool has_kernel = !*argv[2]; /* of a hypervisor, only its own samples are kept */
    uint64_t orc_end = has_kernel ? reduce_orc() : 0;
    out = open(argv[4], O_WRONLY | O_CREAT | O_TRUNC, 0644);
    if (has_kernel)
        give_reduced_kernel(orc_end);
    replay(file, argv[2], argv[3]);
    return close(out) != 0;
}
