#include "source/qemu/monitor.h"

#include "base/text.h"

bool vp_monitor_numbers_after(const char *text, const char *label, uint64_t *out, size_t count)
{
    const char *at = strstr(text, label);
    while (at && at > text && at[-1] != ' ' && at[-1] != '\n')
        at = strstr(at + 1, label);
    if (!at)
        return false;
    at += strlen(label);
    for (size_t i = 0; i < count; i++) {
        char *end;
        out[i] = strtoull(at, &end, 16);
        if (end == at)
            return false;
        at = end;
    }
    return true;
}

void vp_monitor_parse_ram(char *text, struct vp_ram_map *out)
{
    out->count = 0;
    bool in_system_view = false;
    for (char *line; out->count < VP_MAX_RAM_REGIONS && (line = vp_next_line(&text));) {
        if (vp_starts_with(line, "FlatView"))
            in_system_view = false;
        in_system_view |= strstr(line, "AS \"memory\"") != NULL;
        /* Not "ramd" or "romd", which are devices. */
        if (!in_system_view ||
            (!strstr(line, ", ram): ") && !strstr(line, ", rom): ") && !strstr(line, ", nv-ram): ")))
            continue;
        char *end;
        uint64_t first = strtoull(line, &end, 16), last = *end == '-' ? strtoull(end + 1, NULL, 16) : 0;
        const struct vp_ram_region *before = out->count ? &out->regions[out->count - 1] : NULL;
        if (last > first && last != UINT64_MAX && (!before || first >= before->start + before->size))
            out->regions[out->count++] = (struct vp_ram_region){first, last - first + 1, 0};
    }
}

uint64_t vp_monitor_parse_host_address(const char *text)
{
    uint64_t address;
    return vp_starts_with(text, "Host virtual address") &&
                   vp_monitor_numbers_after(text, "is 0x", &address, 1)
               ? address
               : 0;
}

bool vp_monitor_parse_words(const char *text, uint64_t *words, size_t count)
{
    size_t found = 0;
    for (char *end; (text = strstr(text, " 0x")); text = end) {
        if (found == count)
            return false;
        words[found++] = strtoull(text + 1, &end, 16);
    }
    return found == count;
}
