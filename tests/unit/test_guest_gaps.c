/* A kernel that lists only its functions, from which nothing can be derived. The test plays the fetcher of
 * files, and this program's own ELF file passes for the kernel's debug file. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/socket.h"
#include "guest/linux/derive/vmcoreinfo.h"
#include "guest/linux/gaps.h"
#include "guest/linux/given.h"
#include "guest/linux/x86/mentions.h"
#include "unit/check.h"
#include "unit/fake_machine.h"

#define TEXT UINT64_C(0xffffffff9a000000)
#define BANNER (TEXT + 0x200000)
#define MAP_HEAD "ffffffff81000000 T _stext\n"
#define MAP_TAIL "ffffffff81001000 T _etext\nffffffff82000000 D init_task\nffffffff82004000 d bpf_tree\n"

// NOLINTNEXTLINE(bugprone-reserved-identifier): as in Linux
static const char _stext[1] __attribute__((used, retain, section(".init.text"))) = "";
static const char patches[1] __attribute__((used, retain, section(".altinstructions"))) = "";
static const char notes[64] __attribute__((used, retain, section(".notes"), aligned(64))) = "";
static struct task_struct {
    uint64_t stack, mm;
    int32_t pid;
} task __attribute__((used));

static struct machine *machine;
static struct vp_kernel *kernel;
static struct vp_gaps *gaps;
static struct vp_wishes wishes;
static int fetcher;

static int own_file(void)
{
    return open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
}

static int file_with(const char *text)
{
    int fd = memfd_create("map", MFD_CLOEXEC);
    assert_true(vp_write_all(fd, text, strlen(text)));
    return fd;
}

/* Puts this program's build id where its .notes would be, if it were the kernel. */
static struct vp_build_id place_build_id(void)
{
    VP_CLOSED int self = own_file();
    struct vp_given given;
    struct vp_err err;
    assert_true(vp_given_open(&given, self, "self", &err));
    struct vp_build_id id = given.elf.build_id;
    uint64_t address =
        TEXT + vp_elf_section(&given.elf, ".notes")->address - vp_ksyms_address(&given.symbols, "_stext");
    uint8_t *note = machine_place(machine, address / VP_PAGE * VP_PAGE, NULL, VP_PAGE, 0) + address % VP_PAGE;
    memcpy(note, (uint32_t[]){4, id.length, NT_GNU_BUILD_ID, 'G' | 'N' << 8 | 'U' << 16}, 16);
    memcpy(note + 16, id.bytes, id.length);
    vp_given_close(&given);
    return id;
}

static int set_up(void **state)
{
    (void)state;
    static const char banner[VP_LANDMARK_BYTES] = "Linux version 6.1.0-tiny (someone)";
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair), 0);
    wishes = (struct vp_wishes){.socket = pair[0]};
    fetcher = pair[1];
    machine = machine_new(VP_PAGING_4_LEVEL);
    machine_place(machine, BANNER, banner, sizeof banner, 0);
    struct vp_discovery found = {.landmark = BANNER};
    vp_ksyms_add(&found.symbols, TEXT, 'T', "_stext");
    vp_ksyms_add(&found.symbols, TEXT + 0x40, 'T', "schedule");
    vp_ksyms_add(&found.symbols, TEXT + 0x1000, 'T', "_etext");
    kernel = vp_kernel_new(&machine->space, &found, NULL, 0, NULL);
    kernel->build_id = place_build_id();
    gaps = vp_gaps_new(kernel, &found, &wishes);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    vp_gaps_free(gaps);
    vp_kernel_free(kernel);
    machine_free(machine);
    vp_vec_free(&wishes.queue);
    close(wishes.socket);
    close(fetcher);
    return 0;
}

static bool is_asked(int milliseconds)
{
    return poll(&(struct pollfd){fetcher, POLLIN, 0}, 1, milliseconds) == 1;
}

static void expect(enum vp_disk_action action, const char *path)
{
    struct vp_disk_request request;
    assert_int_equal(recv(fetcher, &request, sizeof request, MSG_DONTWAIT), sizeof request);
    assert_int_equal(request.action, action);
    assert_string_equal(request.place.path, path);
    if (action != VP_FROM_DISK)
        assert_true(request.is_debug_file && vp_build_id_equal(&request.build_id, &kernel->build_id));
}

/* Closes the file, which is -1 if there is none. */
static void serve(enum vp_disk_action action, const char *path, int file)
{
    VP_CLOSED int fd = file;
    struct vp_disk_answer answer = {.status = fd < 0 ? VP_DISK_NO_FILE : VP_DISK_COPIED};
    expect(action, path);
    assert_int_equal(send(fetcher, &answer, sizeof answer, 0), sizeof answer);
    vp_send_fd(fetcher, fd);
    vp_wishes_take_answer(&wishes);
}

TEST(only_the_kernels_own_system_map_is_used)
{
    serve(VP_FROM_DISK, "boot/System.map-6.1.0-tiny",
          file_with("ffffffffffffffff B The real one is elsewhere\n"));
    serve(VP_FROM_DISK, "System.map-6.1.0-tiny",
          file_with(MAP_HEAD "ffffffff81000050 T schedule\n" MAP_TAIL));
    vp_gaps_tend(gaps, false);
    assert_int_equal(kernel->at.bpf_tree, 0);

    serve(VP_FROM_DISK, "usr/lib/modules/6.1.0-tiny/System.map",
          file_with(MAP_HEAD "ffffffff81000040 T schedule\n" MAP_TAIL));
    assert_true(vp_gaps_tend(gaps, false));
    assert_int_equal(kernel->at.bpf_tree, TEXT + 0x1004000);
    assert_false(is_asked(0));
}

/* A debug file is asked for only once derivation has failed on a guest that runs programs. */
static void serve_up_to_the_last_disk(void)
{
    serve(VP_FROM_DISK, "boot/System.map-6.1.0-tiny",
          file_with(MAP_HEAD "ffffffff81000040 T schedule\n" MAP_TAIL));
    for (unsigned i = 0; i < 100; i++)
        vp_gaps_tend(gaps, false);
    assert_false(is_asked(0));
    while (!is_asked(1))
        vp_gaps_tend(gaps, true);
    serve(VP_FROM_CACHE, "", -1);
    serve(VP_FROM_DISK, "usr/lib/debug/boot/vmlinux-6.1.0-tiny", file_with("\177ELF, cut short"));
}

TEST(a_debug_file_from_the_disk_gives_the_layout_and_is_kept)
{
    serve_up_to_the_last_disk();
    assert_false(vp_has(kernel, VP_F_TASK_TID));
    serve(VP_FROM_DISK, "usr/lib/debug/lib/modules/6.1.0-tiny/vmlinux", own_file());
    expect(VP_KEEP_LAST, "");
    assert_true(vp_gaps_tend(gaps, true));
    assert_int_equal(vp_offset(kernel, VP_F_TASK_TID), offsetof(struct task_struct, pid));
    assert_false(is_asked(0));
}

TEST(debuginfod_is_the_last_resort_and_another_builds_file_is_refused)
{
    serve_up_to_the_last_disk();
    serve(VP_FROM_DISK, "usr/lib/debug/lib/modules/6.1.0-tiny/vmlinux", -1);
    assert_false(vp_gaps_remain(gaps));
    uint8_t *id = memmem(machine->bytes, FAKE_RAM, kernel->build_id.bytes, kernel->build_id.length);
    id[0] ^= 1;
    serve(VP_FROM_ELSEWHERE, "", own_file());
    vp_gaps_tend(gaps, true);
    assert_false(vp_has(kernel, VP_F_TASK_TID));
    assert_true(vp_gaps_remain(gaps));
}

TEST(an_answer_that_comes_after_a_reboot_is_dropped)
{
    vp_gaps_free(gaps);
    gaps = NULL;
    serve(VP_FROM_DISK, "boot/System.map-6.1.0-tiny", -1);
    assert_false(is_asked(0));
}

TEST(the_operands_of_instructions_are_found)
{
    static const uint8_t code[] = {
        0xf3, 0x0f, 0x1e, 0xfa,                               /* endbr64 */
        0x0f, 0x1f, 0x44, 0x00, 0x00,                         /* nopl 0(%rax,%rax) */
        0x65, 0x48, 0x8b, 0x04, 0x25, 0x80, 0xfb, 0x01, 0x00, /* mov %gs:0x1fb80,%rax */
        0x48, 0x89, 0x44, 0x24, 0x08,                         /* mov %rax,8(%rsp) */
        0x41, 0x89, 0x44, 0x24, 0x08,                         /* mov %eax,8(%r12) */
        0xf0, 0x80, 0x88, 0x28, 0x09, 0x00, 0x00, 0x04,       /* lock orb $4,0x928(%rax) */
        0x83, 0x3d, 0x00, 0x01, 0x00, 0x00, 0x07,             /* cmpl $7,0x100(%rip) */
        0x48, 0xc7, 0xc2, 0x00, 0x00, 0x00, 0x82,             /* mov $0xffffffff82000000,%rdx */
        0x48, 0x8b, 0x87, 0x00,                               /* cut short */
    };
    static const struct vp_mention expected[] = {
        {0x1fb80, 0, VP_MENTION_PER_CPU, VP_ACCESS_LOAD, 8},
        {8, 0, VP_MENTION_MEMBER, VP_ACCESS_STORE, 4},
        {0x928, 4, VP_MENTION_MEMBER, VP_ACCESS_OR, 1},
        {TEXT + 43 + 0x100, 7, VP_MENTION_VARIABLE, VP_ACCESS_OTHER, 4},
        {UINT64_C(0xffffffff82000000), 0, VP_MENTION_CONSTANT, VP_ACCESS_OTHER, 0},
    };
    VP_FREED vp_mentions found = {0};
    vp_x86_mentions(code, sizeof code, TEXT, 8, &found);
    assert_int_equal(found.count, VP_COUNT(expected));
    for (size_t i = 0; i < found.count; i++)
        assert_memory_equal(&found.at[i], &expected[i],
                            offsetof(struct vp_mention, width) + sizeof(unsigned));
}

TEST(vmcoreinfo_has_numbers_in_two_bases_and_a_build_id)
{
    static const char text[] = "OSRELEASE=6.1\nSYMBOL(mem_map)=c1d0\nSIZE(page)=40\nSIZE(zone)=12";
    uint64_t value;
    assert_true(vp_vmcoreinfo_number(text, "SYMBOL(mem_map)", &value) && value == 0xc1d0);
    assert_true(vp_vmcoreinfo_number(text, "SIZE(page)", &value) && value == 40);
    assert_false(vp_vmcoreinfo_number(text, "SIZE(zone)", &value)); /* the line is not whole */
    assert_false(vp_vmcoreinfo_number(text, "(page)", &value));
    struct vp_build_id id;
    assert_true(vp_vmcoreinfo_build_id("\nBUILD-ID=a1000000000000000000000000000000000000ff\n", &id));
    assert_true(id.length == 20 && id.bytes[0] == 0xa1 && id.bytes[19] == 0xff);
    assert_false(vp_vmcoreinfo_build_id("\nBUILD-ID=a1\n", &id));
}

#define WITH_KERNEL(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_KERNEL(only_the_kernels_own_system_map_is_used),
        WITH_KERNEL(a_debug_file_from_the_disk_gives_the_layout_and_is_kept),
        WITH_KERNEL(debuginfod_is_the_last_resort_and_another_builds_file_is_refused),
        WITH_KERNEL(an_answer_that_comes_after_a_reboot_is_dropped),
        cmocka_unit_test(the_operands_of_instructions_are_found),
        cmocka_unit_test(vmcoreinfo_has_numbers_in_two_bases_and_a_build_id),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
