/* Files of which only some pages can be read, as in a guest's page cache: this program and its libraries. */
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <zlib.h>

#include "base/cpu.h"
#include "base/file.h"
#include "process/walk.h"
#include "unit/check.h"

enum { PAGE = 4096, MAX_FRAMES = 64 };

struct holey {
    uint8_t *bytes;
    bool *missing; /* by page */
    size_t size, reads, failures;
    struct vp_elf elf; /* of all the bytes */
};

static bool read_holey(void *context, uint64_t offset, void *out, size_t count)
{
    struct holey *file = context;
    file->reads++;
    for (uint64_t page = offset / PAGE; page * PAGE < offset + count; page++) {
        if (file->missing[page]) {
            file->failures++;
            return false;
        }
    }
    memcpy(out, file->bytes + offset, count);
    return true;
}

static void load(struct holey *file, const char *path)
{
    VP_CLOSED int fd = open(path, O_RDONLY);
    struct stat status;
    assert_int_equal(fstat(fd, &status), 0);
    *file = (struct holey){.size = (size_t)status.st_size};
    file->bytes = vp_alloc(file->size, 1);
    file->missing = vp_alloc(file->size / PAGE + 1, sizeof(bool));
    assert_true(vp_read_at(fd, 0, file->bytes, file->size));
    assert_true(vp_elf_open(&file->elf, vp_bytes_of_memory(file->bytes, file->size)));
}

/* Loads the file that is mapped at the address, and gives the address's offset in it. */
static uint64_t load_at(struct holey *file, const void *address)
{
    Dl_info info;
    struct link_map *map;
    uint64_t offset;
    assert_true(dladdr1(address, &info, (void **)&map, RTLD_DL_LINKMAP));
    load(file, *map->l_name ? map->l_name : "/proc/self/exe");
    assert_true(vp_elf_offset_of(&file->elf, (uintptr_t)address - map->l_addr, &offset));
    return offset;
}

static void unload(struct holey *file)
{
    vp_elf_close(&file->elf);
    free(file->bytes);
    free(file->missing);
}

static const struct vp_elf_section *section_of(const struct holey *file, const char *name)
{
    const struct vp_elf_section *section = vp_elf_section(&file->elf, name);
    assert_non_null(section);
    return section;
}

/* Drops every `step`th page of the section, if the file has it. */
static void drop(struct holey *file, const char *name, unsigned step)
{
    const struct vp_elf_section *section = vp_elf_section(&file->elf, name);
    for (uint64_t page = section ? section->offset / PAGE + step - 1 : 0;
         section && page * PAGE < section->offset + section->size; page += step)
        file->missing[page] = true;
}

/* Leaves it without a full symbol table, as strip does. */
static void strip(struct holey *file)
{
    const ElfW(Ehdr) *header = (void *)file->bytes;
    ElfW(Shdr) *sections = (void *)(file->bytes + header->e_shoff);
    for (size_t i = 0; i < header->e_shnum; i++)
        sections[i].sh_type = sections[i].sh_type == SHT_SYMTAB ? SHT_NULL : sections[i].sh_type;
}

static struct vp_bytes bytes_of(struct holey *file)
{
    return (struct vp_bytes){read_holey, file, file->size};
}

static struct vp_object *object_of(struct holey *file)
{
    return vp_object_from_bytes("/file", bytes_of(file), NULL);
}

static const void *in_the_c_library(void)
{
    return dlsym(dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD), "getpid");
}

static struct vp_region region;

static struct vp_region *region_at(struct vp_address_space *space, uint64_t address)
{
    (void)space;
    return address < region.end ? &region : NULL;
}

TEST(a_sample_at_a_known_place_reads_no_table)
{
    static const char *const tables[] = {".eh_frame", ".eh_frame_hdr"};
    static const struct vp_address_space_ops ops = {.region_at = region_at};
    for (unsigned kind = 0; kind < 4; kind++) {
        VP_SCOPED(unload) struct holey file;
        load_at(&file, in_the_c_library());
        drop(&file, tables[kind % 2], 1 + kind / 2);
        drop(&file, ".text", 1);
        const struct vp_elf_section *text = section_of(&file, ".text");
        region = (struct vp_region){.end = file.size, .file = vp_new(struct vp_file)};
        vp_file_from_object(region.file, object_of(&file), true);
        struct vp_sites *sites = vp_sites_new(14);
        struct vp_walker *walker = vp_walker_new(sites);
        VP_FREED vp_frames frames = {0};
        size_t missed = 0, learnt = 0;
        for (int round = 0; round < 2; round++) {
            file.reads = 0;
            learnt = sites->learnt;
            for (uint64_t pc = text->offset; pc < text->offset + text->size; pc += text->size / 200) {
                struct vp_registers registers = {.abi = vp_host_cpu.abi};
                vp_register_set(&registers, vp_arch_of(registers.abi)->pc, pc);
                vp_register_set(&registers, vp_arch_of(registers.abi)->sp, PAGE);
                missed += vp_walk_stack(walker, &(struct vp_address_space){.ops = &ops}, &registers, NULL,
                                        &frames) == VP_END_NOT_IN_GUEST_MEMORY;
            }
        }
        assert_true(missed > 100);
        assert_int_equal(file.reads, 0);
        assert_int_equal(sites->learnt, learnt);
        assert_true(vp_object_missed_bytes(region.file->object));
        vp_walker_free(walker);
        vp_sites_free(sites);
        vp_file_release(region.file);
    }
}

TEST(a_table_with_holes_is_read_once_and_gives_what_its_other_pages_hold)
{
    VP_SCOPED(unload) struct holey file;
    load_at(&file, in_the_c_library());
    struct vp_object *whole = vp_object_from_bytes("/file", file.elf.bytes, NULL);
    const struct vp_elf_section *text = section_of(&file, ".text"),
                                *table = section_of(&file, ".eh_frame_hdr");
    uint64_t pages = table->size / PAGE;
    assert_true(pages >= 4);
    /* The first page has the table's size, and the last the start of .eh_frame. */
    for (uint64_t hole = 1; hole < pages; hole++) {
        file.missing[table->offset / PAGE + hole] = true;
        file.failures = 0;
        struct vp_object *object = object_of(&file);
        uint64_t last_lost = 0;
        size_t places_with_rules = 0, functions_lost = 0;
        for (uint64_t at = text->offset; at < text->offset + text->size; at += 61) {
            struct vp_site expected = vp_object_site(whole, at, VP_ASKED_RULE);
            /* Following its code at every place would take most of the time. */
            if (expected.rule && expected.rule->origin == VP_RULE_GIVEN && last_lost &&
                at - expected.rule->into_function <= last_lost)
                continue;
            struct vp_site site = vp_object_site(object, at, VP_ASKED_RULE);
            if (site.rule && site.why_no_rule != VP_END_NOT_IN_GUEST_MEMORY) {
                assert_non_null(expected.rule);
                assert_int_equal(site.rule->into_function, expected.rule->into_function);
                assert_memory_equal(&site.rule->cfa, &expected.rule->cfa, sizeof site.rule->cfa);
            } else if (expected.rule && expected.rule->origin == VP_RULE_GIVEN) {
                assert_int_not_equal(site.why_no_rule, VP_END_NO_UNWIND_INFO);
                functions_lost++;
                last_lost = at;
            }
            places_with_rules += expected.rule != NULL;
        }
        assert_true(places_with_rules > 1000);
        assert_in_range(functions_lost, 1, PAGE / 8 + 1);
        assert_int_equal(file.failures, 1);
        vp_object_free(object);
        file.missing[table->offset / PAGE + hole] = false;
    }
    vp_object_free(whole);
}

struct roots {
    void *returns[MAX_FRAMES];
    int depth;
};

static void *trace_own_stack(void *context)
{
    struct roots *roots = context;
    roots->depth = backtrace(roots->returns, MAX_FRAMES);
    return NULL;
}

static enum vp_stack_end end_without_tables(struct holey *file, uint64_t offset)
{
    drop(file, ".eh_frame", 1);
    /* lld lets the code start in the last page of the tables, and a page that runs is in memory. */
    file->missing[section_of(file, ".text")->offset / PAGE] = false;
    struct vp_object *object = object_of(file);
    struct vp_site site = vp_object_site(object, offset, VP_ASKED_RULE);
    assert_true(!site.rule || site.why_no_rule != VP_END_COMPLETE);
    vp_object_free(object);
    return site.why_no_rule;
}

TEST(a_stack_is_whole_at_its_root_and_nowhere_else)
{
    struct roots stacks[2];
    pthread_t thread;
    trace_own_stack(&stacks[0]);
    assert_int_equal(pthread_create(&thread, NULL, trace_own_stack, &stacks[1]), 0);
    pthread_join(thread, NULL);
    for (unsigned kind = 0; kind < 8; kind++) {
        const struct roots *stack = &stacks[kind % 2];
        for (int i = 0; i < stack->depth; i++) {
            VP_SCOPED(unload) struct holey file;
            uint64_t offset = load_at(&file, (char *)stack->returns[i] - 1);
            if (kind & 2)
                drop(&file, ".symtab", 1);
            if (kind & 4)
                drop(&file, ".eh_frame_hdr", 1);
            assert_int_equal(end_without_tables(&file, offset),
                             i == stack->depth - 1 ? VP_END_COMPLETE : VP_END_NOT_IN_GUEST_MEMORY);
        }
    }
}

static uint64_t entry_offset(const struct holey *file)
{
    uint64_t offset;
    assert_true(vp_elf_offset_of(&file->elf, file->elf.entry, &offset));
    return offset;
}

TEST(the_code_after_the_entry_code_is_no_root)
{
    VP_SCOPED(unload) struct holey file;
    load(&file, "/proc/self/exe");
    struct vp_object *named = object_of(&file);
    uint64_t entry = entry_offset(&file), size = vp_object_site(named, entry, VP_ASKED_NAME).symbol_size;
    vp_object_free(named);
    strip(&file);
    for (uint64_t at = 0; at < 256; at++)
        assert_int_equal(end_without_tables(&file, entry + at) == VP_END_COMPLETE, at < size);
}

TEST(the_loaders_entry_code_is_a_root)
{
    VP_SCOPED(unload) struct holey file;
    load_at(&file, (void *)getauxval(AT_BASE));
    strip(&file);
    drop(&file, ".eh_frame_hdr", 1);
    uint64_t entry = entry_offset(&file);
    size_t size = vp_host_cpu.abi == VP_ABI_ARM64 ? 4 : 3; /* br x16, or jmp *%r12 */
    const uint8_t *last_jump =
        memmem(file.bytes + entry, 128, size == 4 ? "\x00\x02\x1f\xd6" : "\x41\xff\xe4", size);
    assert_non_null(last_jump);
    for (uint64_t at = entry; at < entry + 256; at++)
        assert_int_equal(end_without_tables(&file, at) == VP_END_COMPLETE,
                         file.bytes + at < last_jump + size);
}

__attribute__((noinline)) static int only_in_the_full_table(int x)
{
    return x * 77 + 1;
}

static enum vp_unnamed why_unnamed(struct holey *file, uint64_t offset)
{
    struct vp_object *object = object_of(file);
    enum vp_unnamed why = vp_object_site(object, offset, VP_ASKED_RULE).unnamed;
    vp_object_free(object);
    return why;
}

TEST(a_file_is_called_stripped_only_if_that_can_be_known)
{
    static const struct {
        const char *hole;
        bool stripped;
        enum vp_unnamed why;
    } cases[] = {
        {".eh_frame", false, VP_NAMED},
        {".symtab", false, VP_UNNAMED_NOT_IN_GUEST_MEMORY},
        {".eh_frame", true, VP_UNNAMED_NO_SYMBOL},
        {".plt", true, VP_UNNAMED_NO_SYMBOL},
        {".shstrtab", true, VP_UNNAMED_NOT_IN_GUEST_MEMORY},
    };
    for (size_t i = 0; i < VP_COUNT(cases); i++) {
        VP_SCOPED(unload) struct holey file;
        uint64_t offset = load_at(&file, only_in_the_full_table);
        if (cases[i].stripped)
            strip(&file);
        drop(&file, cases[i].hole, 1);
        assert_int_equal(why_unnamed(&file, offset), cases[i].why);
        if (strcmp(cases[i].hole, ".plt") == 0)
            assert_int_equal(why_unnamed(&file, section_of(&file, ".plt")->offset + 16),
                             VP_UNNAMED_NOT_IN_GUEST_MEMORY);
    }
    VP_SCOPED(unload) struct holey library;
    uint64_t offset = load_at(&library, in_the_c_library());
    strip(&library);
    drop(&library, ".dynsym", 2);
    assert_int_equal(why_unnamed(&library, offset), VP_UNNAMED_NOT_IN_GUEST_MEMORY);
}

TEST(an_unnamed_place_has_the_bounds_of_its_function)
{
    VP_SCOPED(unload) struct holey file;
    uint64_t offset = load_at(&file, only_in_the_full_table);
    struct vp_object *object = object_of(&file);
    uint32_t size = vp_object_site(object, offset, VP_ASKED_NAME).symbol_size;
    vp_object_free(object);
    drop(&file, ".symtab", 1);
    object = object_of(&file);
    assert_true(size > 1);
    for (uint32_t at = 0; at < size; at++) {
        struct vp_site site = vp_object_site(object, offset + at, at % 2);
        assert_null(site.symbol);
        assert_int_equal(site.symbol_offset, at);
        assert_int_equal(site.symbol_size, size);
    }
    vp_object_free(object);
}

static bool offer(void *context, const struct vp_debug_link *link, unsigned attempt, struct vp_bytes *out)
{
    (void)link;
    *out = bytes_of(context);
    return attempt == 0;
}

static bool offer_for_ever(void *context, const struct vp_debug_link *link, unsigned attempt,
                           struct vp_bytes *out)
{
    (void)attempt;
    return offer(context, link, 0, out);
}

/* Turns a section that nothing needs into another. */
static void replace_section(struct holey *file, const char *name, const void *content, size_t size)
{
    const ElfW(Ehdr) *header = (void *)file->bytes;
    ElfW(Shdr) *sections = (void *)(file->bytes + header->e_shoff);
    ElfW(Shdr) *victim = &sections[section_of(file, ".note.ABI-tag") - file->elf.sections.at];
    assert_true(size <= victim->sh_size);
    /* The next name is overwritten too, and none is looked up. */
    char *names = (char *)file->bytes + sections[header->e_shstrndx].sh_offset;
    memcpy(names + victim->sh_name, name, strlen(name) + 1);
    memcpy(file->bytes + victim->sh_offset, content, size);
    victim->sh_size = size;
    victim->sh_type = SHT_PROGBITS;
}

static void remove_build_id(struct holey *file)
{
    ((ElfW(Nhdr) *)(file->bytes + section_of(file, ".note.gnu.build-id")->offset))->n_type = 0;
}

TEST(a_viewed_debug_file_must_have_the_build_id_or_else_the_checksum)
{
    enum { RIGHT, OTHER, HOLEY };
    for (unsigned kind = 0; kind < 6; kind++) {
        bool has_id = kind < 3;
        VP_SCOPED(unload) struct holey file;
        VP_SCOPED(unload) struct holey debug;
        uint64_t offset = load_at(&file, only_in_the_full_table);
        load(&debug, "/proc/self/exe");
        if (!has_id) {
            remove_build_id(&file);
            remove_build_id(&debug);
        }
        struct {
            char name[4];
            uint32_t crc;
        } link = {"dbg", (uint32_t)crc32(0, debug.bytes, (uInt)debug.size)};
        strip(&file);
        replace_section(&file, ".gnu_debuglink", &link, sizeof link);
        debug.bytes[section_of(&debug, ".note.gnu.build-id")->offset + 16] ^= kind % 3 == OTHER;
        if (kind % 3 == HOLEY)
            drop(&debug, ".symtab", 2);
        struct vp_file_finder finder = {.context = &debug,
                                        .view = kind % 3 == OTHER ? offer_for_ever : offer};
        struct vp_object *object = vp_object_from_bytes("/file", bytes_of(&file), &finder);
        assert_int_equal(vp_object_image(object)->build_id.length > 0, has_id);
        struct vp_site site = vp_object_site(object, offset, VP_ASKED_NAME);
        assert_string_equal(site.symbol ? site.symbol : "",
                            kind % 3 == RIGHT ? "only_in_the_full_table" : "");
        assert_int_equal(vp_object_missed_bytes(object), has_id && kind % 3 == HOLEY);
        vp_object_free(object);
    }
}

TEST(an_alt_link_is_a_path_and_then_a_build_id)
{
    static const struct {
        const char *content;
        size_t size, id_length;
    } cases[] = {{"../x\0\1\2\3", 8, 3}, {"../x\0", 5, 0}, {"../x", 4, 0}, {"", 0, 0}};
    for (size_t i = 0; i < VP_COUNT(cases); i++) {
        VP_SCOPED(unload) struct holey file;
        load(&file, "/proc/self/exe");
        replace_section(&file, ".gnu_debugaltlink", cases[i].content, cases[i].size);
        VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
        assert_true(vp_elf_open(&elf, bytes_of(&file)));
        char path[1024] = "";
        struct vp_build_id id = {0};
        assert_int_equal(vp_elf_alt_link(&elf, path, &id), cases[i].id_length > 0);
        assert_string_equal(path, cases[i].id_length ? "../x" : "");
        assert_int_equal(id.length, cases[i].id_length);
        assert_memory_equal(id.bytes, "\1\2\3", id.length);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sample_at_a_known_place_reads_no_table),
        cmocka_unit_test(a_table_with_holes_is_read_once_and_gives_what_its_other_pages_hold),
        cmocka_unit_test(a_stack_is_whole_at_its_root_and_nowhere_else),
        cmocka_unit_test(the_code_after_the_entry_code_is_no_root),
        cmocka_unit_test(the_loaders_entry_code_is_a_root),
        cmocka_unit_test(a_file_is_called_stripped_only_if_that_can_be_known),
        cmocka_unit_test(an_unnamed_place_has_the_bounds_of_its_function),
        cmocka_unit_test(a_viewed_debug_file_must_have_the_build_id_or_else_the_checksum),
        cmocka_unit_test(an_alt_link_is_a_path_and_then_a_build_id),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
