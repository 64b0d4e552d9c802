#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "object/perfmap.h"
#include "unit/check.h"

TEST(whole_and_well_formed_lines_count)
{
    static const char text[] =
        "1000 10 a name with spaces\r\n0x2000 0X1F prefixed\nnonsense\n3000 0 empty\n3000 10\n"
        "10000000000003000 10 long\nffffffffffffffff 2 wraps\n4000 10 unfini";
    struct vp_perfmap map = {0};
    assert_int_equal(vp_perfmap_add(&map, text, strlen(text)), strlen(text) - strlen("4000 10 unfini"));
    assert_int_equal(map.entries.count, 2);
    assert_string_equal(vp_perfmap_find(&map, 0x100f)->name, "a name with spaces");
    assert_string_equal(vp_perfmap_find(&map, 0x201e)->name, "prefixed");
    assert_null(vp_perfmap_find(&map, 0x1010));
    vp_perfmap_free(&map);
}

TEST(the_latest_line_wins)
{
    enum { SPACE = 1 << 17 };
    static int owner[SPACE];
    struct vp_perfmap map = {0};
    uint64_t seed = 3;
    for (int number = 1; number <= 300; number++) {
        uint32_t start = random_below(&seed, SPACE),
                 size = 1 + (random_below(&seed, SPACE - start) >> random_below(&seed, 12));
        char line[64];
        vp_perfmap_add(
            &map, line,
            (size_t)snprintf(line, sizeof line, "%" PRIx32 " %" PRIx32 " %d\n", start, size, number));
        for (uint32_t i = 0; i < size; i++)
            owner[start + i] = number;
    }
    for (uint32_t address = 0; address < SPACE; address++) {
        const struct vp_perfmap_entry *entry = vp_perfmap_find(&map, address);
        assert_int_equal(entry ? strtol(entry->name, NULL, 10) : 0, owner[address]);
    }
    vp_perfmap_free(&map);
}

TEST(a_map_past_the_limit_names_nothing)
{
    static const char line[] = "0 400000 huge\n";
    struct vp_perfmap map = {0};
    for (int i = 0; i < 100000; i++)
        vp_perfmap_add(&map, line, strlen(line));
    assert_in_range(vp_perfmap_bytes(&map), 0, 2 * VP_PERFMAP_MAX_BYTES);
    assert_null(vp_perfmap_find(&map, 1));
    vp_perfmap_free(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whole_and_well_formed_lines_count),
        cmocka_unit_test(the_latest_line_wins),
        cmocka_unit_test(a_map_past_the_limit_names_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
