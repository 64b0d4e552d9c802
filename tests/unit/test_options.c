#include <string.h>

#include "cli/command.h"
#include "unit/check.h"

struct settings {
    bool all;
    uint64_t frequency, duration;
    const char *output;
    vp_words guests;
};

static const struct vp_option options[] = {
    {"all", 'a', VP_OPTION_FLAG, offsetof(struct settings, all), .help = ""},
    {"freq", 'F', VP_OPTION_NUMBER, offsetof(struct settings, frequency), "HZ", "", .least = 1, .most = 1000},
    {"duration", 0, VP_OPTION_SECONDS, offsetof(struct settings, duration), "SECS", "", .least = 1},
    {"output", 'o', VP_OPTION_TEXT, offsetof(struct settings, output), "FILE", .help = ""},
    {"guest", 0, VP_OPTION_LIST, offsetof(struct settings, guests), "SPEC", .help = ""},
    {0},
};
static const struct vp_command command = {.name = "try", .options = options};

TEST(a_value_may_be_attached_or_apart)
{
    char *forms[][3] = {{"-F999"},         {"-F", "999"}, {"--freq=999"},
                        {"--freq", "999"}, {"-aF999"},    {"-F1", "-F999"}};
    for (size_t i = 0; i < VP_COUNT(forms); i++) {
        struct settings settings = {0};
        struct vp_err err;
        assert_true(vp_parse_options(&command, forms[i], &settings, NULL, &err));
        assert_int_equal(settings.frequency, 999);
    }
}

TEST(a_trailing_command_keeps_its_own_options)
{
    char *forms[][7] = {{"--guest", "a=1", "--guest=b=2", "ls", "-a", "--help"},
                        {"--guest=a=1", "--guest=b=2", "--", "ls", "-a", "--help"}};
    for (size_t i = 0; i < VP_COUNT(forms); i++) {
        struct settings settings = {0};
        struct vp_err err;
        char **rest;
        assert_true(vp_parse_options(&command, forms[i], &settings, &rest, &err));
        assert_true(rest == &forms[i][3] && !settings.all && settings.guests.count == 2);
        assert_string_equal(settings.guests.at[0], "a=1");
        assert_string_equal(settings.guests.at[1], "b=2");
        vp_vec_free(&settings.guests);
    }
}

TEST(wrong_usage_says_what_is_wrong)
{
    struct {
        char *words[4];
        const char *said;
    } cases[] = {
        {{"-F0"}, "from 1 to 1000"},     {{"-F", "-5"}, "'-5'"},          {{"-F", "9x"}, "'9x'"},
        {{"-F"}, "needs a value"},       {{"-o", "--", "ls"}, "needs"},   {{"--all=yes"}, "no value"},
        {{"--duration=0"}, "time"},      {{"--durration"}, "--duration"}, {{"-output", "x"}, "'--output'"},
        {{"-z"}, "virtprof try --help"}, {{"stray"}, "'stray'"},
    };
    for (size_t i = 0; i < VP_COUNT(cases); i++) {
        struct settings settings = {0};
        struct vp_err err;
        assert_false(vp_parse_options(&command, cases[i].words, &settings, NULL, &err));
        assert_int_equal(err.kind, VP_E_USAGE);
        if (!strstr(err.cause, cases[i].said) && !strstr(err.remedy, cases[i].said))
            fail_msg("'%s' is not in: %s; %s", cases[i].said, err.cause, err.remedy);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_value_may_be_attached_or_apart),
        cmocka_unit_test(a_trailing_command_keeps_its_own_options),
        cmocka_unit_test(wrong_usage_says_what_is_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
