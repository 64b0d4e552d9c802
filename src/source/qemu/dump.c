#include "source/qemu/dump.h"

#include "base/clock.h"
#include "base/cursor.h"
#include "base/file.h"
#include "base/text.h"
#include "object/elf.h"
#include "relay/probe.h"
#include "source/qemu/cpu.h"

#define MAKE_ONE "make one with QEMU's dump-guest-memory, or virsh dump --memory-only --format elf"
#define LONGEST_TABLE_SEARCH (120 * VP_SECOND)
enum { MAX_NOTE_BYTES = 16 << 20 };

struct dump {
    struct vp_hv hv;
    struct vp_dump content;
};

static bool refuse_other_format(struct vp_bytes bytes, const char *name, struct vp_err *err)
{
    static const struct {
        const char *magic, *what;
    } formats[] = {
        {"KDUMP", "a compressed kdump"},
        {"makedumpfile", "a compressed kdump"},
        {"PAGEDU", "a dump for Windows"},
        {"LibvirtQemud", "a state that libvirt has saved"},
        {"QEVM", "a stream of QEMU's migration"},
        {"\x1f\x8b", "compressed with gzip"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd"},
        {"\xfd"
         "7zXZ",
         "compressed with xz"},
    };
    char head[16] = "";
    vp_bytes_read(&bytes, 0, head, (size_t)VP_MIN(bytes.size, sizeof head - 1));
    for (size_t i = 0; i < VP_COUNT(formats); i++)
        if (vp_starts_with(head, formats[i].magic))
            return vp_fail(err, VP_E_UNSUPPORTED,
                           vp_starts_with(formats[i].what, "compressed") ? "unpack it first" : MAKE_ONE,
                           "%s is %s, and not an ELF dump", name, formats[i].what);
    if (vp_starts_with(head, ELFMAG))
        return vp_fail(err, VP_E_CORRUPT, "dump the guest again, without paging",
                       "%s is cut short or damaged within its headers, or has too many parts", name);
    return vp_fail(err, VP_E_CORRUPT, MAKE_ONE, "%s is %s", name,
                   bytes.size ? "not an ELF dump of a guest" : "empty");
}

/* Gives their kind; NULL if there are none. */
static const struct vp_qemu_cpu_ops *read_vcpus(const struct vp_elf *elf, uint16_t machine,
                                                const struct vp_elf_segment *segment, struct vp_dump *out)
{
    VP_FREED uint8_t *notes = vp_bytes_copy(&elf->bytes, segment->offset, segment->file_size, MAX_NOTE_BYTES);
    const struct vp_qemu_cpu_ops *kind = NULL;
    struct vp_cursor c = vp_cursor_on(notes, notes ? (size_t)segment->file_size : 0);
    while (vp_cursor_left(&c) > 0 && out->vcpus.count < VP_MAX_VCPUS) {
        uint64_t name_size = vp_cursor_u32(&c), size = vp_cursor_u32(&c), type = vp_cursor_u32(&c);
        const uint8_t *name = vp_cursor_take(&c, (name_size + 3) / 4 * 4);
        struct vp_cursor body = vp_cursor_slice(&c, (size + 3) / 4 * 4);
        struct vp_vcpu_state state;
        if (c.bad || name_size == 0 || name[name_size - 1] != 0)
            continue;
        struct vp_dump_note note = {machine, (const char *)name, (uint32_t)type, body};
        for (const struct vp_qemu_cpu_ops *const *cpu = vp_qemu_cpus; *cpu; cpu++) {
            if ((*cpu)->parse_note(&note, &state)) {
                vp_vec_push(&out->vcpus, state);
                kind = *cpu;
            }
        }
    }
    return kind;
}

/* A dump with paging lists a page once for each address that it has. */
static bool map_ram(const struct vp_elf *elf, struct vp_ram_map *ram)
{
    VP_FREED VP_VEC(struct vp_ram_region) all = {0};
    VP_EACH (segment, &elf->segments)
        if (segment->type == PT_LOAD && segment->file_size > 0 &&
            segment->physical + segment->file_size > segment->physical)
            vp_vec_push(&all, (struct vp_ram_region){segment->physical, segment->file_size, segment->offset});
    vp_vec_sort(&all, vp_compare_leading_key);
    VP_EACH (region, &all) {
        struct vp_ram_region *last = ram->count ? &ram->regions[ram->count - 1] : NULL;
        if (last && region->start <= last->start + last->size &&
            region->host_address - region->start == last->host_address - last->start)
            last->size = VP_MAX(last->size, region->start + region->size - last->start);
        else if (ram->count == VP_MAX_RAM_REGIONS)
            return false;
        else
            ram->regions[ram->count++] = *region;
    }
    return true;
}

struct content {
    struct vp_bytes bytes;
    const struct vp_ram_map *ram;
};

static bool read_content(void *context, uint64_t address, void *out, size_t count)
{
    const struct content *content = context;
    return vp_ram_map_read(content->ram, content->bytes, address, out, count);
}

static bool lend_tables(const struct vp_qemu_cpu_ops *cpu, struct vp_bytes bytes, struct vp_dump *dump)
{
    struct vp_kernel_tables tables;
    if (!cpu->find_tables(&(struct vp_guest_memory){read_content, &(struct content){bytes, &dump->ram}},
                          &dump->ram, vp_now() + LONGEST_TABLE_SEARCH, &tables))
        return false;
    VP_EACH (state, &dump->vcpus)
        vp_lend_tables(&tables, state);
    return true;
}

bool vp_dump_parse(struct vp_bytes bytes, const char *name, struct vp_dump *out, struct vp_err *err)
{
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    char has[24], needs[24];
    if (!vp_elf_open(&elf, bytes))
        return refuse_other_format(bytes, name, err);
    if (elf.type != ET_CORE)
        return vp_fail(err, VP_E_CORRUPT, MAKE_ONE, "%s is a program or a library, and not a dump", name);
    uint64_t end = 0;
    VP_EACH (segment, &elf.segments)
        if (segment->file_size > 0)
            end = VP_MAX(end, segment->offset + VP_MIN(segment->file_size, UINT64_MAX - segment->offset));
    if (end > bytes.size)
        return vp_fail(err, VP_E_CORRUPT, "let the dump finish, or copy it again",
                       "%s is cut short: it has %s of %s", name, vp_text_size(has, bytes.size),
                       vp_text_size(needs, end));
    const struct vp_elf_segment *notes = vp_elf_segment(&elf, PT_NOTE);
    uint16_t machine = 0;
    vp_bytes_read(&bytes, offsetof(Elf64_Ehdr, e_machine), &machine, sizeof machine);
    if (machine == EM_ARM)
        return vp_fail(err, VP_E_UNSUPPORTED, "only x86 and arm64 guests can be read", "%s is of 32-bit Arm",
                       name);
    const struct vp_qemu_cpu_ops *cpu = notes ? read_vcpus(&elf, machine, notes, out) : NULL;
    if (!cpu)
        return vp_fail(
            err, VP_E_UNSUPPORTED, MAKE_ONE,
            "%s has no x86 or arm64 vCPU of QEMU's: it is the dump of a process, of a kernel by itself, or "
            "of another CPU",
            name);
    if (!map_ram(&elf, &out->ram))
        return vp_fail(err, VP_E_UNSUPPORTED, "dump the guest again, without paging",
                       "%s has its memory in over %d parts", name, VP_MAX_RAM_REGIONS);
    return !cpu->find_tables || lend_tables(cpu, bytes, out) ||
           vp_fail(err, VP_E_UNSUPPORTED,
                   "give the dump of a guest that runs Linux with CONFIG_KEXEC or CONFIG_PROC_KCORE",
                   "%s does not say where its page tables are, and holds no kernel's VMCOREINFO that does",
                   name);
}

static bool read_ram(void *context, uint64_t address, void *out, size_t count)
{
    const struct vp_hv *hv = context;
    return vp_ram_map_read(&hv->ram, vp_bytes_of_fd(hv->memory_fd, UINT64_MAX), address, out, count);
}

static void detach(struct vp_hv *hv)
{
    vp_fd_drop(&hv->memory_fd);
    vp_vec_free(&((struct dump *)hv)->content.vcpus);
    free(hv);
}

static struct vp_hv *attach(const struct vp_guest_spec *spec, const struct vp_hv_listener *listener,
                            struct vp_err *err)
{
    struct stat status;
    if (spec->waits != VP_WAITS_LISTED)
        return vp_fail_null(err, VP_E_USAGE, "give it to virtprof stacks",
                            "a dump is of one moment, and cannot be recorded");
    int fd = vp_open_regular(spec->target, &status);
    if (fd < 0)
        return vp_fail_errno_null(err, "give a regular file that you may read", "cannot read the dump %s",
                                  spec->target);
    struct dump *dump = vp_new(struct dump);
    dump->hv = (struct vp_hv){.listener = *listener,
                              .method = "a dump of its memory",
                              .running = true,
                              .event_fd = -1,
                              .memory = {read_ram, dump},
                              .memory_fd = fd};
    if (!vp_dump_parse(vp_bytes_of_fd(fd, (uint64_t)status.st_size), spec->target, &dump->content, err)) {
        detach(&dump->hv);
        return NULL;
    }
    dump->hv.ram = dump->content.ram;
    dump->hv.vcpus = (uint32_t)dump->content.vcpus.count;
    return &dump->hv;
}

static bool update(struct vp_hv *hv, struct vp_err *err)
{
    (void)hv;
    (void)err;
    return true;
}

static enum vp_hv_result snapshot(struct vp_hv *hv, uint32_t vcpu, const struct vp_capture_program *program,
                                  struct vp_snapshot *out)
{
    out->state = ((struct dump *)hv)->content.vcpus.at[vcpu];
    out->state.flags |= VP_VCPU_HELD;
    vp_hv_capture(hv, program, out);
    return VP_HV_TAKEN;
}

static void identify(struct vp_guest_spec *spec)
{
    struct stat status;
    if (stat(spec->target, &status) == 0)
        spec->identity = (struct vp_guest_identity){.device = status.st_dev, .inode = status.st_ino};
}

static const struct vp_hv_ops ops = {
    .attach = attach, .update = update, .snapshot = snapshot, .detach = detach};

const struct vp_guest_kind vp_dump_kind = {.name = "dump",
                                           .sampling = VP_SAMPLED_BY_PAUSES,
                                           .open = vp_probe_open,
                                           .hv = &ops,
                                           .identify = identify};
