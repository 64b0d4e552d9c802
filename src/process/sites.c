#include "process/sites.h"

enum { MAX_RULES = 1 << 14 };

static size_t size_of_slots(unsigned bits)
{
    return (((size_t)1 << bits) + VP_SITE_WAYS - 1) * sizeof(struct vp_cached_site);
}

struct vp_sites *vp_sites_new(unsigned bits)
{
    struct vp_sites *sites = vp_alloc(1, sizeof *sites + size_of_slots(bits));
    sites->bits = bits;
    return sites;
}

static void forget_rules(struct vp_sites *sites)
{
    vp_intern_free(&sites->rules);
    vp_intern_free(&sites->expressions);
}

void vp_sites_free(struct vp_sites *sites)
{
    if (sites)
        forget_rules(sites);
    free(sites);
}

/* A file's rule lasts only until the next is asked for. */
static const struct vp_rule *keep_rule(struct vp_sites *sites, const struct vp_rule *rule)
{
    if (sites->rules.keys.count >= MAX_RULES || sites->expressions.arena.total > VP_MIB) {
        forget_rules(sites);
        memset(sites->slots, 0, size_of_slots(sites->bits));
    }
    struct vp_rule copy;
    memcpy(&copy, rule, sizeof copy);
    copy.into_function = copy.to_next_rule = 0;
    size_t length = vp_rule_expression_bytes(rule);
    struct vp_intern *sets = &sites->expressions;
    copy.expressions = length ? vp_intern_at(sets, vp_intern(sets, rule->expressions, length, NULL)) : NULL;
    return vp_intern_at(&sites->rules, vp_intern(&sites->rules, &copy, sizeof copy, NULL));
}

struct lesson {
    struct vp_sites *sites;
    const struct vp_place_in_file *places;
};

static void keep_site(void *context, size_t index, const struct vp_site *site)
{
    const struct lesson *lesson = context;
    struct vp_place_in_file place = lesson->places[index];
    struct vp_cached_site kept = {place.file->image.serial, place.offset, *site, .asked = place.asked};
    if (site->rule) {
        kept.into_function = site->rule->into_function;
        kept.to_next_rule = site->rule->to_next_rule;
        kept.site.rule = keep_rule(lesson->sites, site->rule);
    }
    lesson->sites->learnt++;
    *vp_sites_slot(lesson->sites, place) = kept;
}

void vp_sites_learn(struct vp_sites *sites, const struct vp_place_in_file *places, size_t count)
{
    struct lesson lesson = {sites, places};
    VP_VEC(struct vp_site_question) questions = {0};
    for (size_t i = 0; i < count; i++) {
        const struct vp_place_in_file *place = &places[i];
        if (place->file->object) {
            struct vp_site site = vp_object_site(place->file->object, place->offset, place->asked);
            keep_site(&lesson, i, &site);
        } else {
            vp_vec_push(&questions,
                        (struct vp_site_question){&place->file->parsed, place->offset, place->asked});
        }
    }
    if (questions.count > 0)
        vp_parser_ask(places->file->parser, questions.at, questions.count, keep_site, &lesson);
    vp_vec_free(&questions);
}
