#include "process/generated_rules.h"

#include "base/clock.h"
#include "base/memory.h"
#include "unwind/derive.h"

enum { PAGE = 4096, PIECE = PAGE / 64, MAX_PAGES = 512, MAX_RULES = 4096, PAGES_OF_RULE = 6 };
/* Code that is written over twice in so short a time may also look the same at two readings, and is
 * distrusted for a while. */
#define RESTLESS (100 * VP_MILLISECOND)
#define DISTRUST VP_SECOND

struct page {
    uint64_t address, read_at;
    uint64_t version;     /* 0: it has never been readable */
    uint64_t overwritten; /* a bit for each piece that may not be what a sample ran */
    uint64_t overwritten_at, distrusted_until;
    uint8_t bytes[PAGE];
};

struct kept_rule {
    uint64_t function;
    bool is_call, found;
    size_t page_count; /* the first that it was derived from */
    struct page *pages[PAGES_OF_RULE];
    uint64_t versions[PAGES_OF_RULE];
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
    free_values(&rules->pages);
    free_values(&rules->rules);
}

/* New code in place of zeros or of x86's breakpoints replaces nothing. */
static uint64_t pieces_overwritten(const uint8_t *old, const uint8_t *new)
{
    uint64_t pieces = 0;
    for (size_t i = 0; i < PAGE; i++)
        if (old[i] != new[i] && old[i] != 0 && old[i] != 0xcc)
            pieces |= UINT64_C(1) << i / PIECE;
    return pieces;
}

static void bring_up_to_date(struct page *page, const struct vp_generated_site *site)
{
    uint8_t bytes[PAGE];
    if (page->read_at > site->time)
        return;
    page->read_at = VP_MAX(vp_now(), site->time + 1);
    if (!site->read(site->context, page->address, bytes, PAGE))
        return;
    uint64_t before = page->overwritten;
    bool differs = memcmp(page->bytes, bytes, PAGE) != 0;
    uint64_t pieces = differs ? pieces_overwritten(page->bytes, bytes) : 0;
    if (pieces && (page->read_at - page->overwritten_at < RESTLESS || page->read_at < page->distrusted_until))
        page->distrusted_until = page->read_at + DISTRUST;
    page->overwritten_at = pieces ? page->read_at : page->overwritten_at;
    page->overwritten = pieces | (page->read_at < page->distrusted_until ? before : 0);
    page->version += differs || page->overwritten != before;
    memcpy(page->bytes, bytes, PAGE);
}

struct reading {
    struct vp_generated_rules *rules;
    const struct vp_generated_site *site;
    struct kept_rule *rule;
};

static const struct page *page_at(const struct reading *reading, uint64_t address)
{
    struct page *page = vp_map_get_pointer(&reading->rules->pages, address);
    if (!page) {
        vp_map_put_pointer(&reading->rules->pages, address, page = vp_new(struct page));
        page->address = address;
    }
    bring_up_to_date(page, reading->site);
    struct kept_rule *rule = reading->rule;
    size_t i = 0;
    while (i < rule->page_count && rule->pages[i] != page)
        i++;
    if (i == rule->page_count && i < PAGES_OF_RULE) {
        rule->pages[i] = page;
        rule->versions[rule->page_count++] = page->version;
    }
    return page;
}

/* No read of the follower's crosses a page. */
static bool read_copy(void *context, uint64_t address, void *out, size_t count)
{
    const struct reading *reading = context;
    size_t offset = address % PAGE;
    if (count > PAGE - offset || reading->rules->pages.count >= (size_t)2 * MAX_PAGES)
        return false;
    const struct page *page = page_at(reading, address - offset);
    for (size_t piece = offset / PIECE; piece * PIECE < offset + count; piece++)
        if (page->overwritten >> piece & 1)
            return false;
    memcpy(out, page->bytes + offset, count);
    return page->version != 0;
}

static bool still_holds(const struct kept_rule *rule, const struct vp_generated_site *site)
{
    for (size_t i = 0; i < rule->page_count; i++) {
        bring_up_to_date(rule->pages[i], site);
        if (rule->pages[i]->version != rule->versions[i])
            return false;
    }
    return rule->page_count > 0 && rule->is_call == site->is_call && rule->function == site->function;
}

const struct vp_rule *vp_generated_rule(struct vp_generated_rules *rules,
                                        const struct vp_generated_site *site)
{
    rules->last_used = site->time;
    if (rules->pages.count >= MAX_PAGES)
        free_values(&rules->pages);
    if (rules->pages.count == 0 || rules->rules.count >= MAX_RULES)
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
