/* The input is a capture program, as a sandbox that has been taken over might send it. It runs on a small
 * guest whose memory is the input too. */
#include <string.h>

#include "base/memory.h"
#include "guest/capture.h"

enum { RAM = 4 << 20, HOLE_EVERY = 16 };

/* The input over and over, with some pages missing. */
static bool read_ram(void *context, uint64_t address, void *out, size_t count)
{
    const uint8_t *page = context;
    for (size_t done = 0, part; done < count; done += part, address += part) {
        part = VP_MIN(count - done, (size_t)(VP_PAGE - address % VP_PAGE));
        if (address >= RAM || address / VP_PAGE % HOLE_EVERY == HOLE_EVERY - 1)
            return false;
        memcpy((uint8_t *)out + done, page + address % VP_PAGE, part);
    }
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct vp_snapshot snapshot;
    static struct vp_stack_window windows[VP_MAX_RANGES];
    static struct vp_lasting lasting;
    struct vp_capture_program program = {0};
    uint8_t page[VP_PAGE] = {0};
    memcpy(&program, data, VP_MIN(size, sizeof program));
    memcpy(page, data, VP_MIN(size, sizeof page));
    snapshot.state =
        (struct vp_vcpu_state){.registers.abi = VP_ABI_X86_64, .flags = VP_VCPU_HELD | VP_VCPU_WAITING};
    lasting.until = 0;
    vp_capture(&(struct vp_guest_memory){read_ram, page}, &lasting, &program, NULL, &snapshot);

    uint32_t ranges = 0;
    const uint8_t *end = snapshot.bytes;
    for (const struct vp_stack_window *window = vp_snapshot_windows(&snapshot, windows); window;
         window = window->next, ranges++) {
        end = window->bytes + window->length;
        if (window->address >= vp_note_address(0) && window->address <= vp_note_address(UINT8_MAX))
            continue;
        if (window->length == 0 || window->bytes[0] != page[window->address % VP_PAGE] ||
            end[-1] != page[(window->address + window->length - 1) % VP_PAGE])
            abort();
    }
    if (ranges != snapshot.range_count || end != snapshot.bytes + snapshot.byte_count ||
        (snapshot.state.flags & ~(uint32_t)VP_VCPU_USER) != (VP_VCPU_HELD | VP_VCPU_WAITING))
        abort();
    return 0;
}
