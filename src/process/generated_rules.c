#include "process/generated_rules.h"

#include "base/clock.h"
#include "base/memory.h"
#include "unwind/derive.h"

enum { LINE = VP_CODE_LINE, PIECE = LINE / 64, MAX_LINES = 4096, MAX_RULES = 4096, LINES_OF_RULE = 16 };
/* Code that is written over twice in so short a time may also look the same at two readings, and is
 * distrusted for a while. */
#define RESTLESS (100 * VP_MILLISECOND)
#define DISTRUST VP_SECOND

struct line {
    uint64_t address, read_at;
    uint64_t version;     /* 0: it has never been readable */
    uint64_t overwritten; /* a bit for each piece that may not be what a sample ran */
    uint64_t overwritten_at, distrusted_until;
    uint8_t bytes[LINE];
};

struct kept_rule {
    uint64_t function;
    bool is_call, found;
    size_t line_count; /* the first that it was derived from */
    struct line *lines[LINES_OF_RULE];
    uint64_t versions[LINES_OF_RULE];
    struct vp_made_rule made;
};

static void free_values(struct vp_map *map)
{
    size_t position = 0;
    for (void *value; (value = vp_map_next_pointer(map, &position));)
        free(value);
    vp_map_free(map);
}

void vp_generated_rules_free(struct vp_generated_rules *rules)
{
    free_values(&rules->lines);
    free_values(&rules->rules);
}

/* New code in place of zeros or of x86's breakpoints replaces nothing. */
static uint64_t pieces_overwritten(const uint8_t *old, const uint8_t *new)
{
    uint64_t pieces = 0;
    for (size_t i = 0; i < LINE; i++)
        if (old[i] != new[i] && old[i] != 0 && old[i] != 0xcc)
            pieces |= UINT64_C(1) << i / PIECE;
    return pieces;
}

static void bring_up_to_date(struct line *line, const struct vp_generated_site *site)
{
    uint8_t bytes[LINE];
    if (line->read_at > site->time)
        return;
    line->read_at = VP_MAX(vp_now(), site->time + 1);
    if (!site->read(site->context, line->address, bytes, LINE))
        return;
    uint64_t before = line->overwritten;
    bool differs = memcmp(line->bytes, bytes, LINE) != 0;
    uint64_t pieces = differs ? pieces_overwritten(line->bytes, bytes) : 0;
    if (pieces && (line->read_at - line->overwritten_at < RESTLESS || line->read_at < line->distrusted_until))
        line->distrusted_until = line->read_at + DISTRUST;
    line->overwritten_at = pieces ? line->read_at : line->overwritten_at;
    line->overwritten = pieces | (line->read_at < line->distrusted_until ? before : 0);
    line->version += differs || line->overwritten != before;
    memcpy(line->bytes, bytes, LINE);
}

struct reading {
    struct vp_generated_rules *rules;
    const struct vp_generated_site *site;
    struct kept_rule *rule;
};

static const struct line *line_at(const struct reading *reading, uint64_t address)
{
    struct line *line = vp_map_get_pointer(&reading->rules->lines, address);
    if (!line) {
        vp_map_put_pointer(&reading->rules->lines, address, line = vp_new(struct line));
        line->address = address;
    }
    bring_up_to_date(line, reading->site);
    struct kept_rule *rule = reading->rule;
    size_t i = 0;
    while (i < rule->line_count && rule->lines[i] != line)
        i++;
    if (i == rule->line_count && i < LINES_OF_RULE) {
        rule->lines[i] = line;
        rule->versions[rule->line_count++] = line->version;
    }
    return line;
}

/* No read of the follower's crosses a line. */
static bool read_copy(void *context, uint64_t address, void *out, size_t count)
{
    const struct reading *reading = context;
    size_t offset = address % LINE;
    if (count > LINE - offset || reading->rules->lines.count >= (size_t)2 * MAX_LINES)
        return false;
    const struct line *line = line_at(reading, address - offset);
    for (size_t piece = offset / PIECE; piece * PIECE < offset + count; piece++)
        if (line->overwritten >> piece & 1)
            return false;
    memcpy(out, line->bytes + offset, count);
    return line->version != 0;
}

static bool still_holds(const struct kept_rule *rule, const struct vp_generated_site *site)
{
    for (size_t i = 0; i < rule->line_count; i++) {
        bring_up_to_date(rule->lines[i], site);
        if (rule->lines[i]->version != rule->versions[i])
            return false;
    }
    return rule->line_count > 0 && rule->is_call == site->is_call && rule->function == site->function;
}

const struct vp_rule *vp_generated_rule(struct vp_generated_rules *rules,
                                        const struct vp_generated_site *site)
{
    rules->last_used = site->time;
    if (rules->lines.count >= MAX_LINES)
        free_values(&rules->lines);
    if (rules->lines.count == 0 || rules->rules.count >= MAX_RULES)
        free_values(&rules->rules);
    struct kept_rule *rule = vp_map_get_pointer(&rules->rules, site->address);
    if (!rule)
        vp_map_put_pointer(&rules->rules, site->address, rule = vp_new(struct kept_rule));
    if (!still_holds(rule, site)) {
        *rule = (struct kept_rule){.function = site->function, .is_call = site->is_call};
        struct vp_code_source code = {.bytes = {read_copy, &(struct reading){rules, site, rule}, UINT64_MAX}};
        rule->found =
            vp_derive_rule(site->arch, &code, site->address, site->is_call, site->function, &rule->made);
        /* The sample may have run other code, which came and went unseen. */
        if (rule->made.rule.origin == VP_RULE_DERIVED && !rule->made.rule.signal_frame)
            rule->made.rule.origin = VP_RULE_PRESUMED;
    }
    return rule->found ? &rule->made.rule : NULL;
}
