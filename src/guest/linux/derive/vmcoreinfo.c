#include "guest/linux/derive/vmcoreinfo.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "guest/linux/derive/steps.h"

bool vp_vmcoreinfo_number(const char *text, const char *key, uint64_t *out)
{
    VP_FREED char *start = vp_format("\n%s=", key);
    const char *value = strstr(text, start);
    if (!value || !isxdigit((unsigned char)*(value += strlen(start))))
        return false;
    char *end;
    *out = strtoull(value, &end, vp_starts_with(key, "SYMBOL(") ? 16 : 0);
    return *end == '\n';
}

bool vp_vmcoreinfo_build_id(const char *text, struct vp_build_id *out)
{
    static const char start[] = "\nBUILD-ID=";
    enum { SHA1_BYTES = 20 };
    const char *digits = strstr(text, start);
    if (!digits || strspn(digits += strlen(start), "0123456789abcdef") != 2 * (size_t)SHA1_BYTES ||
        strspn(digits, "0") == 2 * (size_t)SHA1_BYTES) /* the kernel has found none */
        return false;
    *out = (struct vp_build_id){.length = SHA1_BYTES};
    for (size_t i = 0; i < SHA1_BYTES; i++)
        out->bytes[i] = (uint8_t)strtoul((char[]){digits[2 * i], digits[2 * i + 1], 0}, NULL, 16);
    return true;
}

static void take(struct vp_derivation *d, const char *text)
{
    struct vp_kernel *kernel = d->kernel;
    uint64_t value;
    if (kernel->build_id.length == 0)
        vp_vmcoreinfo_build_id(text, &kernel->build_id);
    if (!kernel->root_is_own && vp_vmcoreinfo_number(text, "SYMBOL(swapper_pg_dir)", &value))
        vp_kernel_adopt_root(kernel, value);
    if (!kernel->at.page_array && kernel->word == 4 && vp_vmcoreinfo_number(text, "SYMBOL(mem_map)", &value))
        kernel->at.page_array = value;
    if (!d->described && vp_vmcoreinfo_number(text, "SIZE(page)", &value) && value < VP_PAGE)
        vp_settle(d, VP_F_PAGE, 0, (int)value);
}

/* The text has a page of its own, which the function that appends to it knows of. */
bool vp_derive_from_vmcoreinfo(struct vp_derivation *d)
{
    VP_FREED char *first_line = vp_format("OSRELEASE=%s\n", d->kernel->release);
    const vp_mentions *mentions = vp_mentions_in(d, "vmcoreinfo_append_str");
    VP_EACH (mention, mentions) {
        uint64_t page = mention->kind == VP_MENTION_VARIABLE ? vp_word_at(d, mention->value, 0) : 0;
        VP_FREED char *text =
            page % VP_PAGE ? NULL : (char *)vp_kernel_copy(d->kernel, page, VP_PAGE, VP_PAGE);
        if (text && vp_starts_with(text, first_line)) {
            take(d, text);
            return true;
        }
    }
    return mentions->count == 0; /* this kernel has none to wait for */
}
