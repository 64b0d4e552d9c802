#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "object/map_file.h"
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
    static const char line[] = "0 40000 huge\n";
    struct vp_perfmap map = {0};
    for (int i = 0; i < 1000000; i++)
        vp_perfmap_add(&map, line, strlen(line));
    assert_in_range(vp_perfmap_bytes(&map), 0, 2 * VP_PERFMAP_MAX_BYTES);
    assert_null(vp_perfmap_find(&map, 1));
    vp_perfmap_free(&map);
}

enum { FILE_SPACE = 1 << 21, NO_LINE = -1, BEFORE = 0, WRITTEN = 1 };

/* A file, and what it says of each address. */
struct model {
    struct vp_buffer text;
    struct vp_map_file file;
    struct said {
        int name;
        uint32_t start;
        bool contested;
    } * said;
};

static void write_random_lines(struct model *model, uint64_t *seed, unsigned count, uint32_t space)
{
    for (unsigned i = 0; i < count; i++) {
        uint32_t start = random_below(seed, space - 64),
                 size = 1 + (random_below(seed, 64) >> random_below(seed, 5));
        int name = (int)random_below(seed, 3);
        char line[64];
        vp_buffer_put(&model->text, line,
                      (size_t)snprintf(line, sizeof line, "%" PRIx32 " %" PRIx32 " %d%s", start, size, name,
                                       i % 9 ? "\n" : "\r\nnoise\n"));
        for (struct said *said = model->said + start; said < model->said + start + size; said++)
            *said =
                (struct said){name, start, said->contested || (said->name != NO_LINE && said->name != name)};
    }
    for (size_t piece; model->file.taken < model->text.count;) {
        piece = 1 + random_below(seed, 5000);
        piece = VP_MIN(piece, model->text.count - (size_t)model->file.taken);
        vp_map_file_add(&model->file, model->file.taken, (char *)model->text.at + model->file.taken, piece,
                        WRITTEN);
    }
}

/* Once ranges are merged, a line that came late may be left out, but is never wrong. */
static void check_addresses(struct model *model, uint64_t *seed, uint32_t space, bool merged)
{
    struct vp_bytes content = vp_bytes_of_memory(model->text.at, model->text.count);
    for (unsigned i = 0; i < 3000; i++) {
        uint32_t address = random_below(seed, space);
        const struct said *said = &model->said[address];
        struct vp_perfmap_entry line;
        assert_int_equal(vp_map_file_find(&model->file, content, address, WRITTEN, &line),
                         said->name != NO_LINE);
        if (said->name != NO_LINE) {
            assert_int_equal(strtol(line.name, NULL, 10), said->name);
            assert_int_equal(line.start, said->start);
        }
        bool found = vp_map_file_find(&model->file, content, address, BEFORE, &line);
        if (found || !merged)
            assert_int_equal(found, said->name != NO_LINE && !said->contested);
        if (found)
            assert_int_equal(strtol(line.name, NULL, 10), said->name);
    }
}

static struct model new_model(void)
{
    struct model model = {.said = vp_alloc(FILE_SPACE, sizeof *model.said)};
    for (size_t i = 0; i < FILE_SPACE; i++)
        model.said[i].name = NO_LINE;
    return model;
}

static void free_model(struct model *model)
{
    vp_buffer_free(&model->text);
    vp_map_file_free(&model->file);
    free(model->said);
}

TEST(a_long_file_names_what_its_lines_say)
{
    VP_SCOPED(free_model) struct model model = new_model();
    uint64_t seed = 5;
    for (int round = 0; round < 5; round++) {
        write_random_lines(&model, &seed, 45000, FILE_SPACE);
        check_addresses(&model, &seed, FILE_SPACE, false);
    }
    assert_true(model.file.index.count > 0);
}

TEST(a_shrunken_file_names_the_same)
{
    VP_SCOPED(free_model) struct model model = new_model();
    uint64_t seed = 6;
    for (int round = 0; round < 20; round++) {
        write_random_lines(&model, &seed, 150, 1 << 15);
        vp_map_file_shrink(&model.file, (size_t)100 << random_below(&seed, 9));
        check_addresses(&model, &seed, 1 << 15, true);
    }
}

TEST(a_file_that_has_changed_gives_no_other_lines_name)
{
    char text[] = "1000 10 first\n";
    struct vp_map_file file = {0};
    struct vp_perfmap_entry line;
    struct vp_bytes content = vp_bytes_of_memory(text, strlen(text));
    vp_map_file_add(&file, 0, text, strlen(text), WRITTEN);
    vp_map_file_shrink(&file, 100);
    text[8] = 'w';
    assert_false(vp_map_file_find(&file, content, 0x1000, WRITTEN, &line));
    text[8] = 'f';
    assert_true(vp_map_file_find(&file, content, 0x1000, WRITTEN, &line));
    vp_map_file_free(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whole_and_well_formed_lines_count),
        cmocka_unit_test(the_latest_line_wins),
        cmocka_unit_test(a_map_past_the_limit_names_nothing),
        cmocka_unit_test(a_long_file_names_what_its_lines_say),
        cmocka_unit_test(a_shrunken_file_names_the_same),
        cmocka_unit_test(a_file_that_has_changed_gives_no_other_lines_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
