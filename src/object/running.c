#include "object/running.h"

#include <fcntl.h>

#include "base/file.h"
#include "object/elf.h"

struct vp_build_id vp_running_build_id(const char *module)
{
    VP_FREED char *path = module ? vp_format("/sys/module/%s/notes/.note.gnu.build-id", module)
                                 : vp_strdup("/sys/kernel/notes");
    VP_CLOSED int fd = module && strchr(module, '/') ? -1 : open(path, O_RDONLY | O_CLOEXEC);
    uint8_t notes[4096];
    ssize_t length = fd < 0 ? 0 : read(fd, notes, sizeof notes);
    struct vp_build_id id = {0};
    if (length > 0)
        vp_elf_notes_build_id(notes, (size_t)length, &id);
    return id;
}
