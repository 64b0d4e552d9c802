#include "runtime/binary.h"

enum { LARGEST_PAGE = 64 << 10 };

uint64_t vp_binary_symbol(const struct vp_binary *binary, const char *name)
{
    const struct vp_export *symbol = vp_exports_find(&binary->exports, name);
    return symbol ? symbol->address : 0;
}

bool vp_binary_read(const struct vp_binary *binary, uint64_t address, void *out, size_t count)
{
    VP_EACH (segment, &binary->exports.segments) {
        uint64_t into = address - segment->address;
        if (segment->type != PT_LOAD || into >= segment->memory_size || count > segment->memory_size - into)
            continue;
        size_t stored = into < segment->file_size ? (size_t)VP_MIN(count, segment->file_size - into) : 0;
        memset(out, 0, count);
        return stored == 0 || vp_bytes_read(&binary->file, segment->offset + into, out, stored);
    }
    return false;
}

bool vp_binary_is_constant(const struct vp_binary *binary, uint64_t address)
{
    VP_EACH (segment, &binary->exports.segments)
        if (segment->type == PT_LOAD && address - segment->address < segment->file_size)
            return !(segment->flags & PF_W);
    return false;
}

bool vp_binary_code_address(const struct vp_binary *binary, uint64_t offset, uint64_t *address)
{
    VP_EACH (segment, &binary->exports.segments) {
        if (segment->type == PT_LOAD && (segment->flags & PF_X) && segment->offset - offset < LARGEST_PAGE) {
            *address = offset - segment->offset + segment->address;
            return true;
        }
    }
    return false;
}
