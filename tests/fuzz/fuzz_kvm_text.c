#include <string.h>

#include "guest/arm64/paging.h"
#include "source/kvm/roots.h"
#include "source/kvm/vmm.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    vp_vmm_read_arguments(&(struct vp_vmm){0}, (const char *)data, size);
    VP_FREED char *text = memcpy(vp_alloc(size + 1, 1), data, size);
    struct vp_kernel_note note;
    if ((vp_kvm_x86_guests.parse_note(text, &note) && note.root % 4096 != 0) ||
        (vp_kvm_arm64_guests.parse_note(text, &note) &&
         (note.root % 4096 != VP_ARM64_UPPER || !vp_arm64_is_paging(note.paging))))
        abort();
    return 0;
}
