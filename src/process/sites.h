/* sites.h: a cache of what files say about places in their code: the symbol and the unwind rule, side by
 * side. Several threads may look sites up at once, while none learns any. */
#pragma once

#include "process/file.h"

struct vp_place_in_file {
    struct vp_file *file;
    uint64_t offset;
    enum vp_asked asked;
};

struct vp_cached_site {
    uint64_t serial, offset; /* a serial is never reused, so the site of a file that is gone never matches */
    struct vp_site site;
    /* These differ from site to site, and are kept apart so that thousands of sites share a few rules. */
    uint32_t into_function, to_next_rule;
    enum vp_asked asked;
};

enum { VP_SITE_WAYS = 8 };

struct vp_sites {
    unsigned bits, learnt;
    struct vp_intern rules, expressions;
    struct vp_cached_site slots[];
};

/* With room for 2^bits sites. */
struct vp_sites *vp_sites_new(unsigned bits);
void vp_sites_free(struct vp_sites *sites);

/* The slot that has the place, or else the one that is to take it. Two sites that pushed each other out would
 * cost a question to the parser each time, so a site may be in any of a few slots. */
static inline struct vp_cached_site *vp_sites_slot(struct vp_sites *sites, struct vp_place_in_file place)
{
    uint64_t serial = place.file->image.serial;
    struct vp_cached_site *first =
        &sites->slots[(place.offset ^ serial << 40) * 0x9e3779b97f4a7c15u >> (64 - sites->bits)];
    for (struct vp_cached_site *slot = first; slot < first + VP_SITE_WAYS; slot++)
        if ((slot->offset == place.offset && slot->serial == serial) || slot->serial == 0)
            return slot;
    return first + sites->learnt % VP_SITE_WAYS;
}

/* NULL if it has to be learnt. A site is valid until the next is learnt. */
static inline const struct vp_cached_site *vp_sites_find(struct vp_sites *sites,
                                                         struct vp_place_in_file place)
{
    const struct vp_cached_site *slot = vp_sites_slot(sites, place);
    bool matches = slot->serial == place.file->image.serial && slot->offset == place.offset;
    bool serves = slot->asked == place.asked || place.asked == VP_ASKED_NAME ||
                  (slot->site.rule && slot->site.rule->origin == VP_RULE_GIVEN);
    return matches && serves ? slot : NULL;
}

/* Asks the files, which must all be parsed here or all by one parser. The last site is then in its slot. */
void vp_sites_learn(struct vp_sites *sites, const struct vp_place_in_file *places, size_t count);
