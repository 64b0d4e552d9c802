#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/file.h"
#include "guest/arm64/paging.h"
#include "guest/ram.h"
#include "perfabi/bpf_ring.h"
#include "source/kvm/arm64/shared.h"
#include "source/kvm/chains.h"
#include "source/kvm/exits.h"
#include "source/kvm/join.h"
#include "source/kvm/roots.h"
#include "source/kvm/threads.h"
#include "source/kvm/vmm.h"
#include "source/kvm/x86/shared.h"
#include "unit/check.h"

#define VMM(line) vmm_of(line, sizeof(line))

static struct vp_vmm vmm_of(const char *arguments, size_t length)
{
    struct vp_vmm vmm = {0};
    vp_vmm_read_arguments(&vmm, arguments, length);
    return vmm;
}

TEST(a_guest_has_the_name_that_its_vmm_gives_it)
{
    struct vp_vmm vmm = VMM("qemu\0-name\0web,process=other");
    assert_string_equal(vmm.name, "web");
    assert_false(vmm.of_libvirt);
    vmm = VMM("qemu\0-name\0guest=a,,b,debug-threads=on\0-uuid\0c0de\0-chardev\0socket,id=charmonitor,fd=9");
    assert_string_equal(vmm.name, "a,b");
    assert_string_equal(vmm.uuid, "c0de");
    assert_true(vmm.of_libvirt);
    vmm = VMM("/usr/bin/firecracker\0--id\0fn-7");
    assert_string_equal(vmm.name, "fn-7");
    vmm = VMM("other\0--id\0x\0-name");
    assert_string_equal(vmm.name, "");
}

TEST(exits_have_each_vendors_names)
{
    if (vp_host_cpu.abi == VP_ABI_ARM64) {
        assert_string_equal(vp_kvm_exit_name(0, 0x18), "sys64");
        assert_string_equal(vp_kvm_exit_name(0, 0x24), "dabt_low");
        assert_string_equal(vp_kvm_exit_name(0, VP_ARM64_CLASSES + VP_ARM64_BY_IRQ), "irq");
        assert_string_equal(vp_kvm_exit_name(0, 0x3f), "reason_0x3f");
        return;
    }
    assert_string_equal(vp_kvm_exit_name(VP_KVM_AMD, 0x7b), "io");
    assert_string_equal(vp_kvm_exit_name(VP_KVM_AMD, VP_KVM_HIGH_REASONS), "npf");
    assert_string_equal(vp_kvm_exit_name(VP_KVM_INTEL, 30), "io_instruction");
    assert_string_equal(vp_kvm_exit_name(VP_KVM_INTEL, 48), "ept_violation");
    assert_string_equal(vp_kvm_exit_name(VP_KVM_INTEL, 200), "reason_0xc8");
}

TEST(bpf_is_not_used_where_it_can_lock_the_host_up)
{
    assert_true(vp_bpf_reads_can_deadlock("5.19.0-46-generic", "#47-Ubuntu"));
    assert_true(vp_bpf_reads_can_deadlock("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)"));
    assert_true(vp_bpf_reads_can_deadlock("6.3.9", ""));
    assert_false(vp_bpf_reads_can_deadlock("6.1.0-18-amd64", "#1 SMP Debian 6.1.76-1 (2024-02-01)"));
    assert_false(vp_bpf_reads_can_deadlock("5.14.0-427.el9", ""));
    assert_false(vp_bpf_reads_can_deadlock("6.12-rc1", ""));
}

TEST(a_ring_gives_back_what_fitted_in_order)
{
    struct vp_bpf_ring ring;
    assert_true(vp_bpf_ring_map(&ring, -1, 4096));
    uint64_t seed = 1, lengths_in = 2, lengths_out = 2;
    uint8_t record[700], written = 0, read = 0;
    unsigned refused = 0;
    for (unsigned step = 0; step < 20000; step++) {
        size_t length;
        const uint8_t *got;
        if (random_below(&seed, 2)) {
            uint64_t before = lengths_in;
            memset(record, written, sizeof record);
            bool fits = vp_bpf_ring_put(&ring, record, 1 + random_below(&lengths_in, sizeof record));
            lengths_in = fits ? lengths_in : before;
            written += fits;
            refused += !fits;
        } else if ((got = vp_bpf_ring_next(&ring, &length))) {
            assert_int_equal(length, 1 + random_below(&lengths_out, sizeof record));
            memset(record, read++, sizeof record);
            assert_memory_equal(got, record, length);
        } else {
            assert_int_equal(read, written);
        }
    }
    assert_true(refused > 0);
    vp_bpf_ring_unmap(&ring);
}

/* A work's weight is its number, which is also the address of both its halves. */
static void check_joined(void *context, const struct vp_event *event)
{
    unsigned *counts = context;
    const struct vp_sample *sample = event->sample;
    bool has_cause = sample->weight % 7 != 0;
    assert_int_equal(sample->mode, VP_MODE_HOST);
    assert_int_equal(sample->depth, has_cause ? 3 : 2);
    assert_string_equal(sample->frames[0].symbol, "emulate");
    assert_string_equal(sample->frames[1].symbol, has_cause ? "[exit io]" : "[host]");
    assert_int_equal(sample->end, has_cause ? VP_END_COMPLETE : VP_END_NO_VCPU_STATE);
    if (has_cause) {
        assert_int_equal(sample->frames[2].address, sample->weight);
        assert_string_equal(sample->frames[2].image->path, "/bin/app");
        assert_string_equal(sample->task.process, "app");
    }
    counts[sample->weight]++;
}

TEST(host_work_is_emitted_once_and_on_its_own_cause)
{
    enum { WORKS = 3000, THREADS = 3, LAG = 40 };
    static unsigned counts[WORKS];
    struct vp_kvm_pool pool = {.sink = &(struct vp_sink){check_joined, counts}};
    struct vp_kvm_join join = {.pool = &pool, .machine = 1};
    uint64_t seed = 3;
    for (uint64_t step = 0; step < WORKS + LAG; step++) {
        char path[] = "/bin/app";
        struct vp_frame frame = {
            .image = &(struct vp_image){.path = path}, .symbol = "emulate", .address = step};
        struct vp_sample sample = {.time = VP_SECOND + step / THREADS * VP_MILLISECOND,
                                   .weight = step,
                                   .task = {9, (uint32_t)(step % THREADS), "app", "app", ""},
                                   .frames = &frame,
                                   .depth = 1};
        if (step < WORKS && step % 11 != 0)
            vp_kvm_join_work(&join, &sample, 0, true);
        frame.address = step - LAG;
        sample.time =
            VP_SECOND + frame.address / THREADS * VP_MILLISECOND + random_below(&seed, 200000) - 100000;
        if (step >= LAG && frame.address % 7 != 0)
            vp_kvm_join_cause(&join, &sample, 0, (uint32_t)(frame.address % THREADS), "io", VP_KVM_ALONE);
        memset(path, 0, sizeof path);
        if (step >= LAG && random_below(&seed, 50) == 0)
            vp_kvm_join_settle(&join, sample.time - 2 * VP_MILLISECOND);
    }
    vp_kvm_join_settle(&join, UINT64_MAX);
    for (size_t i = 0; i < WORKS; i++)
        assert_int_equal(counts[i], i % 11 != 0);
    assert_int_equal(join.bytes, 0);
    vp_kvm_join_free(&join);
}

static bool read_counter(void *context, uint64_t address, void *out, size_t count)
{
    (void)address;
    memset(out, (int)++*(unsigned *)context, count);
    return true;
}

static unsigned read_number(struct vp_ram *ram, uint64_t address)
{
    uint8_t byte = 0;
    assert_true(vp_ram_read(ram, address, &byte, 1));
    return byte;
}

TEST(a_shared_line_is_never_older_than_the_sample_or_than_what_it_checks)
{
    static struct vp_shared_lines shared;
    unsigned reads = 0;
    struct vp_guest_memory memory = {read_counter, &reads};
    struct vp_ram ram;
    /* The sample's time, now, what it reads; then the read that this comes from, and that of the check. */
    static const unsigned steps[][5] = {
        {10, 20, 1, 1, 2}, {15, 21, 1, 1, 2}, {16, 22, 2, 3, 4}, {17, 23, 1, 1, 4}, {20, 24, 1, 5, 6}};
    for (size_t i = 0; i < VP_COUNT(steps); i++) {
        vp_ram_start(&ram, &memory, 100);
        vp_ram_share(&ram, &shared, steps[i][0], steps[i][1]);
        assert_int_equal(read_number(&ram, steps[i][2] * VP_PAGE), steps[i][3]);
        vp_ram_check_again(&ram);
        assert_int_equal(read_number(&ram, 0), steps[i][4]);
    }
}

#define GIB (UINT64_C(1) << 30)
#define KERNEL UINT64_C(0xffffffff81000000)

static bool read_ram(void *context, uint64_t address, void *out, size_t count)
{
    struct vp_hv *hv = context;
    return vp_ram_map_read(&hv->ram, vp_bytes_of_fd(hv->memory_fd, UINT64_MAX), address, out, count);
}

static void put(int fd, uint64_t offset, uint64_t value)
{
    assert_int_equal(pwrite(fd, &value, sizeof value, (off_t)offset), sizeof value);
}

/* A kernel of one large page at `address`, whose tables are its first pages; and its note. */
static void plant_kernel(const struct vp_kvm_roots *roots, uint64_t address, uint64_t physical,
                         uint64_t offset, uint64_t note)
{
    int fd = roots->hv->memory_fd;
    put(fd, offset + 511 * 8, (physical + 0x1000) | 1);
    put(fd, offset + 0x1000 + 510 * 8, (physical + 0x2000) | 1);
    put(fd, offset + 0x2000 + (address >> 21 & 511) * 8, physical | 0x81);
    VP_FREED char *text = vp_format(
        "OSRELEASE=6\nSYMBOL(swapper_pg_dir)=%llx\nNUMBER(phys_base)=%lld\nSYMBOL(mem_section)=%llx\n",
        (unsigned long long)address, (long long)(physical - (address & (2 * GIB - 1))),
        (unsigned long long)(address + GIB / 2));
    assert_int_equal(pwrite(fd, text, strlen(text), (off_t)note), strlen(text));
    put(roots->pagemap, note / (uint64_t)getpagesize() * 8, UINT64_C(1) << 63);
}

static void ignore(void *context)
{
    (void)context;
}

TEST(a_kernel_is_found_above_the_hole_and_dropped_when_another_runs)
{
    struct vp_hv hv = {
        .listener.changed = ignore, .memory = {read_ram, &hv}, .memory_fd = memfd_create("ram", 0)};
    struct vp_kvm_roots roots = {.guests = &vp_kvm_x86_guests,
                                 .hv = &hv,
                                 .pagemap = memfd_create("pagemap", 0),
                                 .guesses_layout = true};
    vp_vec_push(&roots.mappings, (struct vp_ram_region){0, 6 * GIB, 0});
    assert_int_equal(ftruncate(hv.memory_fd, 6 * GIB) | ftruncate(roots.pagemap, 6 * GIB / 512), 0);
    plant_kernel(&roots, KERNEL, 5 * GIB, 4 * GIB, 0x5000);
    plant_kernel(&roots, KERNEL + GIB / 4, GIB / 8, GIB / 8, 0x9000);
    vp_kvm_roots_search(&roots, 60 * VP_SECOND);
    assert_int_equal(roots.root, 5 * GIB);
    assert_int_equal(hv.ram.regions[0].size, 3 * GIB);
    assert_true(vp_kvm_roots_check(&roots, KERNEL + 100) && vp_kvm_roots_check(&roots, 0x400000));

    assert_false(vp_kvm_roots_check(&roots, KERNEL + GIB / 4 + 100));
    roots.rest_until = 0;
    vp_kvm_roots_search(&roots, 60 * VP_SECOND);
    assert_int_equal(roots.root, GIB / 8);
    assert_int_equal(hv.ram.count, 1);
    close(hv.memory_fd);
    close(roots.pagemap);
    vp_vec_free(&roots.mappings);
}

TEST(all_of_ram_is_found_in_each_way_that_vmms_map_it)
{
    /* Where the low 3 GiB and the high 2 GiB lie in the VMM, and the mappings that show. */
    static const struct {
        uint64_t low, high;
        struct vp_ram_region mappings[2];
    } ways[] = {
        {GIB, 4 * GIB, {{0, GIB / 4, 0}, {0, 5 * GIB, GIB}}},
        {3 * GIB, GIB, {{0, GIB / 4, 0}, {0, 5 * GIB, GIB}}},
        {4 * GIB, GIB, {{0, 2 * GIB, GIB}, {0, 3 * GIB, 4 * GIB}}},
    };
    const uint64_t sections = KERNEL + GIB / 2, top = 2 * GIB - 2 * VP_MIB;
    for (size_t i = 0; i < VP_COUNT(ways); i++) {
        struct vp_hv hv = {
            .listener.changed = ignore, .memory = {read_ram, &hv}, .memory_fd = memfd_create("ram", 0)};
        struct vp_kvm_roots roots = {.guests = &vp_kvm_x86_guests,
                                     .hv = &hv,
                                     .pagemap = memfd_create("pagemap", 0),
                                     .guesses_layout = true};
        assert_int_equal(ftruncate(hv.memory_fd, 8 * GIB) | ftruncate(roots.pagemap, 8 * GIB / 512), 0);
        vp_vec_push(&roots.mappings, ways[i].mappings[0]);
        vp_vec_push(&roots.mappings, ways[i].mappings[1]);
        uint64_t kernel = ways[i].low + GIB / 8;
        plant_kernel(&roots, KERNEL, GIB / 8, kernel, ways[i].high + 0x5000);
        put(hv.memory_fd, kernel + 0x2000 + (sections >> 21 & 511) * 8, (4 * GIB + top) | 0x81);
        put(hv.memory_fd, ways[i].high + top, sections - VP_PAGE);
        vp_kvm_roots_search(&roots, 60 * VP_SECOND);
        assert_int_equal(roots.root, GIB / 8);
        assert_int_equal(hv.ram.count, 2);
        const struct vp_ram_region expected[] = {{0, 3 * GIB, ways[i].low}, {4 * GIB, 2 * GIB, ways[i].high}};
        assert_memory_equal(hv.ram.regions, expected, sizeof expected);
        close(hv.memory_fd);
        close(roots.pagemap);
        vp_vec_free(&roots.mappings);
    }
}

TEST(an_arm64_kernel_is_found_by_its_note_with_each_page_size_and_start_of_ram)
{
    static const struct {
        unsigned page, configured_bits, bits, granule, walked_bits;
    } kernels[] = {
        {4096, 39, 39, VP_ARM64_4K, 39},   {4096, 48, 48, VP_ARM64_4K, 48},
        {4096, 52, 48, VP_ARM64_4K, 48},   {4096, 52, 52, VP_ARM64_4K_LPA2, 52},
        {16384, 52, 47, VP_ARM64_16K, 47}, {16384, 52, 52, VP_ARM64_16K_LPA2, 52},
        {65536, 42, 42, VP_ARM64_64K, 42}, {65536, 52, 48, VP_ARM64_64K, 52},
    };
    const uint64_t address = UINT64_C(0xffffffc008000000), offset = GIB / 8, note = 0x50000;
    for (size_t i = 0; i < 2 * VP_COUNT(kernels); i++) {
        __typeof__(kernels[0]) *kernel = &kernels[i / 2];
        uint64_t start = (1 + i % 2) * GIB, table = start + offset;
        uint32_t paging = vp_arm64_paging(kernel->granule, kernel->walked_bits);
        struct vp_hv hv = {
            .listener.changed = ignore, .memory = {read_ram, &hv}, .memory_fd = memfd_create("ram", 0)};
        struct vp_kvm_roots roots = {.guests = &vp_kvm_arm64_guests,
                                     .hv = &hv,
                                     .pagemap = memfd_create("pagemap", 0),
                                     .guesses_layout = true};
        assert_int_equal(ftruncate(hv.memory_fd, 4 * GIB) | ftruncate(roots.pagemap, 4 * GIB / 512), 0);
        vp_vec_push(&roots.mappings, (struct vp_ram_region){0, 4 * GIB, 0});
        for (unsigned level = vp_arm64_levels(paging); level-- > 0; table += kernel->page)
            put(hv.memory_fd, vp_arm64_entry_at(paging, level, table, address) - start,
                (level ? table + kernel->page : start + offset) | 3);
        VP_FREED char *text =
            vp_format("OSRELEASE=6\nPAGESIZE=%u\nSYMBOL(swapper_pg_dir)=%llx\nNUMBER(VA_BITS)=%u\n"
                      "NUMBER(kimage_voffset)=0x%llx\nNUMBER(TCR_EL1_T1SZ)=0x%x\n",
                      kernel->page, (unsigned long long)address, kernel->configured_bits,
                      (unsigned long long)(address - start - offset), 64 - kernel->bits);
        assert_int_equal(pwrite(hv.memory_fd, text, strlen(text), (off_t)note), strlen(text));
        put(roots.pagemap, note / (uint64_t)getpagesize() * 8, UINT64_C(1) << 63);
        vp_kvm_roots_search(&roots, 60 * VP_SECOND);
        assert_int_equal(roots.root, (start + offset) | VP_ARM64_UPPER);
        assert_int_equal(roots.paging, paging);
        assert_int_equal(hv.ram.regions[0].start, start);
        assert_true(start + hv.ram.regions[0].size <
                    4 * GIB); /* nothing has borne out what lies above a hole */
        assert_true(vp_kvm_roots_check(&roots, address + 100));
        assert_false(vp_kvm_roots_check(&roots, address + GIB));
        close(hv.memory_fd);
        close(roots.pagemap);
        vp_vec_free(&roots.mappings);
    }
}

TEST(each_sample_that_perf_calls_a_guests_gets_its_own_host_stack_or_none)
{
    enum { ROUNDS = 3000, GUEST_PC = 0x1000 };
    struct vp_kvm_chains chains = {0};
    assert_true(vp_bpf_ring_map(&chains.ring, -1, 4 * VP_MIB));
    /* Two CPUs and two counters fire together. Every third round is truly the guest's. */
    for (uint32_t i = 0; i < 4 * ROUNDS; i++) {
        struct vp_kvm_chain chain = {VP_SECOND + i / 4 * 100 * VP_MICROSECOND,
                                     GUEST_PC,
                                     i % 2,
                                     7 + i % 2,
                                     i / 2 % 2,
                                     i / 4 % 3,
                                     {i, i + 1}};
        assert_true(vp_bpf_ring_put(&chains.ring, &chain,
                                    offsetof(struct vp_kvm_chain, addresses) + 8 * chain.depth));
    }
    uint64_t seed = 1;
    for (uint32_t i = 0; i < 4 * ROUNDS; i++) {
        if (random_below(&seed, 10) == 0) /* perf has lost it */
            continue;
        uint64_t time = VP_SECOND + i / 4 * 100 * VP_MICROSECOND + random_below(&seed, 60000) - 30000;
        struct vp_event sample = {
            .time = time,
            .tid = 7 + i % 2,
            .raw = {.address = GUEST_PC, .cpu = i % 2, .counter = i / 2 % 2, .in_guest = true}};
        struct vp_event stranger = sample;
        stranger.tid = 9;
        vp_kvm_chains_restore(&chains, &stranger);
        assert_true(stranger.raw.in_guest);
        vp_kvm_chains_restore(&chains, &sample);
        assert_int_equal(sample.raw.kernel_depth, i / 4 % 3);
        assert_int_equal(sample.raw.in_guest, i / 4 % 3 == 0);
        assert_int_equal(sample.raw.address, sample.raw.in_guest ? GUEST_PC : i);
    }
    assert_true(chains.by_cpu.at[0].all.count < ROUNDS / 4);
    vp_kvm_chains_free(&chains);
}

/* By the vCPU and the side; a sample's pid is what the vCPU was doing. */
struct totals {
    uint64_t weights[2][2][3], without_stack, count;
};

static void add_up(void *context, const struct vp_event *event)
{
    struct totals *totals = context;
    const struct vp_sample *sample = event->sample;
    totals->weights[sample->cpu][sample->mode == VP_MODE_HOST][sample->task.pid] +=
        sample->weight * vp_samples_in(sample);
    totals->count += vp_samples_in(sample);
    totals->without_stack += sample->end != VP_END_COMPLETE ? sample->weight : 0;
}

TEST(stacks_at_a_lower_rate_keep_every_share_of_the_samples_without_them)
{
    enum { MILLISECONDS = 60000, LAG = 300 };
    for (uint64_t round = 0; round < 6; round++) {
        struct totals got = {0}, due = {0};
        struct vp_kvm_pool pool = {.sink = &(struct vp_sink){add_up, &got}, .most_givers = 1000};
        bool by_holds = round % 2;
        uint64_t seed = round + 1, all = 0;
        for (uint64_t step = 0; step < MILLISECONDS + LAG; step++) {
            for (uint32_t lane = 0; lane < 4; lane++) {
                /* Stacks are five times as rare in the first task, and the lanes differ in how busy they are.
                 */
                struct vp_sample sample = {.time = VP_SECOND + step * VP_MILLISECOND,
                                           .weight = 1 + random_below(&seed, 1000),
                                           .cpu = lane / 2,
                                           .mode = lane % 2 ? VP_MODE_HOST : VP_MODE_USER,
                                           .task = {(uint32_t)(step / 2000 % 3), 0, "", "", ""}};
                bool has_stack = random_below(&seed, sample.task.pid ? 10 : 50) == 0;
                if (by_holds && has_stack && step < MILLISECONDS)
                    vp_kvm_pool_put(&pool, &sample, VP_KVM_ONLY_TAKES, 0);
                if (step < LAG || random_below(&seed, 4) > lane)
                    continue;
                sample.time -= LAG * VP_MILLISECOND;
                sample.task.pid = (uint32_t)((step - LAG) / 2000 % 3);
                has_stack = !by_holds && random_below(&seed, sample.task.pid ? 4 : 20) == 0;
                sample.end = has_stack ? VP_END_COMPLETE : VP_END_NO_VCPU_STATE;
                add_up(&due, &(struct vp_event){.sample = &sample});
                all += sample.weight;
                vp_kvm_pool_put(&pool, &sample, has_stack ? VP_KVM_TAKES : VP_KVM_GIVES, 0);
            }
            if (random_below(&seed, 150) == 0)
                vp_kvm_pool_settle(&pool, 0);
        }
        assert_true(pool.waiting.count < 4000);
        vp_kvm_pool_settle(&pool, UINT64_MAX);
        assert_int_equal(got.count, due.count);
        assert_true(got.without_stack == 0 && pool.bytes == 0 && due.without_stack > all / 2);
        for (uint32_t lane = 0; lane < 4; lane++) {
            const uint64_t *ours = got.weights[lane / 2][lane % 2], *right = due.weights[lane / 2][lane % 2];
            uint64_t sum = right[0] + right[1] + right[2];
            assert_in_range(ours[0] + ours[1] + ours[2], sum - sum / 2000, sum + sum / 2000);
            for (size_t task = 0; task < 3; task++)
                assert_in_range(ours[task], right[task] * 93 / 100, right[task] * 107 / 100);
        }
        vp_kvm_pool_free(&pool);
    }
}

TEST(a_stratum_keeps_its_own_samples_though_anothers_stack_is_nearer)
{
    struct totals got = {0};
    struct vp_kvm_pool pool = {.sink = &(struct vp_sink){add_up, &got}, .most_givers = 1000};
    for (uint32_t step = 0; step < 900; step++) {
        struct vp_sample sample = {
            .time = VP_SECOND + step * VP_MILLISECOND, .weight = 1, .task = {step % 3, 0, "", "", ""}};
        if (sample.task.pid == 0 || step == 1)
            vp_kvm_pool_put(&pool, &sample, VP_KVM_ONLY_TAKES, sample.task.pid);
        sample.end = VP_END_NO_VCPU_STATE;
        vp_kvm_pool_put(&pool, &sample, VP_KVM_GIVES, sample.task.pid);
    }
    vp_kvm_pool_settle(&pool, UINT64_MAX);
    assert_memory_equal(got.weights[0][0], ((uint64_t[]){300, 300, 300}), sizeof got.weights[0][0]);
    assert_int_equal(got.without_stack, 300);
    vp_kvm_pool_free(&pool);
}

TEST(the_stacks_at_the_edges_of_a_gap_do_not_stand_for_all_of_it)
{
    struct totals got = {0};
    struct vp_kvm_pool pool = {.sink = &(struct vp_sink){add_up, &got}, .most_givers = 10};
    for (uint64_t step = 0; step <= 500; step++) {
        bool has_stack = step % 500 == 0;
        struct vp_sample sample = {.time = VP_SECOND + step * VP_MILLISECOND,
                                   .weight = 1,
                                   .end = has_stack ? VP_END_COMPLETE : VP_END_NO_VCPU_STATE,
                                   .task = {has_stack + (step == 500), 0, "", "", ""}};
        vp_kvm_pool_put(&pool, &sample, has_stack ? VP_KVM_TAKES : VP_KVM_GIVES, 0);
        vp_kvm_pool_settle(&pool, step == 500 ? UINT64_MAX : 0);
    }
    assert_memory_equal(got.weights[0][0], ((uint64_t[]){479, 11, 11}), sizeof got.weights[0][0]);
    vp_kvm_pool_free(&pool);
}

TEST(a_sample_with_no_stack_near_it_stays_as_it_is)
{
    struct totals got = {0};
    struct vp_kvm_pool pool = {.sink = &(struct vp_sink){add_up, &got}, .most_givers = 1000};
    struct vp_sample sample = {.time = VP_SECOND, .weight = 7, .task = {1, 0, "", "", ""}};
    vp_kvm_pool_put(&pool, &sample, VP_KVM_ONLY_TAKES, 0);
    sample.time += VP_KVM_POOL_REACH + 1;
    sample.task.pid = 2;
    sample.end = VP_END_NO_VCPU_STATE;
    vp_kvm_pool_put(&pool, &sample, VP_KVM_GIVES, 0);
    vp_kvm_pool_settle(&pool, sample.time + VP_KVM_POOL_REACH - 1);
    assert_int_equal(got.without_stack, 0);
    vp_kvm_pool_settle(&pool, sample.time + VP_KVM_POOL_REACH);
    assert_true(got.without_stack == 7 && got.weights[0][0][1] == 0 && pool.waiting.count == 0);
    vp_kvm_pool_free(&pool);
}

TEST(idle_time_gets_the_cycles_of_work_whatever_the_periods_and_the_readers_lag)
{
    struct vp_kvm_threads threads = {0};
    assert_true(vp_kvm_threads_speed(&threads, 2) == 2);
    for (uint64_t second = 1, seed = 9; second <= 5; second++) {
        threads.ran += VP_SECOND;
        threads.accounted = second * VP_SECOND;
        assert_true(vp_kvm_threads_speed(&threads, 2) >= 2); /* this second's samples have not come yet */
        for (uint64_t cycles = 0, period; cycles < 3 * VP_SECOND; cycles += period) {
            period = 1 + (random_below(&seed, 10) ? random_below(&seed, 100) : random_below(&seed, 3000000));
            vp_kvm_threads_see(&threads, (second - 1) * VP_SECOND + cycles / 3, period);
        }
        vp_kvm_threads_see(&threads, second * VP_SECOND, 1);
    }
    assert_in_range(100 * vp_kvm_threads_speed(&threads, 2), 297, 301);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_guest_has_the_name_that_its_vmm_gives_it),
        cmocka_unit_test(exits_have_each_vendors_names),
        cmocka_unit_test(bpf_is_not_used_where_it_can_lock_the_host_up),
        cmocka_unit_test(a_ring_gives_back_what_fitted_in_order),
        cmocka_unit_test(host_work_is_emitted_once_and_on_its_own_cause),
        cmocka_unit_test(a_shared_line_is_never_older_than_the_sample_or_than_what_it_checks),
        cmocka_unit_test(a_kernel_is_found_above_the_hole_and_dropped_when_another_runs),
        cmocka_unit_test(all_of_ram_is_found_in_each_way_that_vmms_map_it),
        cmocka_unit_test(an_arm64_kernel_is_found_by_its_note_with_each_page_size_and_start_of_ram),
        cmocka_unit_test(each_sample_that_perf_calls_a_guests_gets_its_own_host_stack_or_none),
        cmocka_unit_test(stacks_at_a_lower_rate_keep_every_share_of_the_samples_without_them),
        cmocka_unit_test(a_stratum_keeps_its_own_samples_though_anothers_stack_is_nearer),
        cmocka_unit_test(the_stacks_at_the_edges_of_a_gap_do_not_stand_for_all_of_it),
        cmocka_unit_test(a_sample_with_no_stack_near_it_stays_as_it_is),
        cmocka_unit_test(idle_time_gets_the_cycles_of_work_whatever_the_periods_and_the_readers_lag),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
