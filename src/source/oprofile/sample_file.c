#include "source/oprofile/sample_file.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"

enum { DESCRIPTOR = 32, NODE = 16, BUCKET = 4, IS_KERNEL_AT = 24 };

/* The header's members lie as the writer's compiler put them. */
static const struct layout {
    uint32_t version, size, modified, modified_size, callee_is_kernel, anon_start;
} layouts[] = {
    {0x11, 88, 40, 8, 48, 64}, {0x12, 88, 40, 8, 48, 64}, {0x13, 72, 40, 8, 48, 56}, /* 64-bit, and ARM */
    {0x11, 76, 36, 4, 40, 56}, {0x12, 80, 36, 8, 44, 60}, {0x13, 64, 36, 8, 44, 48}, /* i386 */
    {0x11, 80, 40, 4, 44, 64},                                                       /* ARM */
};

static uint32_t from_abi(const char *abi, const char *name, uint32_t otherwise)
{
    for (const char *at = abi; at && (at = strstr(at, name)); at++)
        if ((at == abi || at[-1] == '\n') && at[strlen(name)] == ' ')
            return (uint32_t)strtoul(at + strlen(name), NULL, 10);
    return otherwise;
}

static struct layout described_by(const char *abi, uint32_t version)
{
    return (struct layout){version,
                           from_abi(abi, "sizeof_struct_opd_header", 0),
                           from_abi(abi, "offsetof_header_mtime", 0),
                           version == 0x11 ? from_abi(abi, "sizeof_time_t", 8) : 8,
                           from_abi(abi, "offsetof_header_cg_to_is_kernel", 0),
                           from_abi(abi, "offsetof_header_anon_start", 0)};
}

/* The file's length tells the header's. */
static bool fits(const struct layout *layout, struct vp_cursor c)
{
    uint64_t room = vp_cursor_at(c, layout->size, 4), used = vp_cursor_at(c, (uint64_t)layout->size + 4, 4);
    return layout->modified && layout->anon_start && layout->version == vp_cursor_at(c, 4, 4) &&
           used <= room && c.length == (uint64_t)layout->size + DESCRIPTOR + room * (NODE + BUCKET);
}

bool vp_op_file_parse(struct vp_op_file *file, const uint8_t *bytes, size_t size, const char *abi,
                      struct vp_err *err)
{
    struct vp_cursor c = vp_cursor_on(bytes, size);
    uint32_t version = (uint32_t)vp_cursor_at(c, 4, 4);
    if (size < 8 || memcmp(bytes, "DAE\n", 4) != 0)
        return vp_fail(err, VP_E_CORRUPT, NULL, "it is no sample file");
    if (version < 0x11 || version > 0x13)
        return vp_fail(err, VP_E_UNSUPPORTED, "convert it with OProfile's opimport",
                       version >> 24 ? "it is a big-endian machine's"
                                     : "its version is not one of OProfile 0.9.5 to 1.4");
    struct layout layout = described_by(abi, version);
    for (size_t i = 0; i < VP_COUNT(layouts) && !fits(&layout, c); i++)
        layout = layouts[i];
    if (!fits(&layout, c))
        return vp_fail(err, VP_E_CORRUPT, NULL, "it is cut short or damaged");
    uint64_t used = vp_cursor_at(c, (uint64_t)layout.size + 4, 4);
    *file = (struct vp_op_file){vp_cursor_at(c, layout.modified, layout.modified_size),
                                vp_cursor_at(c, layout.anon_start, 8),
                                vp_cursor_at(c, (uint64_t)layout.anon_start + 8, 8),
                                vp_cursor_at(c, IS_KERNEL_AT, 4) != 0,
                                vp_cursor_at(c, layout.callee_is_kernel, 4) != 0,
                                vp_cursor_on(bytes + layout.size + DESCRIPTOR, (size_t)used * NODE)};
    vp_cursor_take(&file->nodes, NODE); /* the first is not used */
    return true;
}

bool vp_op_file_next(struct vp_op_file *file, uint64_t *key, uint32_t *count)
{
    *key = vp_cursor_u64(&file->nodes);
    *count = vp_cursor_u32(&file->nodes);
    return vp_cursor_take(&file->nodes, 4) != NULL;
}

static bool parse_image(char *text, struct vp_op_image *out)
{
    char *name = strstr(text, "}/");
    if (!name)
        return false;
    *out = (struct vp_op_image){.kind = vp_starts_with(text, "{root}/") ? VP_OP_FILE : VP_OP_KERNEL,
                                .name = name + 1};
    if (!vp_starts_with(text, "{anon:"))
        return out->kind == VP_OP_FILE || vp_starts_with(text, "{kern}/");
    *name = 0;
    *out = (struct vp_op_image){.kind = VP_OP_ANON, .name = text + strlen("{anon:")};
    out->tgid = (uint32_t)strtoul(name + 2, &name, 10);
    out->start = *name == '.' ? strtoull(name + 1, &name, 16) : 0;
    out->end = *name == '.' ? strtoull(name + 1, &name, 16) : 0;
    return !*name;
}

static bool parse_name(char *name, struct vp_op_path *out)
{
    uint64_t numbers[5];
    for (size_t i = VP_COUNT(numbers); i-- > 0;) {
        char *dot = strrchr(name, '.');
        numbers[i] = UINT32_MAX;
        if (!dot ||
            !((i >= 2 && strcmp(dot, ".all") == 0) || vp_parse_number(dot + 1, 0, UINT32_MAX, &numbers[i])))
            return false;
        *dot = 0;
    }
    out->event = name;
    out->period = numbers[0];
    out->mask = (uint32_t)numbers[1];
    out->tgid = (uint32_t)numbers[2];
    out->tid = (uint32_t)numbers[3];
    out->cpu = (uint32_t)numbers[4];
    return *name != 0;
}

static char *cut_at(char *text, const char *separator)
{
    char *at = strstr(text, separator);
    if (at)
        *at = 0;
    return at ? at + strlen(separator) : NULL;
}

bool vp_op_path_parse(char *path, struct vp_op_path *out)
{
    *out = (struct vp_op_path){0};
    char *name = strrchr(path, '/');
    if (!name)
        return false;
    *name++ = 0;
    char *image = cut_at(path, "/{dep}/"), *callee = image ? cut_at(image, "/{cg}/") : NULL;
    return image && parse_name(name, out) && parse_image(path, &out->app) &&
           parse_image(image, &out->image) && (!callee || parse_image(callee, &out->callee));
}
