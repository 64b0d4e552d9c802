/* The sandboxed parser, on this very program. */
#include <fcntl.h>
#include <signal.h>

#include "base/file.h"
#include "object/parser_child.h"
#include "process/sites.h"
#include "unit/check.h"

static pid_t child_pid(void)
{
    VP_FREED char *path = vp_format("/proc/self/task/%d/children", getpid());
    VP_FREED char *text = vp_read_text(path, 256);
    return (pid_t)strtol(text, NULL, 10);
}

static int find_nothing(void *context, const struct vp_debug_link *link, unsigned attempt)
{
    (void)context, (void)link, (void)attempt;
    return -1;
}

/* The child asks for candidates in the middle of a question, so this is how a file kills it. */
static int kill_the_child(void *context, const struct vp_debug_link *link, unsigned attempt)
{
    assert_int_equal(kill(child_pid(), SIGKILL), 0);
    return find_nothing(context, link, attempt);
}

static struct vp_file *open_self(struct vp_parser *parser)
{
    struct vp_file *file = vp_new(struct vp_file);
    int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    if (parser)
        vp_file_from_parser(file, "/self", &(struct vp_build_id){0}, parser,
                            (struct vp_parsed_file){.fd = fd, .open_candidate = find_nothing});
    else
        vp_file_from_object(file, vp_object_from_fd("/self", fd, NULL), true);
    return file;
}

static void encode(struct vp_buffer *out, struct vp_sites *sites, struct vp_place_in_file place)
{
    if (!vp_sites_find(sites, place))
        vp_sites_learn(sites, &place, 1);
    const struct vp_cached_site *cached = vp_sites_find(sites, place);
    out->count = 0;
    vp_site_encode(out, &cached->site);
    vp_buffer_uleb(out, cached->into_function);
    vp_buffer_uleb(out, cached->to_next_rule);
}

TEST(it_answers_as_the_file_itself_does_even_when_its_child_is_killed)
{
    struct vp_parser *parser = vp_parser_new();
    struct vp_file *remote = open_self(parser), *local = open_self(NULL);
    struct vp_sites *sites = vp_sites_new(12);
    struct vp_buffer theirs = {0}, ours = {0};
    assert_true(remote->is_elf && vp_build_id_equal(&remote->image.build_id, &local->image.build_id));
    const struct vp_elf_section *text = vp_elf_section(vp_object_elf(local->object), ".text");
    uint64_t seed = 7, with_both = 0;
    for (int round = 0; round < 8; round++) {
        struct vp_place_in_file places[300];
        for (size_t i = 0; i < VP_COUNT(places); i++)
            places[i] = (struct vp_place_in_file){
                remote, text->offset + random_below(&seed, (uint32_t)text->size), true};
        if (round % 2)
            kill(child_pid(), SIGKILL);
        vp_sites_learn(sites, places, VP_COUNT(places));
        for (size_t i = 0; i < VP_COUNT(places); i++) {
            encode(&theirs, sites, places[i]);
            with_both +=
                vp_sites_find(sites, places[i])->site.rule && vp_sites_find(sites, places[i])->site.symbol;
            encode(&ours, sites, (struct vp_place_in_file){local, places[i].offset, true});
            assert_int_equal(theirs.count, ours.count);
            assert_memory_equal(theirs.at, ours.at, ours.count);
        }
    }
    assert_true(with_both > 2000);
    assert_null(vp_parser_take_failure(parser));
    vp_buffer_free(&theirs);
    vp_buffer_free(&ours);
    vp_sites_free(sites);
    vp_file_release(remote);
    vp_file_release(local);
    vp_parser_free(parser);
}

TEST(a_cache_with_room_to_spare_asks_about_no_site_twice)
{
    struct vp_file *file = open_self(NULL);
    struct vp_sites *sites = vp_sites_new(14);
    struct vp_place_in_file places[3000];
    uint64_t seed = 1;
    for (size_t i = 0; i < VP_COUNT(places); i++)
        places[i] = (struct vp_place_in_file){file, random_below(&seed, 1 << 24), true};
    vp_sites_learn(sites, places, VP_COUNT(places));
    for (size_t i = 0; i < VP_COUNT(places); i++)
        assert_non_null(vp_sites_find(sites, places[i]));
    vp_sites_free(sites);
    vp_file_release(file);
}

TEST(a_file_that_kills_it_costs_no_other_its_names)
{
    struct vp_parser *parser = vp_parser_new();
    struct vp_file *good = open_self(parser), *bad = vp_new(struct vp_file);
    vp_file_from_parser(bad, "/deadly", &good->image.build_id, parser,
                        (struct vp_parsed_file){.fd = -1, .open_candidate = kill_the_child});
    struct vp_file *local = open_self(NULL);
    uint64_t entry;
    assert_true(vp_elf_offset_of(vp_object_elf(local->object), vp_object_elf(local->object)->entry, &entry));
    struct vp_place_in_file places[] = {{good, entry, true}, {bad, entry, true}, {good, entry + 1, true}};
    struct vp_sites *sites = vp_sites_new(16);
    vp_sites_learn(sites, places, VP_COUNT(places));
    assert_string_equal(vp_sites_find(sites, places[0])->site.symbol, "_start");
    assert_int_equal(vp_sites_find(sites, places[1])->site.unnamed, VP_UNNAMED_FILE_UNREADABLE);
    assert_string_equal(vp_sites_find(sites, places[2])->site.symbol, "_start");
    assert_string_equal(vp_parser_take_failure(parser)->cause,
                        "/deadly names nothing more: its parser was killed by signal 9 (SIGKILL)");
    vp_sites_free(sites);
    vp_file_release(good);
    vp_file_release(bad);
    vp_file_release(local);
    vp_parser_free(parser);
}

TEST(its_child_has_no_privileges)
{
    struct vp_parser *parser = vp_parser_new();
    struct vp_file *file = open_self(parser);
    VP_FREED char *path = vp_format("/proc/%d/status", child_pid());
    VP_FREED char *status = vp_read_text(path, VP_MIB);
    assert_non_null(strstr(status, "\nSeccomp:\t2\n"));
    assert_non_null(strstr(status, "\nCapPrm:\t0000000000000000\n"));
    assert_null(strstr(status, "\nUid:\t0\t"));
    vp_file_release(file);
    vp_parser_free(parser);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_answers_as_the_file_itself_does_even_when_its_child_is_killed),
        cmocka_unit_test(a_cache_with_room_to_spare_asks_about_no_site_twice),
        cmocka_unit_test(a_file_that_kills_it_costs_no_other_its_names),
        cmocka_unit_test(its_child_has_no_privileges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
