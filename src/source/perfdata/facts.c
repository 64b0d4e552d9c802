#include "source/perfdata/facts.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/bytes.h"

enum {
    RECORD_ATTR = 64,
    RECORD_EVENT_TYPE,
    RECORD_BUILD_ID = 67,
    RECORD_EVENT_UPDATE = 78,
    RECORD_FEATURE = 80
};
enum {
    FEATURE_BUILD_ID = 2,
    FEATURE_HOSTNAME,
    FEATURE_RELEASE,
    FEATURE_ARCH = 6,
    FEATURE_CPUS,
    FEATURE_COMMAND = 11,
    FEATURE_EVENT_NAMES,
    FEATURE_STAT = 19,
    FEATURE_FOLDER = 24,
    FEATURE_CLOCK = 29,
    FEATURE_BITS = 256
};
enum { UPDATE_NAME = 2, BUILD_ID_HAS_SIZE = 1 << 15, SHA1_SIZE = 20, SECTION_SIZE = 16 };
enum { OLDEST_HEADER = 72, HEADER_SIZE = 104, MAX_SECTION = 64 << 20, MAX_IDS = 1 << 22 };

static const char *keep_text(struct vp_perfdata_facts *facts, struct vp_cursor text)
{
    size_t room = VP_MIN(vp_cursor_left(&text), 4096u);
    const char *start = (const char *)vp_cursor_take(&text, room);
    if (!start)
        return "";
    return vp_intern_at(&facts->texts, vp_intern(&facts->texts, start, strnlen(start, room), NULL));
}

static const char *sized_text(struct vp_perfdata_facts *facts, struct vp_cursor *c)
{
    return keep_text(facts, vp_cursor_slice(c, vp_cursor_u32(c)));
}

static void add_event(struct vp_perfdata_facts *facts, struct vp_cursor attr, struct vp_cursor ids)
{
    if (attr.length < PERF_ATTR_SIZE_VER0 || facts->events.count == VP_PERFDATA_MAX_EVENTS)
        return;
    struct vp_perfdata_event event = {0};
    memcpy(&event.attr, attr.base, VP_MIN(attr.length, sizeof event.attr));
    vp_vec_push(&facts->events, event);
    while (vp_cursor_left(&ids) >= 8 && facts->ids.count < MAX_IDS)
        vp_map_put(&facts->ids, vp_cursor_u64(&ids), facts->events.count);
}

static size_t path_number(struct vp_perfdata_facts *facts, const char *path)
{
    uint32_t number = vp_intern(&facts->paths, path, strlen(path), NULL);
    if (number == facts->build_ids.count)
        vp_vec_push(&facts->build_ids, (struct vp_build_id){0});
    return number;
}

struct vp_build_id vp_perfdata_build_id(struct vp_perfdata_facts *facts, const char *path)
{
    size_t number = path_number(facts, path);
    return facts->build_ids.at[number];
}

static void add_build_id(struct vp_perfdata_facts *facts, uint16_t misc, struct vp_cursor body)
{
    vp_cursor_u32(&body); /* pid */
    const uint8_t *bytes = vp_cursor_take(&body, SHA1_SIZE + 4);
    unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
    if (!bytes || mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER)
        return;
    struct vp_build_id id = {.length = SHA1_SIZE};
    static const uint8_t zeros[SHA1_SIZE];
    if (misc & BUILD_ID_HAS_SIZE)
        id.length = VP_MIN(bytes[SHA1_SIZE], SHA1_SIZE);
    else if (memcmp(bytes + 16, zeros, 4) == 0) /* before Linux 5.10, shorter ids were padded */
        id.length = memcmp(bytes + 8, zeros, 8) == 0 ? 8 : 16;
    memcpy(id.bytes, bytes, id.length);
    size_t number = path_number(facts, keep_text(facts, body));
    facts->build_ids.at[number] = id;
}

static void read_build_ids(struct vp_perfdata_facts *facts, struct vp_cursor c)
{
    while (vp_cursor_left(&c) >= sizeof(struct perf_event_header)) {
        vp_cursor_u32(&c);
        uint16_t misc = vp_cursor_u16(&c), size = vp_cursor_u16(&c);
        add_build_id(facts, misc, vp_cursor_slice(&c, (uint64_t)size - sizeof(struct perf_event_header)));
    }
}

static void read_event_names(struct vp_perfdata_facts *facts, struct vp_cursor c)
{
    uint32_t count = vp_cursor_u32(&c), attr_size = vp_cursor_u32(&c);
    for (size_t i = 0; i < count && !c.bad; i++) {
        vp_cursor_take(&c, attr_size);
        uint32_t id_count = vp_cursor_u32(&c);
        const char *name = sized_text(facts, &c);
        struct vp_cursor ids = vp_cursor_slice(&c, (uint64_t)id_count * 8);
        uint64_t number = id_count ? vp_map_get(&facts->ids, vp_cursor_u64(&ids)) : 0;
        number = number ? number : i + 1;
        if (!c.bad && *name && number <= facts->events.count)
            facts->events.at[number - 1].name = name;
    }
}

static void read_command(struct vp_perfdata_facts *facts, struct vp_origin *origin, struct vp_cursor c)
{
    size_t used = 0;
    for (uint32_t left = vp_cursor_u32(&c); left > 0 && !c.bad && used < sizeof origin->command; left--)
        used += (size_t)snprintf(origin->command + used, sizeof origin->command - used, "%s%s",
                                 used ? " " : "", sized_text(facts, &c));
}

static void read_feature(struct vp_perfdata_facts *facts, struct vp_origin *origin, uint64_t feature,
                         struct vp_cursor c)
{
    switch (feature) {
    case FEATURE_BUILD_ID:
        read_build_ids(facts, c);
        break;
    case FEATURE_HOSTNAME:
        facts->hostname = sized_text(facts, &c);
        break;
    case FEATURE_RELEASE:
        facts->release = sized_text(facts, &c);
        break;
    case FEATURE_ARCH:
        facts->arch = sized_text(facts, &c);
        break;
    case FEATURE_CPUS:
        vp_cursor_u32(&c); /* those present, then those online */
        facts->cpus = vp_cursor_u32(&c);
        break;
    case FEATURE_COMMAND:
        read_command(facts, origin, c);
        break;
    case FEATURE_EVENT_NAMES:
        read_event_names(facts, c);
        break;
    case FEATURE_CLOCK:
        vp_cursor_u64(&c); /* version and clock */
        origin->clock_offset = vp_cursor_u64(&c);
        origin->clock_offset -= vp_cursor_u64(&c);
        break;
    default:
        facts->in_folder |= feature == FEATURE_FOLDER;
        facts->of_stat |= feature == FEATURE_STAT;
    }
}

static void name_tracepoint(struct vp_perfdata_facts *facts, struct vp_cursor body)
{
    uint64_t config = vp_cursor_u64(&body);
    VP_EACH (event, &facts->events)
        if (event->attr.type == PERF_TYPE_TRACEPOINT && event->attr.config == config && !event->name)
            event->name = keep_text(facts, body);
}

void vp_perfdata_take_fact(struct vp_perfdata_facts *facts, struct vp_origin *origin, uint32_t type,
                           uint16_t misc, struct vp_cursor body)
{
    if (type == RECORD_ATTR && body.length >= PERF_ATTR_SIZE_VER0) {
        uint64_t size = vp_load(body.base + offsetof(struct perf_event_attr, size), 4);
        struct vp_cursor attr = vp_cursor_slice(&body, size ? size : PERF_ATTR_SIZE_VER0);
        add_event(facts, attr, body);
    } else if (type == RECORD_EVENT_TYPE) {
        name_tracepoint(facts, body);
    } else if (type == RECORD_BUILD_ID) {
        add_build_id(facts, misc, body);
    } else if (type == RECORD_EVENT_UPDATE && vp_cursor_u64(&body) == UPDATE_NAME) {
        uint64_t number = vp_map_get(&facts->ids, vp_cursor_u64(&body));
        if (number)
            facts->events.at[number - 1].name = keep_text(facts, body);
    } else if (type == RECORD_FEATURE) {
        uint64_t feature = vp_cursor_u64(&body);
        read_feature(facts, origin, feature, body);
    }
}

/* Reads an offset and a size from `c`, and gives a copy of that part of the file, or NULL. */
static uint8_t *copy_section(const struct vp_bytes *file, struct vp_cursor *c, struct vp_cursor *content)
{
    uint64_t offset = vp_cursor_u64(c), size = vp_cursor_u64(c);
    uint8_t *copy = c->bad ? NULL : vp_bytes_copy(file, offset, size, MAX_SECTION);
    *content = vp_cursor_on(copy, copy ? (size_t)size : 0);
    return copy;
}

static void read_events(struct vp_perfdata_facts *facts, const struct vp_bytes *file,
                        struct vp_cursor *header)
{
    uint64_t entry_size = vp_cursor_u64(header), id_bytes = 0;
    struct vp_cursor entries, ids;
    VP_FREED uint8_t *table = copy_section(file, header, &entries);
    while (entry_size >= PERF_ATTR_SIZE_VER0 + SECTION_SIZE && vp_cursor_left(&entries) >= entry_size &&
           facts->events.count < VP_PERFDATA_MAX_EVENTS && id_bytes < MAX_SECTION) {
        struct vp_cursor attr = vp_cursor_slice(&entries, entry_size - SECTION_SIZE);
        VP_FREED uint8_t *id_list = copy_section(file, &entries, &ids);
        add_event(facts, attr, ids);
        id_bytes += ids.length;
    }
}

/* False if some are cut off. */
static bool read_features(struct vp_perfdata_facts *facts, struct vp_origin *origin,
                          const struct vp_bytes *file, const uint8_t *bits, uint64_t table)
{
    for (unsigned feature = 0; feature < FEATURE_BITS; feature++) {
        if (!(bits[feature / 8] >> feature % 8 & 1))
            continue;
        uint8_t place[SECTION_SIZE];
        if (!vp_bytes_read(file, table, place, sizeof place) || vp_load(place, 8) > file->size ||
            vp_load(place + 8, 8) > file->size - vp_load(place, 8))
            return false;
        table += sizeof place;
        struct vp_cursor c = vp_cursor_on(place, sizeof place), content;
        VP_FREED uint8_t *copy = feature <= FEATURE_CLOCK ? copy_section(file, &c, &content) : NULL;
        if (copy)
            read_feature(facts, origin, feature, content);
    }
    return true;
}

bool vp_perfdata_read_header(struct vp_perfdata_facts *facts, struct vp_import_job *job,
                             struct vp_perfdata_extent *extent, struct vp_err *err)
{
    struct vp_bytes file = vp_bytes_of_fd(job->feed->fd, job->feed->size);
    uint8_t bytes[HEADER_SIZE];
    if (!vp_bytes_read(&file, 0, bytes, sizeof bytes))
        return vp_fail(err, VP_E_CORRUPT, NULL, "a perf.data file that ends inside its header");
    struct vp_cursor header = vp_cursor_on(bytes + 8, sizeof bytes - 8);
    uint64_t header_size = vp_cursor_u64(&header);
    read_events(facts, &file, &header);
    extent->start = vp_cursor_u64(&header);
    uint64_t size = vp_cursor_u64(&header);
    if (header_size < OLDEST_HEADER || facts->events.count == 0 || extent->start < header_size)
        return vp_fail(err, VP_E_CORRUPT, NULL,
                       "a perf.data file whose list of events is damaged or cut off");
    extent->end = size && size < UINT64_MAX - extent->start ? extent->start + size : UINT64_MAX;
    extent->whole = extent->end <= file.size &&
                    (header_size < HEADER_SIZE ||
                     read_features(facts, &job->origin, &file, bytes + OLDEST_HEADER, extent->end));
    return true;
}

static const char *generic_name(const struct perf_event_attr *attr)
{
    static const char *const hardware[] = {"cycles",   "instructions",  "cache-references", "cache-misses",
                                           "branches", "branch-misses", "bus-cycles"};
    static const char *const software[] = {"cpu-clock",        "task-clock",     "page-faults",
                                           "context-switches", "cpu-migrations", "minor-faults",
                                           "major-faults"};
    if (attr->type == PERF_TYPE_HARDWARE && attr->config < VP_COUNT(hardware))
        return hardware[attr->config];
    return attr->type == PERF_TYPE_SOFTWARE && attr->config < VP_COUNT(software) ? software[attr->config]
                                                                                 : NULL;
}

const char *vp_perfdata_event_name(struct vp_perfdata_facts *facts, const struct vp_perfdata_event *event)
{
    const char *known = event->name && *event->name ? event->name : generic_name(&event->attr);
    VP_FREED char *name =
        known ? vp_strdup(known)
              : vp_format("type %u config 0x%" PRIx64, event->attr.type, (uint64_t)event->attr.config);
    char *colon = strrchr(name, ':');
    if (colon && colon > name && !colon[1 + strspn(colon + 1, "pPHG")])
        *colon = 0;
    return vp_intern_string(&facts->texts, name);
}

void vp_perfdata_facts_free(struct vp_perfdata_facts *facts)
{
    vp_vec_free(&facts->events);
    vp_vec_free(&facts->build_ids);
    vp_map_free(&facts->ids);
    vp_intern_free(&facts->paths);
    vp_intern_free(&facts->texts);
}
