#include "perfabi/pmu.h"

#include <ctype.h>
#include <glob.h>
#include <linux/mount.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/remedy.h"
#include "perfabi/platform.h"

enum { MAX_TEXT = 1 << 16, PMU_TYPE_SHIFT = 32 };

/* Without its newline; NULL if there is none. */
static char *read_of(const char *pmu, const char *folder, const char *file)
{
    char *text = *file && !strchr(file, '/') ? vp_read_textf(MAX_TEXT, "%s/bus/event_source/devices/%s/%s%s",
                                                             vp_sysfs(), pmu, folder, file)
                                             : NULL;
    if (text)
        text[strcspn(text, "\n")] = 0;
    return text;
}

/* Lists the paths that match, each cut to start at the PMU's name. */
struct listing {
    glob_t found;
    size_t skip;
};

static struct listing list_pmus(const char *pattern)
{
    VP_FREED char *whole = vp_format("%s/bus/event_source/devices/%s", vp_sysfs(), pattern);
    struct listing listing = {.skip = strlen(whole) - strlen(pattern)};
    if (glob(whole, 0, NULL, &listing.found) == GLOB_NOSPACE)
        vp_out_of_memory();
    return listing;
}

static void free_listing(struct listing *listing)
{
    globfree(&listing->found);
}

/* Returns the name of the PMU, and ends it there. */
static char *pmu_at(const struct listing *listing, size_t index)
{
    char *name = listing->found.gl_pathv[index] + listing->skip;
    name[strcspn(name, "/")] = 0;
    return name;
}

static bool has_plain_name(const char *pmu)
{
    return strcmp(pmu, "cpu") == 0 || vp_starts_with(pmu, "cpu_");
}

/* Arm's are named after their cores. Only a core's PMU lists its `cpus`. */
static bool is_core(const char *pmu)
{
    VP_FREED char *own = has_plain_name(pmu) ? NULL : read_of(pmu, "", "cpus");
    return own || has_plain_name(pmu);
}

char *vp_pmu_model(void)
{
    VP_SCOPED(free_listing) struct listing kinds = list_pmus("*/cpus");
    return kinds.found.gl_pathc > 0 && !has_plain_name(pmu_at(&kinds, 0)) ? vp_strdup(pmu_at(&kinds, 0))
                                                                          : NULL;
}

bool vp_pmu_ignores_precision(void)
{
    VP_FREED char *model = vp_pmu_model();
    VP_FREED char *most = model ? read_of(model, "caps/", "max_precise") : NULL;
    return model && !most;
}

static bool has_all_online(const struct vp_cpuset *cpus)
{
    struct vp_cpuset online;
    vp_cpuset_online(&online);
    for (uint32_t cpu = 0; cpu < VP_MAX_CPUS; cpu++)
        if (vp_cpuset_has(&online, cpu) && !vp_cpuset_has(cpus, cpu))
            return false;
    return true;
}

static bool describe(const char *pmu, struct vp_perf_variant *variant)
{
    VP_FREED char *type = read_of(pmu, "", "type");
    VP_FREED char *own = read_of(pmu, "", "cpus");
    VP_FREED char *mask = read_of(pmu, "", "cpumask");
    variant->type = type ? (uint32_t)strtoul(type, NULL, 10) : 0;
    variant->everywhere = !own && !mask;
    variant->shared = mask && !own;
    if (!variant->everywhere && !vp_cpuset_parse(own ? own : mask, &variant->cpus))
        variant->cpus = (struct vp_cpuset){0}; /* all are offline */
    VP_SCOPED(free_listing) struct listing kinds = own ? list_pmus("*/cpus") : (struct listing){0};
    variant->everywhere |= kinds.found.gl_pathc == 1 && has_all_online(&variant->cpus);
    return type != NULL;
}

/* Before Linux 6.6, Arm's PMUs cannot be asked for a generic event one by one. They have these two by name.
 */
static bool find_own_code(const char *pmu, const struct vp_perf_variant *plain, struct vp_perf_variant *out)
{
    const char *name = plain->type != PERF_TYPE_HARDWARE                ? ""
                       : plain->config[0] == PERF_COUNT_HW_CPU_CYCLES   ? "cpu_cycles"
                       : plain->config[0] == PERF_COUNT_HW_INSTRUCTIONS ? "inst_retired"
                                                                        : "";
    VP_FREED char *terms = read_of(pmu, "events/", name);
    struct vp_perf_counter own = {0};
    bool found = terms && vp_pmu_parse(pmu, terms, &own, &(struct vp_err){0});
    *out = found ? own.variants[0] : *out;
    return found;
}

void vp_pmu_spread_over_cores(struct vp_perf_counter *counter)
{
    VP_SCOPED(free_listing) struct listing kinds = list_pmus("*/cpus");
    struct vp_perf_variant plain = counter->variants[0];
    if (kinds.found.gl_pathc == 0 || (kinds.found.gl_pathc == 1 && !has_plain_name(pmu_at(&kinds, 0))))
        return;
    for (size_t i = 0; i < kinds.found.gl_pathc && i < VP_MAX_VARIANTS; i++) {
        struct vp_perf_variant *variant = &counter->variants[i];
        *variant = plain;
        describe(pmu_at(&kinds, i), variant);
        if (plain.type != PERF_TYPE_RAW && !find_own_code(pmu_at(&kinds, i), &plain, variant)) {
            variant->config[0] |= (uint64_t)variant->type << PMU_TYPE_SHIFT;
            variant->type = plain.type;
        }
        counter->variant_count = i + 1;
    }
}

bool vp_pmu_place(struct vp_perf_variant *variant)
{
    VP_SCOPED(free_listing) struct listing all = list_pmus("*/type");
    variant->everywhere = true;
    for (size_t i = 0; i < all.found.gl_pathc; i++) {
        struct vp_perf_variant placed = *variant;
        if (describe(pmu_at(&all, i), &placed) && placed.type == variant->type) {
            *variant = placed;
            return is_core(pmu_at(&all, i));
        }
    }
    return variant->type <= PERF_TYPE_RAW;
}

static int config_index(const char *name, size_t length)
{
    static const char *const names[] = {"config", "config1", "config2"};
    for (size_t i = 0; i < VP_COUNT(names); i++)
        if (strlen(names[i]) == length && strncmp(name, names[i], length) == 0)
            return (int)i;
    return -1;
}

bool vp_pmu_deposit(const char *format, uint64_t value, uint64_t config[3])
{
    const char *colon = strchr(format, ':');
    int index = colon ? config_index(format, (size_t)(colon - format)) : -1;
    struct vp_cpuset bits;
    if (index < 0 || !vp_cpuset_parse(colon + 1, &bits))
        return false;
    for (unsigned bit = 0; bit < 64; bit++) {
        if (vp_cpuset_has(&bits, bit)) {
            config[index] = (config[index] & ~(UINT64_C(1) << bit)) | (value & 1) << bit;
            value >>= 1;
        }
    }
    return value == 0;
}

static bool apply_terms(const char *pmu, char *terms, bool may_name_event, struct vp_perf_counter *out,
                        struct vp_err *err);

static bool apply_event(const char *pmu, const char *name, char *terms, struct vp_perf_counter *out,
                        struct vp_err *err)
{
    VP_FREED char *scale_file = vp_format("%s.scale", name);
    VP_FREED char *unit_file = vp_format("%s.unit", name);
    VP_FREED char *scale = read_of(pmu, "events/", scale_file);
    VP_FREED char *unit = read_of(pmu, "events/", unit_file);
    out->scale = scale ? strtod(scale, NULL) : 1;
    snprintf(out->unit, sizeof out->unit, "%s", unit ? unit : "");
    if (is_core(pmu) && (strcmp(name, "cpu-cycles") == 0 || strcmp(name, "cpu_cycles") == 0 ||
                         strcmp(name, "ref-cycles") == 0))
        out->class = VP_COUNTS_CYCLES;
    return apply_terms(pmu, terms, false, out, err);
}

/* To the counter's last variant. */
static bool apply_terms(const char *pmu, char *terms, bool may_name_event, struct vp_perf_counter *out,
                        struct vp_err *err)
{
    uint64_t *config = out->variants[out->variant_count - 1].config;
    for (char *text; (text = strsep(&terms, ","));) {
        const char *key = strsep(&text, "=");
        VP_FREED char *format = read_of(pmu, "format/", key);
        VP_FREED char *event = !text && !format && may_name_event ? read_of(pmu, "events/", key) : NULL;
        uint64_t value = 1;
        bool is_number = !text || vp_parse_integer(text, 0, UINT64_MAX, &value);
        if (text && strcmp(key, "name") == 0) {
            snprintf(out->name, sizeof out->name, "%s", text);
        } else if (event) {
            if (!apply_event(pmu, key, event, out, err))
                return false;
        } else if (!is_number || (format && !vp_pmu_deposit(format, value, config))) {
            return vp_fail(err, VP_E_USAGE, "give a number that fits the term's bits",
                           "the term '%s' of %s cannot be '%s'", key, pmu, text ? text : "1");
        } else if (config_index(key, strlen(key)) >= 0) {
            config[config_index(key, strlen(key))] = value;
        } else if (strcmp(key, "period") == 0) {
            out->period = VP_MIN(value, (uint64_t)INT64_MAX);
        } else if (!format && *key) {
            VP_FREED char *remedy = vp_format("see /sys/bus/event_source/devices/%s/format and events", pmu);
            return vp_fail(err, VP_E_USAGE, remedy, "the PMU %s has no term or event '%s'", pmu, key);
        }
    }
    return true;
}

bool vp_pmu_parse(const char *pmu, char *terms, struct vp_perf_counter *out, struct vp_err *err)
{
    struct vp_perf_variant *variant = &out->variants[out->variant_count++];
    *variant = (struct vp_perf_variant){0};
    if (!*pmu || !describe(pmu, variant))
        return vp_fail(err, is_core(pmu) ? VP_E_UNSUPPORTED : VP_E_USAGE,
                       "virtprof list shows the events that work here, and virtprof doctor why others do not",
                       "this machine has no PMU called '%s'", pmu);
    out->class = is_core(pmu) ? VP_COUNTS_ON_CORE : VP_COUNTS_ON_OTHER_PMU;
    return apply_terms(pmu, terms, true, out, err);
}

/* Gives the word the case of the file of that name among those that match, or else lower case. */
static void respell_word(char *word, size_t length, const char *pattern)
{
    VP_SCOPED(free_listing) struct listing all = list_pmus(pattern);
    for (size_t i = 0; i < length; i++)
        word[i] = (char)tolower((unsigned char)word[i]);
    for (size_t i = 0; i < all.found.gl_pathc; i++) {
        const char *known = vp_base_name(all.found.gl_pathv[i]);
        if (strlen(known) == length && strncasecmp(known, word, length) == 0)
            memcpy(word, known, length); // NOLINT(bugprone-not-null-terminated-result)
    }
}

void vp_pmu_respell(char *event)
{
    size_t length = strcspn(event, "/");
    if (strcspn(event, "*?[") < length)
        return;
    respell_word(event, length, "*");
    VP_FREED char *pattern = vp_format("%.*s/[ef]*/*", (int)length, event); /* events and format */
    for (char *term = event + length + 1; strchr(term, '/'); term += strcspn(term, ",/") + 1)
        respell_word(term, strcspn(term, "=,/"), pattern);
}

bool vp_pmu_find_event(const char *name, struct vp_perf_counter *out)
{
    VP_SCOPED(free_listing) struct listing all = list_pmus("*/events");
    for (size_t i = 0; !strchr(name, '.') && i < all.found.gl_pathc; i++) {
        const char *pmu = pmu_at(&all, i);
        VP_FREED char *known = read_of(pmu, "events/", name);
        VP_FREED char *terms = vp_strdup(name);
        bool adds = out->variant_count == 0 || (vp_perf_counter_is_on_core(out) && is_core(pmu));
        struct vp_err err;
        if (known && adds && out->variant_count < VP_MAX_VARIANTS && !vp_pmu_parse(pmu, terms, out, &err))
            out->variant_count--;
    }
    return out->variant_count > 0;
}

void vp_pmu_names(vp_name_visitor *visit, void *context)
{
    VP_SCOPED(free_listing) struct listing all = list_pmus("*/events/*");
    for (size_t i = 0; i < all.found.gl_pathc; i++) {
        const char *event = vp_base_name(all.found.gl_pathv[i]);
        VP_FREED char *name = vp_format("%s/%s/", pmu_at(&all, i), event);
        if (!strchr(event, '.'))
            visit(context, name, VP_NAME_PMU);
    }
}

/* For the caller to free; NULL, with errno, if it cannot be read. */
static char *tracepoint_folder(void)
{
    static const char *const mounts[] = {"kernel/tracing", "kernel/debug/tracing"};
    int cause = ENOENT;
    for (size_t i = 0; i < VP_COUNT(mounts); i++) {
        char *path = vp_format("%s/%s/events", vp_sysfs(), mounts[i]);
        if (access(path, R_OK | X_OK) == 0)
            return path;
        cause = errno == EACCES ? EACCES : cause;
        free(path);
    }
    errno = cause;
    return NULL;
}

char *vp_tracepoint_format(const char *name)
{
    VP_FREED char *folder = tracepoint_folder();
    if (folder)
        return vp_read_textf(VP_MIB, "%s/%s/format", folder, name);
    /* This mount is attached nowhere, and goes with its descriptor. */
    VP_CLOSED int system = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
    VP_CLOSED int mount =
        system >= 0 && syscall(SYS_fsconfig, system, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0
            ? (int)syscall(SYS_fsmount, system, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY)
            : -1;
    return mount >= 0 ? vp_read_textf(VP_MIB, "/proc/self/fd/%d/events/%s/format", mount, name) : NULL;
}

bool vp_tracepoints_readable(struct vp_err *err)
{
    VP_FREED char *folder = tracepoint_folder();
    if (!folder && errno == EACCES)
        return vp_fail(err, VP_E_DENIED, VP_RUN_AS_ROOT, "may not read tracefs, which lists the tracepoints");
    return folder ||
           vp_fail(err, VP_E_UNSUPPORTED, VP_WITH_SUDO("", "mount -t tracefs none /sys/kernel/tracing"),
                   "tracefs, which lists the tracepoints, is not mounted");
}

bool vp_tracepoint_find(const char *name, struct vp_perf_counter *out)
{
    const char *colon = strchr(name, ':');
    VP_FREED char *folder = colon ? tracepoint_folder() : NULL;
    VP_FREED char *path =
        folder ? vp_format("%s/%.*s/%s/id", folder, (int)(colon - name), name, colon + 1) : NULL;
    int64_t id = path ? vp_read_number(path, -1) : -1;
    if (id < 0)
        return false;
    out->class = VP_COUNTS_TRACEPOINT;
    out->variants[0] =
        (struct vp_perf_variant){.type = PERF_TYPE_TRACEPOINT, .config = {(uint64_t)id}, .everywhere = true};
    out->variant_count = 1;
    return true;
}

void vp_tracepoint_names(vp_name_visitor *visit, void *context)
{
    VP_FREED char *folder = tracepoint_folder();
    VP_FREED char *pattern = folder ? vp_format("%s/*/*/enable", folder) : NULL; /* ftrace's own have none */
    VP_SCOPED(free_listing) struct listing all = {.skip = folder ? strlen(folder) + 1 : 0};
    if (pattern)
        glob(pattern, 0, NULL, &all.found);
    for (size_t i = 0; i < all.found.gl_pathc; i++) {
        char *name = all.found.gl_pathv[i] + all.skip;
        *strchr(name, '/') = ':';
        *strchr(name, '/') = 0;
        visit(context, name, VP_NAME_TRACEPOINT);
    }
}
