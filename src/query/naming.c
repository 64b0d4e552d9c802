#include "query/naming.h"

#include "object/perfmap.h"

/* Overlapping late names could otherwise make the work quadratic. */
enum { MAX_LATE_NAME_STEPS = 200000000 };

/* Generated code that has a name may still lack a line. */
static bool may_get_late_name(const struct vp_frame *frame)
{
    return !frame->symbol || frame->image->kind == VP_IMAGE_GENERATED;
}

static size_t first_at_or_after(const vp_places *list, struct vp_place place)
{
    size_t low = 0, high = list->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (vp_compare_places(&list->at[middle], &place) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void give_name(struct vp_frame *frame, const char *symbol, uint64_t offset)
{
    frame->symbol = symbol;
    frame->symbol_offset = (uint32_t)offset;
    frame->unnamed = VP_NAMED;
    frame->flags &= (uint8_t)~VP_FRAME_HAS_START;
}

void vp_profile_apply_late_names(struct vp_profile *profile, const struct vp_late_name *names, size_t count,
                                 const uint32_t *names_before)
{
    if (count == 0)
        return;
    VP_FREED vp_places list = vp_profile_places(profile, may_get_late_name);
    size_t steps = 0;
    for (size_t n = 0; n < count && steps < MAX_LATE_NAME_STEPS; n++) {
        const struct vp_late_name *name = &names[n];
        struct vp_place start = {name->image->serial, name->address, 0};
        for (size_t i = first_at_or_after(&list, start); i < list.count; i++, steps++) {
            const struct vp_place *place = &list.at[i];
            if (place->image != start.image || place->address - name->address >= name->size)
                break;
            struct vp_frame *frame = &profile->frames.at[place->frame];
            if (!frame->symbol && names_before[place->frame] <= n) {
                give_name(frame, name->symbol, place->address - name->address + name->symbol_offset);
                frame->flags |= name->image->kind == VP_IMAGE_GENERATED ? VP_FRAME_JIT : 0;
            }
            if (name->line && frame->symbol == name->symbol)
                vp_profile_set_line(profile, place->frame, name->file, name->line);
        }
    }
}

static const struct vp_image *add_image(struct vp_profile *profile, enum vp_image_kind kind)
{
    struct vp_profile_image *added = vp_new(struct vp_profile_image);
    added->image = (struct vp_image){.serial = profile->images.count, .kind = (uint8_t)kind};
    added->image.path = vp_intern_string(&profile->strings, VP_MAPPINGS_IMAGE);
    vp_vec_push(&profile->images, added);
    return &added->image;
}

void vp_profile_apply_ranges(struct vp_profile *profile, const struct vp_ranges *ranges)
{
    if (ranges->list.count == 0)
        return;
    VP_SCOPED(vp_perfmap_free) struct vp_perfmap map = {0};
    VP_EACH (range, &ranges->list)
        vp_perfmap_put(
            &map, (struct vp_perfmap_entry){range->start, range->end - range->start, .name = range->name});
    const struct vp_image *in_kernel = add_image(profile, VP_IMAGE_KERNEL),
                          *in_user = add_image(profile, VP_IMAGE_GENERATED);
    VP_EACH (frame, &profile->frames) {
        bool has_home =
            frame->image && (frame->image->kind == VP_IMAGE_FILE || frame->image->kind == VP_IMAGE_SOURCE ||
                             (frame->symbol && frame->image->kind == VP_IMAGE_KERNEL));
        const struct vp_perfmap_entry *entry = has_home ? NULL : vp_perfmap_find(&map, frame->address);
        if (!entry)
            continue;
        give_name(frame, vp_intern_string(&profile->strings, entry->name), frame->address - entry->start);
        frame->image = frame->mode == VP_MODE_USER ? in_user : in_kernel;
        frame->flags |= frame->mode == VP_MODE_USER ? VP_FRAME_JIT : 0;
    }
}

struct vp_search vp_search_for(const struct vp_profile *profile, const struct vp_image *image,
                               const struct vp_search *search)
{
    struct vp_search own = *search;
    own.for_guest = profile->images.at[image->serial]->of_guest;
    return own;
}

struct vp_lines *vp_profile_lines(const struct vp_profile *profile, const struct vp_image *image,
                                  const struct vp_search *search)
{
    struct vp_search own = vp_search_for(profile, image, search);
    return vp_lines_open(image, &own);
}

bool vp_frame_wants_file(const struct vp_frame *frame)
{
    return vp_frame_is_in_file(frame) && frame->image->build_id.length > 0 &&
           (frame->unnamed == VP_UNNAMED_NOT_IN_GUEST_MEMORY ||
            frame->unnamed == VP_UNNAMED_NOT_ON_GUEST_DISK ||
            frame->unnamed == VP_UNNAMED_GUEST_DISK_FAILED || frame->unnamed == VP_UNNAMED_GUEST_DISK_SLOW ||
            frame->unnamed == VP_UNNAMED_FILE_UNREADABLE || frame->unnamed == VP_UNNAMED_NO_SYMBOL ||
            frame->unnamed == VP_UNNAMED_SYMBOLS_DAMAGED);
}

static struct vp_object *open_by_build_id(const struct vp_image *image, const struct vp_search *search)
{
    struct vp_file_finder finder = {.open = vp_search_open, .context = (void *)search};
    struct vp_object *object = vp_object_from_fd(image->path, -1, &finder);
    vp_object_image(object)->build_id = image->build_id;
    return object;
}

void vp_profile_resolve(struct vp_profile *profile, const struct vp_search *search)
{
    VP_FREED vp_places list = vp_profile_places(profile, vp_frame_wants_file);
    struct vp_object *object = NULL;
    struct vp_profile_image *opened = NULL;
    struct vp_search own;
    VP_EACH (place, &list) {
        struct vp_frame *frame = &profile->frames.at[place->frame];
        if (!opened || opened->image.serial != place->image) {
            uint8_t first_byte;
            vp_object_free(object);
            opened = profile->images.at[place->image];
            own = vp_search_for(profile, &opened->image, search);
            object = open_by_build_id(&opened->image, &own);
            opened->found = vp_object_read(object, 0, &first_byte, 1);
        }
        struct vp_frame named = {0};
        vp_object_name(object, frame->address, &named);
        if (named.symbol)
            give_name(frame, vp_intern_string(&profile->strings, named.symbol), named.symbol_offset);
        else if (opened->found)
            frame->unnamed =
                named.unnamed == VP_UNNAMED_SYMBOLS_DAMAGED ? named.unnamed : VP_UNNAMED_NO_SYMBOL;
        if (named.flags & VP_FRAME_HAS_START) {
            frame->flags |= VP_FRAME_HAS_START;
            frame->symbol_offset = named.symbol_offset;
        }
    }
    vp_object_free(object);
}

static void list_builds(const struct vp_profile *profile, struct vp_intern *builds)
{
    VP_EACH (frame, &profile->frames)
        if ((frame->flags & VP_FRAME_HAS_START) && frame->image->build_id.length > 0)
            vp_intern(builds, frame->image->build_id.bytes, frame->image->build_id.length, NULL);
}

static void pool_unpaired(struct vp_profile *profile, const struct vp_profile *other)
{
    VP_SCOPED(vp_intern_free) struct vp_intern builds = {0};
    list_builds(other, &builds);
    size_t of_other = builds.keys.count;
    VP_EACH (frame, &profile->frames) {
        if ((frame->flags & VP_FRAME_HAS_START) &&
            vp_intern(&builds, frame->image->build_id.bytes, frame->image->build_id.length, NULL) >=
                of_other) {
            frame->flags &= (uint8_t)~VP_FRAME_HAS_START;
            frame->symbol_offset = 0;
        }
    }
}

void vp_profiles_pool_unpaired(struct vp_profile *old, struct vp_profile *new)
{
    pool_unpaired(old, new);
    pool_unpaired(new, old);
}
