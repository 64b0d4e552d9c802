/* Linux's structures in their older forms, and linked as no kernel would. Their layouts are read from this
 * program's own DWARF, so the compiler is the judge of that reader. */
#include <fcntl.h>

#include "base/file.h"
#include "guest/linux/code.h"
#include "guest/linux/files.h"
#include "guest/linux/vma.h"
#include "unit/check.h"
#include "unit/fake_machine.h"
#include "unwind/x86/orc.h"

#define DIRECT_MAP UINT64_C(0xffff888000000000)
typedef uint64_t pointer;

struct list_head {
    pointer next, prev;
};
struct rb_node {
    pointer parent_and_colour, rb_right, rb_left;
};
struct vm_area_struct {
    uint64_t vm_start, vm_end;
    struct rb_node vm_rb;
    pointer vm_mm;
    uint64_t vm_flags, vm_pgoff;
    pointer vm_file;
};
struct mm_struct {
    struct {
        pointer mmap;
        struct {
            pointer rb_node;
        } mm_rb;
        pointer pgd;
    };
};
struct task_struct {
    pointer stack, mm;
    unsigned other : 11, in_execve : 1;
    int32_t pid, tgid;
    union {
        const uint64_t start_time;
        uint8_t bytes[8];
    };
    uint32_t self_exec_id;
    char comm[16];
    pointer cgroups;
};
struct css_set {
    pointer dfl_cgrp, subsys[3];
};
struct cgroup_subsys_state {
    pointer cgroup;
};
struct cgroup {
    pointer kn;
};
struct kernfs_node {
    pointer parent, name;
};
struct radix_tree_node {
    uint8_t shift;
    pointer slots[64];
};
struct address_space {
    pointer host;
    struct {
        uint32_t lock;
        pointer rnode;
    } i_pages;
};
struct page {
    uint64_t flags;
    pointer mapping;
    uint64_t index, unused;
};
enum pageflags { PG_locked, PG_error, PG_referenced, PG_uptodate };
struct path {
    pointer mnt, dentry;
};
struct file {
    struct path f_path;
};
struct dentry {
    pointer d_parent;
    struct {
        uint64_t hash;
        pointer name;
    } d_name;
};
struct mount {
    pointer mnt_parent, mnt_mountpoint;
    struct {
        pointer mnt_root;
    } mnt;
};
struct mod_kallsyms {
    pointer symtab;
    uint32_t num_symtab;
    pointer strtab;
};
struct module {
    struct list_head list;
    char name[56];
    struct {
        pointer base;
        uint32_t size, text_size;
    } core_layout;
    pointer kallsyms;
};

static struct machine *machine;
static struct vp_kernel kernel;

static void *allocate(size_t size)
{
    return machine->bytes + machine_pages(machine, size);
}
#define NEW(type) ((struct type *)allocate(sizeof(struct type)))

static pointer at(const void *thing)
{
    return DIRECT_MAP + (uint64_t)((const uint8_t *)thing - machine->bytes);
}

static pointer text(const char *string)
{
    return at(memcpy(allocate(strlen(string) + 1), string, strlen(string)));
}

static int set_up(void **state)
{
    (void)state;
    machine = machine_new(VP_PAGING_4_LEVEL);
    machine_map(machine, DIRECT_MAP, 0, 2, PAGE_NO_EXECUTE);
    kernel = (struct vp_kernel){.space = machine->space, .word = 8, .fixed_direct_map = DIRECT_MAP};
    VP_CLOSED int self = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    assert_true(vp_layout_from_dwarf(&kernel.layout, self));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    machine_free(machine);
    return 0;
}

TEST(dwarf_gives_the_compilers_offsets)
{
    assert_int_equal(vp_offset(&kernel, VP_F_MM_TREE), offsetof(struct mm_struct, mm_rb.rb_node));
    assert_int_equal(vp_offset(&kernel, VP_F_TASK_START), offsetof(struct task_struct, start_time));
    assert_int_equal(vp_offset(&kernel, VP_F_MODULE_TEXT_SIZE),
                     offsetof(struct module, core_layout.text_size));
    assert_int_equal(kernel.layout.of[VP_F_TASK_IN_EXEC].bits, 16 * 8 + 11);
    assert_int_equal(kernel.layout.of[VP_F_INDEX_SLOTS].size, 64 * 8);
    assert_int_equal(kernel.layout.of[VP_F_PAGE_UP_TO_DATE].bits, PG_uptodate);
    assert_false(vp_has(&kernel, VP_F_MM_MAPLE));
}

TEST(the_vma_tree_is_searched_and_its_cycles_end)
{
    struct mm_struct *mm = NEW(mm_struct);
    struct vm_area_struct *vmas[3];
    for (uint64_t i = 0; i < 3; i++) {
        vmas[i] = NEW(vm_area_struct);
        *vmas[i] =
            (struct vm_area_struct){(i + 1) << 20, ((i + 1) << 20) + VP_PAGE, .vm_mm = at(mm), .vm_pgoff = i};
    }
    mm->mm_rb.rb_node = at(&vmas[1]->vm_rb);
    vmas[1]->vm_rb = (struct rb_node){.rb_left = at(&vmas[0]->vm_rb), .rb_right = at(&vmas[2]->vm_rb)};
    struct vp_vma vma;
    for (uint64_t i = 0; i < 3; i++) {
        assert_int_equal(vp_vma_find(&kernel, at(mm), vmas[i]->vm_end - 1, &vma), VP_VMA_FOUND);
        assert_int_equal(vma.offset, i * VP_PAGE);
        assert_int_equal(vp_vma_find(&kernel, at(mm), vmas[i]->vm_end, &vma), VP_VMA_NONE);
    }
    vmas[2]->vm_rb.rb_right = mm->mm_rb.rb_node;
    vmas[0]->vm_mm = at(vmas[0]);
    machine_refresh(machine);
    assert_int_equal(vp_vma_find(&kernel, at(mm), 9 << 20, &vma), VP_VMA_CORRUPT);
    assert_int_equal(vp_vma_find(&kernel, at(mm), 1 << 20, &vma), VP_VMA_CORRUPT);
}

TEST(the_radix_tree_gives_only_pages_with_the_files_content)
{
    struct page *pages = allocate(FAKE_RAM / VP_PAGE * sizeof *pages);
    pointer *page_array = allocate(8);
    *page_array = at(pages);
    kernel.at.page_array = at(page_array);
    struct address_space *cache = NEW(address_space);
    struct radix_tree_node *root = NEW(radix_tree_node), *leaf = NEW(radix_tree_node);
    struct page *page = &pages[(text("content") - DIRECT_MAP) / VP_PAGE];
    *page = (struct page){1 << PG_uptodate, at(cache), 70, 0};
    cache->i_pages.rnode = at(root) | 1;
    *root = (struct radix_tree_node){6, {[1] = at(leaf) | 1, [2] = at(root) | 1}};
    *leaf = (struct radix_tree_node){0, {[6] = at(page), [7] = at(page) | 2}};

    char bytes[8];
    assert_true(vp_file_read_cached(&kernel, at(cache), 70 * VP_PAGE + 3, bytes, 5));
    assert_string_equal(bytes, "tent");
    static const uint64_t absent[] = {69, 71 /* evicted */, 128 /* a cycle */, 70 + 4096 /* past the root */};
    for (size_t i = 0; i < VP_COUNT(absent); i++)
        assert_false(vp_file_read_cached(&kernel, at(cache), absent[i] * VP_PAGE, bytes, 1));
    const struct page unfit[] = {{1 << PG_locked, at(cache), 70, 0}, {1 << PG_uptodate, at(root), 70, 0}};
    for (size_t i = 0; i < VP_COUNT(unfit); i++) {
        *page = unfit[i];
        machine_refresh(machine);
        assert_false(vp_file_read_cached(&kernel, at(cache), 70 * VP_PAGE, bytes, 1));
    }
}

static struct dentry *dentry_in(const struct dentry *parent, const char *name)
{
    struct dentry *dentry = NEW(dentry);
    *dentry = (struct dentry){at(parent ? parent : dentry), {0, text(name)}};
    return dentry;
}

TEST(a_path_crosses_mounts_and_a_cyclic_one_is_marked)
{
    struct dentry *root = dentry_in(NULL, "/"), *inner_root = dentry_in(NULL, "/"),
                  *bin = dentry_in(inner_root, "bin");
    struct mount *outer = NEW(mount), *inner = NEW(mount);
    *outer = (struct mount){at(outer), at(root), {at(root)}};
    *inner = (struct mount){at(outer), at(dentry_in(root, "usr")), {at(inner_root)}};
    struct file *file = NEW(file);
    file->f_path = (struct path){at(&inner->mnt), at(dentry_in(bin, "app"))};
    struct vp_path path;
    assert_string_equal(vp_file_path(&kernel, at(file), &path), "/usr/bin/app");
    bin->d_parent = file->f_path.dentry;
    machine_refresh(machine);
    assert_memory_equal(vp_file_path(&kernel, at(file), &path), "...", 3);
}

static pointer cgroup_at(const struct kernfs_node *node)
{
    struct cgroup *cgroup = NEW(cgroup);
    cgroup->kn = at(node);
    return at(cgroup);
}

TEST(a_task_is_read_with_its_older_cgroup_and_known_when_it_changes)
{
    struct kernfs_node *root = NEW(kernfs_node), *child = NEW(kernfs_node);
    *child = (struct kernfs_node){at(root), text("web")};
    struct cgroup_subsys_state *controller = NEW(cgroup_subsys_state);
    controller->cgroup = cgroup_at(child);
    struct css_set *set = NEW(css_set);
    *set = (struct css_set){cgroup_at(root), {[2] = at(controller)}};
    struct mm_struct *mm = NEW(mm_struct);
    mm->pgd = DIRECT_MAP + machine->space.root;
    struct task_struct *task = NEW(task_struct);
    task->stack = task->mm = at(mm);
    task->cgroups = at(set);
    task->pid = task->tgid = 7;
    task->in_execve = 1;
    memset(task->comm, 'x', sizeof task->comm);

    static struct vp_guest_task read;
    assert_true(vp_task_read(&kernel, at(task), NULL, &read));
    assert_string_equal(read.cgroup, "/web");
    assert_string_equal(read.thread, "xxxxxxxxxxxxxxxx");
    assert_true(read.in_exec);
    for (uint64_t page = 0; page < 3; page++) { /* its own tables, their user half, another's */
        struct vp_space space = {&machine->ram, machine->space.root + page * VP_PAGE, VP_PAGING_4_LEVEL};
        assert_int_equal(vp_task_still_owns(&kernel, &read, &space), page < 2);
    }
    task->self_exec_id++; /* the next program was given the same mm and tables */
    root->parent = at(child);
    root->name = text("");
    machine_refresh(machine);
    assert_false(vp_task_still_owns(&kernel, &read, &machine->space));
    assert_true(vp_task_read(&kernel, at(task), NULL, &read));
    assert_string_equal(read.cgroup, "");
}

static void name_module(struct module *module, const char *name, const char *function, uint32_t count)
{
    Elf64_Sym *symbol = allocate(sizeof *symbol);
    *symbol = (Elf64_Sym){.st_value = module->core_layout.base, .st_size = 16};
    struct mod_kallsyms *table = NEW(mod_kallsyms);
    *table = (struct mod_kallsyms){at(symbol), count, text(function)};
    memcpy(module->name, name, strlen(name) + 1);
    module->kallsyms = at(table);
}

static struct vp_frame next_frame(struct vp_code *code, uint64_t address)
{
    machine_refresh(machine);
    vp_code_next_sample(code);
    return vp_code_frame(code, address);
}

TEST(a_module_is_named_only_while_it_is_loaded)
{
    const uint64_t base = 0xffffffffc0000000;
    struct list_head *head = NEW(list_head);
    struct module *module = NEW(module);
    *head = (struct list_head){at(module), at(module)};
    *module = (struct module){{at(head), at(head)}, .core_layout = {base, 8192, 4096}};
    kernel.at.modules = at(head);
    struct vp_code *code = vp_code_new(&kernel);

    name_module(module, "first", "one", 1);
    assert_string_equal(next_frame(code, base + 15).symbol, "one");
    assert_string_equal(next_frame(code, base).image->path, "[first]");
    assert_int_equal(next_frame(code, base + 16).unnamed, VP_UNNAMED_NO_SYMBOL);
    name_module(module, "second", "two", 1);
    assert_string_equal(next_frame(code, base).symbol, "two");
    *head = (struct list_head){at(head), at(head)};
    assert_int_equal(next_frame(code, base).unnamed, VP_UNNAMED_NO_MAPPING);

    head->next = at(module);
    name_module(module, "huge", "three", UINT32_MAX);
    assert_int_equal(next_frame(code, base).unnamed, VP_UNNAMED_NO_SYMBOL);
    module->list.next = at(module);
    assert_int_equal(next_frame(code, base + 8192).unnamed, VP_UNNAMED_GUEST_CORRUPT);
    vp_code_free(code);
}

TEST(each_orc_encoding_gives_the_same_rules)
{
    /* The last byte of a call's, an interrupt's and the outermost entry: up to 6.2, in 6.3, in 6.12 and
     * in 7.3. Then the numbers of sp and of the frame. */
    static const uint8_t types[][5] = {
        {0, 2, 4, 5, 1}, {0, 2 | 4, 8, 5, 1}, {2, 4 | 8, 1, 5, 1}, {2, 4 | 8, 1, 3, 8}};
    static const int32_t addresses[] = {0x100, 0x110 - 4, 0x120 - 8, 0x130 - 12};
    for (size_t i = 0; i < VP_COUNT(types); i++) {
        const uint8_t entries[][VP_ORC_ENTRY_BYTES] = {
            {8, 0, 0, 0, types[i][3], types[i][0]},
            {16, 0, 0xf0, 0xff, (uint8_t)(types[i][4] << 4 | VP_ORC_BP), types[i][0]},
            {0, 0, 0, 0, types[i][3], types[i][1]},
            {0, 0, 0, 0, VP_ORC_NONE, types[i][2]},
        };
        const uint8_t *bytes = (const uint8_t *)entries;
        struct vp_orc_table table = {(const uint8_t *)addresses, bytes, 0x1000, 4,
                                     vp_orc_encoding_of(bytes, 4)};
        struct vp_orc_rule call = vp_orc_find(&table, 0x111f), interrupt = vp_orc_find(&table, 0x1120);
        assert_true(call.kind == VP_ORC_CALL && call.frame_base == VP_ORC_BP && call.bp_offset == -16 &&
                    !call.interrupted);
        assert_true(call.next == 0x1120 && call.bp_base == VP_ORC_FRAME && interrupt.frame_base == VP_ORC_SP);
        assert_true(interrupt.kind == VP_ORC_INTERRUPT && interrupt.interrupted);
        assert_int_equal(vp_orc_find(&table, 0x1130).kind, VP_ORC_OUTERMOST);
        assert_int_equal(vp_orc_find(&table, 0x10ff).kind, VP_ORC_UNDEFINED);
    }
}

#define ON_MACHINE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_MACHINE(dwarf_gives_the_compilers_offsets),
        ON_MACHINE(the_vma_tree_is_searched_and_its_cycles_end),
        ON_MACHINE(the_radix_tree_gives_only_pages_with_the_files_content),
        ON_MACHINE(a_path_crosses_mounts_and_a_cyclic_one_is_marked),
        ON_MACHINE(a_task_is_read_with_its_older_cgroup_and_known_when_it_changes),
        ON_MACHINE(a_module_is_named_only_while_it_is_loaded),
        cmocka_unit_test(each_orc_encoding_gives_the_same_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
