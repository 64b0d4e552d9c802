#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/cpuset.h"
#include "base/cursor.h"
#include "base/file.h"
#include "base/intern.h"
#include "base/map.h"
#include "base/text.h"
#include "unit/check.h"

TEST(a_map_agrees_with_an_array)
{
    uint64_t seed = 1, model[500] = {0};
    struct vp_map map = {0};
    for (int step = 0; step < 50000; step++) {
        uint64_t key = random_below(&seed, VP_COUNT(model));
        model[key] = random_below(&seed, 3) ? random_next(&seed) | 1 : 0;
        if (model[key])
            vp_map_put(&map, key << 40, model[key]);
        else
            vp_map_remove(&map, key << 40);
        key = random_below(&seed, VP_COUNT(model));
        assert_int_equal(vp_map_get(&map, key << 40), model[key]);
    }
    size_t present = 0, position = 0;
    for (size_t key = 0; key < VP_COUNT(model); key++)
        present += model[key] != 0;
    assert_int_equal(map.count, present);
    while (vp_map_next(&map, &position))
        present--;
    assert_int_equal(present, 0);
    vp_map_free(&map);
}

TEST(interned_strings_are_numbered_in_order_and_never_move)
{
    struct vp_intern table = {0};
    const char *first = vp_intern_string(&table, "0");
    for (uint32_t i = 0; i < 20000; i++) {
        char text[16];
        bool added;
        int length = snprintf(text, sizeof text, "%u", i % 10000);
        assert_int_equal(vp_intern(&table, text, (size_t)length, &added), i % 10000);
        assert_int_equal(added, i > 0 && i < 10000);
    }
    assert_ptr_equal(vp_intern_string(&table, "0"), first);
    vp_intern_free(&table);
}

TEST(variable_length_numbers_round_trip_and_a_cut_one_fails)
{
    uint64_t seed = 2;
    for (int i = 0; i < 5000; i++) {
        uint64_t plain = random_next(&seed) >> random_below(&seed, 64);
        int64_t with_sign = (int64_t)random_next(&seed) >> random_below(&seed, 64);
        struct vp_buffer bytes = {0};
        vp_buffer_uleb(&bytes, plain);
        vp_buffer_sleb(&bytes, with_sign);
        struct vp_cursor whole = vp_cursor_on(bytes.at, bytes.count),
                         cut = vp_cursor_on(bytes.at, bytes.count - 1);
        assert_int_equal(vp_cursor_uleb(&whole), plain);
        assert_int_equal(vp_cursor_sleb(&whole), with_sign);
        assert_true(!whole.bad && vp_cursor_left(&whole) == 0);
        vp_cursor_uleb(&cut);
        assert_true(vp_cursor_sleb(&cut) == 0 && cut.bad);
        vp_buffer_free(&bytes);
    }
}

TEST(escaped_text_has_no_control_character_and_is_stable)
{
    uint64_t seed = 3;
    for (int i = 0; i < 5000; i++) {
        char text[24] = {0};
        for (size_t at = 0; at + 1 < sizeof text; at++)
            text[at] = (char)(1 + random_below(&seed, 255));
        VP_FREED char *once = vp_text_printable(text);
        VP_FREED char *twice = vp_text_printable(once);
        assert_string_equal(once, twice);
        for (const unsigned char *at = (const unsigned char *)once; *at; at++)
            assert_true(*at >= 0x20 && *at != 0x7f && !(at[0] == 0xc2 && at[1] < 0xa0));
    }
    VP_FREED char *kept = vp_text_printable("größe 大");
    assert_string_equal(kept, "größe 大");
}

TEST(lists_of_cpus)
{
    struct vp_cpuset set;
    assert_true(vp_cpuset_parse("0-3,8,63-64", &set));
    assert_int_equal(vp_cpuset_count(&set), 7);
    assert_true(vp_cpuset_has(&set, 64) && !vp_cpuset_has(&set, 4));
    static const char *const bad[] = {"", "1-", "-1", "3-1", "1,,2", "a", "8192", "0-99999999999"};
    for (size_t i = 0; i < VP_COUNT(bad); i++)
        assert_false(vp_cpuset_parse(bad[i], &set));
}

TEST(a_stream_into_memory_loses_nothing_in_silence)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
    FILE *out = vp_buffer_stream(&text);
    fprintf(out, "%100000d", 7);
    fclose(out);
    assert_int_equal(text.count, 100000);
    assert_string_equal(vp_buffer_text(&text) + 99998, " 7");

    pid_t child = fork();
    if (child == 0) {
        out = vp_buffer_stream(&text);
        close(STDERR_FILENO);
        setrlimit(RLIMIT_AS, &(struct rlimit){64 * VP_MIB, 64 * VP_MIB});
        for (int megabytes = 0; megabytes < 128; megabytes++)
            fprintf(out, "%1000000d", 7);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) != 0);
}

/* How a process ends that aborts while errno is ENOMEM, within a library's call or after it. */
static int status_after_abort(bool within)
{
    int status = 0;
    pid_t pid = fork();
    if (pid == 0) {
        close(STDERR_FILENO);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        signal(SIGABRT, SIG_DFL);
        vp_catch_unchecked_allocations();
        if (!within)
            vp_end_if_out_of_memory();
        errno = ENOMEM;
        abort();
    }
    waitpid(pid, &status, 0);
    return status;
}

TEST(an_old_errno_does_not_turn_a_crash_into_a_lack_of_memory)
{
    char how[64];
    assert_string_equal(vp_how_it_ended(how, status_after_abort(false)), "crashed with signal 6 (SIGABRT)");
    assert_string_equal(vp_how_it_ended(how, status_after_abort(true)), "exited with status 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_old_errno_does_not_turn_a_crash_into_a_lack_of_memory),
        cmocka_unit_test(a_map_agrees_with_an_array),
        cmocka_unit_test(interned_strings_are_numbered_in_order_and_never_move),
        cmocka_unit_test(variable_length_numbers_round_trip_and_a_cut_one_fails),
        cmocka_unit_test(escaped_text_has_no_control_character_and_is_stable),
        cmocka_unit_test(lists_of_cpus),
        cmocka_unit_test(a_stream_into_memory_loses_nothing_in_silence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
