/* A line of a configuration file, and the values that options take. */
#include "base/conf.h"
#include "base/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_FREED char *line = memcpy(vp_alloc(size + 1, 1), data, size);
    struct vp_setting setting;
    if (!vp_conf_split(line, &setting, &(struct vp_err){0}) || !setting.value)
        return 0;
    uint64_t age, length;
    if (vp_parse_duration(setting.value, 0, &age) &&
        (!vp_parse_seconds(setting.value, &length) || length != age))
        abort();
    vp_parse_size(setting.value, 1, &(uint64_t){0});
    vp_parse_percent(setting.value, &(double){0});
    return 0;
}
