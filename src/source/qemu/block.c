#include "source/qemu/block.h"

#include <string.h>

#include "base/text.h"
#include "source/qemu/qmp.h"

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* For the caller to free; NULL if it is no local file. Where a path does not tell all of an image, QEMU gives
 * its options in place of that. */
static char *path_of(const json_t *image)
{
    const char *name = text_of(image, "filename");
    if (!vp_starts_with(name, "json:"))
        return name[0] && name[strcspn(name, ":/")] != ':' && !vp_starts_with(name, "/dev/fdset/")
                   ? vp_strdup(name)
                   : NULL;
    VP_JSON options = json_loads(name + strlen("json:"), 0, NULL);
    const json_t *node = options;
    while (json_object_get(node, "file"))
        node = json_object_get(node, "file");
    name = text_of(node, "filename");
    return name[0] ? vp_strdup(name) : NULL;
}

/* The first image from this one down that is no filter. */
static const json_t *skip_filters(const json_t *image)
{
    while (strcmp(text_of(image, "format"), "qcow2") != 0 && json_object_get(image, "backing-image"))
        image = json_object_get(image, "backing-image");
    return image;
}

void vp_qemu_name_images(const json_t *devices, struct vp_disk_source *out)
{
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *image =
            json_object_get(json_object_get(json_array_get(devices, i), "inserted"), "image");
        for (image = skip_filters(image); image && out->named.count < VP_MAX_IMAGES;) {
            const json_t *under = skip_filters(json_object_get(image, "backing-image"));
            VP_FREED char *path = path_of(image);
            VP_FREED char *backing = path_of(under);
            if (path)
                vp_disk_source_add(out, path, backing, strcmp(text_of(image, "format"), "raw") == 0);
            image = under;
        }
    }
}
