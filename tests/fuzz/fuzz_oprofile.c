#include "base/memory.h"
#include "source/oprofile/sample_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A sample file's path, a NUL, the session's abi, a NUL, and the file. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct vp_cursor c = vp_cursor_on(data, size);
    VP_FREED char *path = vp_strdup(vp_cursor_string(&c));
    const char *abi = vp_cursor_string(&c);
    struct vp_op_path parsed;
    if (vp_op_path_parse(path, &parsed) && (!parsed.app.name || !parsed.image.name || !*parsed.event))
        abort();
    struct vp_op_file file;
    size_t nodes = 0;
    if (vp_op_file_parse(&file, data + c.offset, vp_cursor_left(&c), abi, &(struct vp_err){0}))
        while (vp_op_file_next(&file, &(uint64_t){0}, &(uint32_t){0}))
            nodes++;
    if (nodes > size / 16)
        abort();
    return 0;
}
