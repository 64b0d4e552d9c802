#include "cli/view/page.h"

#include "base/text.h"

static void add_option(struct vp_buffer *text, const char *name, const char *value)
{
    if (value && *value)
        vp_buffer_printf(text, "%s--%s %s", text->count ? " " : "", name, value);
}

void vp_write_page_of(FILE *out, const struct vp_input *old, const struct vp_input *new, struct vp_page page)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer filters = {0};
    for (unsigned key = 0; key < VP_KEY_COUNT; key++)
        VP_EACH (pattern, &new->filter.patterns[key])
            add_option(&filters, vp_key_names[key], *pattern);
    add_option(&filters, "time", new->filter.time);
    /* A served page has its range in its form, and a difference lists both of its own. */
    if (!page.form && !old) {
        add_option(&filters, "since", new->since);
        add_option(&filters, "until", new->until);
    }
    page.filters = vp_buffer_text(&filters);
    page.native = new->native;
    page.by_clock = page.form || !vp_period_is_all(new->period) || (old && !vp_period_is_all(old->period));
    if (old)
        page.sources[page.count++] = (struct vp_calls_source){&old->selection, .native = old->native_stacks};
    page.sources[page.count++] = (struct vp_calls_source){&new->selection, .native = new->native_stacks};
    vp_write_page(out, &page);
}
