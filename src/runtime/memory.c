#include "runtime/memory.h"

#include <string.h>

#include "base/memory.h"
#include "capture/program.h"

enum { PIECE = 256 };

static bool holds(const struct vp_stack_window *window, uint64_t address)
{
    return address - window->address < window->length;
}

static const struct vp_stack_window *find(struct vp_memory *memory, uint64_t address)
{
    const struct vp_stack_window *last = memory->last;
    if (memory->copied && holds(memory->copied, address))
        return memory->copied;
    for (const struct vp_stack_window *window = last; window; window = window->next)
        if (holds(window, address))
            return memory->last = window;
    for (const struct vp_stack_window *window = memory->copied; window != last; window = window->next)
        if (holds(window, address))
            return memory->last = window;
    return NULL;
}

bool vp_read_copied(struct vp_memory *memory, uint64_t address, void *out, size_t count)
{
    for (size_t done = 0, part; done < count; done += part) {
        /* One copy may have become several windows. */
        const struct vp_stack_window *window = find(memory, address + done);
        if (!window)
            return false;
        size_t into = (size_t)(address + done - window->address);
        part = VP_MIN(count - done, window->length - into);
        memcpy((char *)out + done, window->bytes + into, part);
    }
    return true;
}

static bool read_process(struct vp_memory *memory, uint64_t address, void *out, size_t count, bool anew)
{
    size_t cost = 1 + count / PIECE;
    bool allowed = cost <= memory->allowance;
    memory->allowance = allowed ? memory->allowance - (uint32_t)cost : 0;
    return allowed && address >= VP_CAPTURE_PAGE && address <= (uint64_t)INT64_MAX - count &&
           memory->read(memory->context, address, out, count, anew);
}

bool vp_read_live(struct vp_memory *memory, uint64_t address, void *out, size_t count)
{
    return read_process(memory, address, out, count, false);
}

bool vp_read_anew(struct vp_memory *memory, uint64_t address, void *out, size_t count)
{
    return read_process(memory, address, out, count, true);
}

uint64_t vp_copied_number(struct vp_memory *memory, uint64_t address, unsigned width)
{
    uint64_t value = 0;
    return width <= sizeof value && vp_read_copied(memory, address, &value, width) ? value : 0;
}

uint64_t vp_live_number(struct vp_memory *memory, uint64_t address, unsigned width)
{
    uint64_t value = 0;
    return width <= sizeof value && vp_read_live(memory, address, &value, width) ? value : 0;
}

bool vp_read_note(struct vp_memory *memory, unsigned number, uint64_t *out)
{
    return vp_read_copied(memory, vp_note_address(number), out, sizeof *out);
}

bool vp_live_string(struct vp_memory *memory, uint64_t address, char *out, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        part = VP_MIN(size - done, (size_t)(PIECE - (address + done) % PIECE));
        if (!vp_read_live(memory, address + done, out + done, part))
            break;
        if (memchr(out + done, 0, part))
            return true;
    }
    return false;
}

uint8_t *vp_live_bytes(struct vp_memory *memory, uint64_t address, uint64_t count, size_t most)
{
    if (count > most || count / PIECE >= memory->allowance)
        return NULL;
    uint8_t *bytes = vp_alloc((size_t)count + 1, 1);
    if (count == 0 || vp_read_live(memory, address, bytes, (size_t)count))
        return bytes;
    free(bytes);
    return NULL;
}
