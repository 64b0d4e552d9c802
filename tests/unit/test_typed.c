/* Values and lines as people type them. */
#include <stdio.h>

#include "base/clock.h"
#include "base/conf.h"
#include "base/text.h"
#include "object/ranges.h"
#include "perfabi/event_names.h"
#include "unit/check.h"

TEST(durations_have_their_usual_spellings)
{
    static const struct {
        const char *text;
        uint64_t milliseconds;
    } cases[] = {{"10min", 600000}, {"10m", 600000},     {"1h30m", 5400000},        {"1h 30 min", 5400000},
                 {"1w", 604800000}, {"2H", 7200000},     {" 1.5 s ", 1500},         {"200ms", 200},
                 {".5s", 500},      {"1 day", 86400000}, {"1d1h1m1s1ms", 90061001}, {"0", 0}};
    for (size_t i = 0; i < VP_COUNT(cases); i++) {
        uint64_t length = 1;
        assert_true(vp_parse_duration(cases[i].text, 0, &length));
        assert_int_equal(length, cases[i].milliseconds * VP_MILLISECOND);
    }
}

TEST(an_ambiguous_duration_is_refused)
{
    static const char *const cases[] = {"",     "6M",   "1mo",   "1y",        "1h30", "1m1h",
                                        "1m1m", "1,5h", "-1s",   "1e3",       "0x1",  "inf",
                                        "1 30", "s",    "1..2s", "99999999w", "1:30"};
    uint64_t length;
    for (size_t i = 0; i < VP_COUNT(cases); i++)
        if (vp_parse_seconds(cases[i], &length))
            fail_msg("'%s' is taken", cases[i]);
    assert_false(vp_parse_duration("30", 0, &length));
    assert_true(vp_parse_duration("30", VP_MILLISECOND, &length) && length == 30 * VP_MILLISECOND);
}

TEST(sizes_have_binary_and_decimal_units)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {{"64K", 65536},       {"8M", 8 << 20},  {"8MiB", 8 << 20},
                 {" 8 mi ", 8 << 20},  {"500k", 512000}, {"2MB", 2000000},
                 {"1.5GiB", 3u << 29}, {"300B", 300},    {"300", 307200}};
    uint64_t size;
    for (size_t i = 0; i < VP_COUNT(cases); i++) {
        assert_true(vp_parse_size(cases[i].text, VP_KIB, &size));
        assert_int_equal(size, cases[i].bytes);
    }
    static const char *const bad[] = {"", "-1", "0x10", "9999999999T", "1,5G", "1G1M", "8iB", "M", "1e6"};
    for (size_t i = 0; i < VP_COUNT(bad); i++)
        assert_false(vp_parse_size(bad[i], 1, &size));
}

static void check_setting(const char *line, const char *value)
{
    VP_FREED char *copy = vp_strdup(line);
    struct vp_setting setting;
    struct vp_err err;
    if (!vp_conf_split(copy, &setting, &err) || strcmp(setting.name, "dir") != 0 ||
        (value && setting.value ? strcmp(setting.value, value) != 0 : value != setting.value))
        fail_msg("'%s' is misread", line);
}

TEST(blanks_quotes_and_comments_do_not_change_a_value)
{
    static const char *const signs[] = {"=", " = ", "\t=\t", " "}, *const blanks[] = {"", " ", "\t ",
                                                                                      "\xc2\xa0"};
    static const char *const ends[] = {"",          "  ",      "\r", " # a note", "\t#it's \"so\"",
                                       " ; a note", "\xc2\xa0"};
    static const char *const values[] = {"/a", "a b", "a#b", "it's", "k=\"v\"x", "a;b", "é"};
    static const char *const quotes[][2] = {{"", ""}, {"\"", "\""}, {"'", "'"}, {"“", "”"}};
    uint64_t seed = 1;
#define ANY(list) (list)[random_below(&seed, VP_COUNT(list))]
    for (int i = 0; i < 5000; i++) {
        const char *value = ANY(values), *const *quote = ANY(quotes), *blank = ANY(blanks),
                   *sign = ANY(signs);
        VP_FREED char *line = vp_format("%sdir%s%s%s%s%s", blank, sign, quote[0], value, quote[1], ANY(ends));
        check_setting(line, value);
    }
    check_setting("dir = \" a # b \" # c", " a # b ");
    check_setting("dir # no value", NULL);
    check_setting("dir ; no value", NULL);
    check_setting("dir = # none", "");
    assert_false(vp_conf_split((char[]){"dir = \"/a"}, &(struct vp_setting){0}, &(struct vp_err){0}));
}

TEST(home_is_expanded_only_at_the_start)
{
    setenv("HOME", "/home/me", true);
    static const char *const cases[][2] = {
        {"~", "/home/me"}, {"~/a", "/home/me/a"},      {"$HOME/a", "/home/me/a"}, {"~root/a", "/root/a"},
        {"a/~", "a/~"},    {"~no one/a", "~no one/a"}, {"$HOMES/a", "$HOMES/a"}};
    for (size_t i = 0; i < VP_COUNT(cases); i++)
        assert_string_equal(vp_expand_home(cases[i][0]), cases[i][1]);
}

TEST(a_mapping_may_have_quotes_and_a_comment)
{
    static const char *const cases[][2] = {{"jit 1000 2000 # was 3000 4000", "jit"},
                                           {"jit:0x1000:0x2000\t#note", "jit"},
                                           {"\"my jit\" 0x1000 0x2000 ", "my jit"},
                                           {"'my jit':0x1000:0x2000", "my jit"},
                                           {"\"jit:1000:2000\"", "jit"},
                                           {"lambda #2 1000 2000 # the second", "lambda #2"},
                                           {"f<'a> 1000 2000", "f<'a>"},
                                           {"remove_mapping lambda #2 # gone", "lambda #2"}};
    for (size_t i = 0; i < VP_COUNT(cases); i++) {
        VP_SCOPED(vp_ranges_free) struct vp_ranges ranges = {0};
        assert_true(vp_ranges_parse_line(&ranges, cases[i][0], &(struct vp_err){0}) &&
                    ranges.list.count == 1);
        const struct vp_range *range = ranges.list.at;
        assert_string_equal(range->name, cases[i][1]);
        assert_true(range->removed || (range->start == 0x1000 && range->end == 0x2000));
    }
}

TEST(a_list_of_events_may_have_blanks_and_any_case)
{
    char list[] = " CPU-Clock:U , Page-Faults\tl1-DCACHE-loads:Hp,,R003C, cpu_clk_unhalted:6000:0,"
                  "NoSuch/Event=0x3C, Umask=1, name=Mine/K, Off-CPU, ";
    static const char *const events[] = {"cpu-clock:u",
                                         "page-faults",
                                         "L1-dcache-loads:Hp",
                                         "r003C",
                                         "CPU_CLK_UNHALTED:6000:0",
                                         "nosuch/event=0x3C,umask=1,name=Mine/k",
                                         "off-cpu"};
    char *rest = list;
    for (size_t i = 0; i < VP_COUNT(events); i++)
        assert_string_equal(vp_perf_counter_next(&rest), events[i]);
    assert_null(vp_perf_counter_next(&rest));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_have_their_usual_spellings),
        cmocka_unit_test(an_ambiguous_duration_is_refused),
        cmocka_unit_test(sizes_have_binary_and_decimal_units),
        cmocka_unit_test(blanks_quotes_and_comments_do_not_change_a_value),
        cmocka_unit_test(home_is_expanded_only_at_the_start),
        cmocka_unit_test(a_mapping_may_have_quotes_and_a_comment),
        cmocka_unit_test(a_list_of_events_may_have_blanks_and_any_case),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
