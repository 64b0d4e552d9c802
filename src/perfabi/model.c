#include "perfabi/model.h"

#include <dlfcn.h>
#include <perfmon/pfmlib.h>

#include "perfabi/pmu.h"

/* pfm_perf_encode_arg_t, whose header brings its own copy of the kernel's definitions. */
struct encoding {
    struct perf_event_attr *attr;
    char **canonical_name;
    size_t size;
    int index, cpu, flags, unused;
};

static struct {
    __typeof__(pfm_get_os_event_encoding) *encode;
    __typeof__(pfm_get_pmu_info) *pmu_info;
    __typeof__(pfm_get_event_info) *event_info;
    __typeof__(pfm_get_event_attr_info) *attribute_info;
    __typeof__(pfm_get_event_next) *next_event;
} pfm;

static bool load(void)
{
    static enum { UNTRIED, LOADED, MISSING } state;
    if (state != UNTRIED)
        return state == LOADED;
    state = MISSING;
    void *library = dlopen("libpfm.so.4", RTLD_NOW);
    if (!library)
        return false;
    __typeof__(pfm_initialize) *initialize = dlsym(library, "pfm_initialize");
    pfm.encode = dlsym(library, "pfm_get_os_event_encoding");
    pfm.pmu_info = dlsym(library, "pfm_get_pmu_info");
    pfm.event_info = dlsym(library, "pfm_get_event_info");
    pfm.attribute_info = dlsym(library, "pfm_get_event_attr_info");
    pfm.next_event = dlsym(library, "pfm_get_event_next");
    if (initialize && pfm.encode && pfm.pmu_info && pfm.event_info && pfm.attribute_info && pfm.next_event &&
        initialize() == PFM_SUCCESS)
        state = LOADED;
    return state == LOADED;
}

/* Its names for the kernel's generic events are left to us. */
static bool is_hardware(pfm_pmu_t pmu, pfm_pmu_info_t *info)
{
    *info = (pfm_pmu_info_t){.size = sizeof *info};
    return pfm.pmu_info(pmu, info) == PFM_SUCCESS && info->is_present &&
           (info->type == PFM_PMU_TYPE_CORE || info->type == PFM_PMU_TYPE_UNCORE);
}

bool vp_model_find(const char *name, struct vp_perf_counter *out)
{
    struct perf_event_attr attr = {.size = PERF_ATTR_SIZE_VER5};
    struct encoding encoding = {.attr = &attr, .size = sizeof encoding};
    pfm_event_info_t event = {.size = sizeof event};
    pfm_pmu_info_t pmu;
    if (!load() || pfm.encode(name, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT, &encoding) != PFM_SUCCESS ||
        pfm.event_info(encoding.index, PFM_OS_PERF_EVENT, &event) != PFM_SUCCESS ||
        !is_hardware(event.pmu, &pmu))
        return false;
    out->variants[0] =
        (struct vp_perf_variant){.type = attr.type, .config = {attr.config, attr.config1, attr.config2}};
    out->variant_count = 1;
    out->class = vp_pmu_place(&out->variants[0]) ? VP_COUNTS_ON_CORE : VP_COUNTS_ON_OTHER_PMU;
    if (out->class == VP_COUNTS_ON_CORE) {
        out->exclude_user |= attr.exclude_user;
        out->exclude_kernel |= attr.exclude_kernel;
    }
    return true;
}

static void visit_event(int index, vp_name_visitor *visit, void *context)
{
    pfm_event_info_t event = {.size = sizeof event};
    if (pfm.event_info(index, PFM_OS_NONE, &event) != PFM_SUCCESS)
        return;
    bool has_masks = false;
    for (int i = 0; i < event.nattrs; i++) {
        pfm_event_attr_info_t mask = {.size = sizeof mask};
        if (pfm.attribute_info(index, i, PFM_OS_NONE, &mask) != PFM_SUCCESS || mask.type != PFM_ATTR_UMASK)
            continue;
        VP_FREED char *name = vp_format("%s.%s", event.name, mask.name);
        visit(context, name, VP_NAME_MODEL);
        has_masks = true;
    }
    if (!has_masks)
        visit(context, event.name, VP_NAME_MODEL);
}

void vp_model_names(vp_name_visitor *visit, void *context)
{
    pfm_pmu_info_t pmu;
    for (int i = 0; load() && i < PFM_PMU_MAX; i++)
        if (is_hardware((pfm_pmu_t)i, &pmu) && pmu.type == PFM_PMU_TYPE_CORE)
            for (int event = pmu.first_event; event != -1; event = pfm.next_event(event))
                visit_event(event, visit, context);
}
