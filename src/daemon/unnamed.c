#include "daemon/unnamed.h"

#include "base/intern.h"
#include "store/decoder.h"

/* A function or a frame. */
struct site {
    uint32_t image; /* 0 unless it is unnamed, generated and the host's */
    uint64_t address;
};

struct link {
    uint32_t parent, frame;
};

struct vp_unnamed_scan {
    vp_unnamed_owner *owner_of;
    void *context;
    struct vp_decoder decoder;
    uint32_t host;
    struct vp_intern paths, keys;
    VP_VEC(struct vp_unnamed_place) places; /* by those keys */
    /* This segment's definitions. */
    VP_VEC(struct vp_image) images;
    VP_VEC(struct site) functions, frames;
    VP_VEC(struct link) stacks;
    VP_VEC(uint32_t) pids;
};

static void start_segment(void *context)
{
    struct vp_unnamed_scan *unnamed = context;
    unnamed->images.count = unnamed->functions.count = unnamed->frames.count = 0;
    unnamed->stacks.count = unnamed->pids.count = 0;
}

static struct vp_unnamed_place *place_of(struct vp_unnamed_scan *unnamed, struct site site, uint64_t time,
                                         void *owner)
{
    const struct vp_image *image = &unnamed->images.at[site.image - 1];
    uint64_t key[] = {image->serial, site.address};
    bool added;
    uint32_t number = vp_intern(&unnamed->keys, key, sizeof key, &added);
    if (added)
        vp_vec_push(&unnamed->places, (struct vp_unnamed_place){*image, site.address, time, time, owner});
    return &unnamed->places.at[number];
}

static void take_sample(struct vp_unnamed_scan *unnamed, const struct vp_stored_sample *sample)
{
    void *owner = sample->machine == unnamed->host
                      ? unnamed->owner_of(unnamed->context, unnamed->pids.at[sample->task - 1], sample->time)
                      : NULL;
    for (uint32_t stack = sample->stack; owner && stack; stack = unnamed->stacks.at[stack - 1].parent) {
        struct site site = unnamed->frames.at[unnamed->stacks.at[stack - 1].frame - 1];
        if (!site.image)
            continue;
        struct vp_unnamed_place *place = place_of(unnamed, site, sample->time, owner);
        place->first = VP_MIN(place->first, sample->time);
        place->last = VP_MAX(place->last, sample->time);
    }
}

static void take_function(struct vp_unnamed_scan *unnamed, uint32_t image, const struct vp_frame *start)
{
    bool wanted = image && unnamed->images.at[image - 1].kind == VP_IMAGE_GENERATED && !start->symbol &&
                  start->machine == unnamed->host;
    vp_vec_push(&unnamed->functions, (struct site){wanted ? image : 0, start->address});
}

static void take_record(void *context, const struct vp_record *record)
{
    struct vp_unnamed_scan *unnamed = context;
    if (record->tag == VP_TAG_MACHINE && !vp_machine_is_guest(&record->machine.facts)) {
        unnamed->host = record->machine.number;
    } else if (record->tag == VP_TAG_IMAGE) {
        struct vp_image image = record->image;
        image.path = vp_intern_string(&unnamed->paths, image.path);
        vp_vec_push(&unnamed->images, image);
    } else if (record->tag == VP_TAG_FUNCTION) {
        take_function(unnamed, record->function.image, &record->function.start);
    } else if (record->tag == VP_TAG_FRAME) {
        struct site site = unnamed->functions.at[record->frame.function - 1];
        vp_vec_push(&unnamed->frames, (struct site){site.image, site.address + record->frame.offset});
    } else if (record->tag == VP_TAG_STACKS) {
        vp_vec_push(&unnamed->stacks, (struct link){record->stack.parent, record->stack.frame});
    } else if (record->tag == VP_TAG_TASK) {
        vp_vec_push(&unnamed->pids, record->task.pid);
    } else if (record->tag == VP_TAG_SAMPLE) {
        take_sample(unnamed, &record->sample);
    } else if (record->tag == VP_TAG_LATE_NAME) {
        place_of(unnamed, (struct site){record->late_name.image, record->late_name.facts.address}, 0, NULL)
            ->owner = NULL;
    }
}

struct vp_unnamed_scan *vp_unnamed_scan_new(vp_unnamed_owner *owner_of, void *context)
{
    struct vp_unnamed_scan *unnamed = vp_new(struct vp_unnamed_scan);
    unnamed->owner_of = owner_of;
    unnamed->context = context;
    unnamed->host = UINT32_MAX;
    unnamed->decoder.allow_compressed = true;
    unnamed->decoder.records.sink = (struct vp_record_sink){start_segment, take_record, unnamed};
    return unnamed;
}

void vp_unnamed_scan_free(struct vp_unnamed_scan *unnamed)
{
    if (!unnamed)
        return;
    vp_decoder_free(&unnamed->decoder);
    vp_intern_free(&unnamed->paths);
    vp_intern_free(&unnamed->keys);
    vp_vec_free(&unnamed->places);
    vp_vec_free(&unnamed->images);
    vp_vec_free(&unnamed->functions);
    vp_vec_free(&unnamed->frames);
    vp_vec_free(&unnamed->stacks);
    vp_vec_free(&unnamed->pids);
    free(unnamed);
}

bool vp_unnamed_scan_feed(struct vp_unnamed_scan *unnamed, const void *bytes, size_t count)
{
    return vp_decoder_feed(&unnamed->decoder, bytes, count, &(struct vp_err){0});
}

const struct vp_unnamed_place *vp_unnamed_places(const struct vp_unnamed_scan *unnamed, size_t *count)
{
    *count = unnamed->places.count;
    return unnamed->places.at;
}
