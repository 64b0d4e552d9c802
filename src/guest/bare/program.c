#include "guest/bare/program.h"

#include <string.h>

enum { CHUNK = 16 * 1024, MAX_COMPARED = 256 << 20, SITE_BITS = 10 };

struct program {
    struct vp_address_space space;
    struct vp_guest_common *guest;
    const struct vp_elf *elf;
    struct vp_file *file;
    struct vp_region region; /* the last one asked for */
    struct vp_sites *sites;
    struct vp_walker *walker;
};

static bool is_code(const struct vp_elf_segment *segment)
{
    return segment->type == PT_LOAD && (segment->flags & PF_X);
}

static const struct vp_elf_segment *code_at(const struct vp_elf *elf, uint64_t address)
{
    VP_EACH (segment, &elf->segments)
        if (is_code(segment) && address - segment->address < segment->file_size)
            return segment;
    return NULL;
}

static bool is_in_memory(const struct vp_elf *elf, const struct vp_space *space, uint64_t offset,
                         uint64_t address, uint64_t size)
{
    uint8_t in_file[CHUNK], in_guest[CHUNK];
    for (uint64_t done = 0; done < size; done += CHUNK) {
        size_t count = (size_t)VP_MIN(size - done, (uint64_t)CHUNK);
        if (size > MAX_COMPARED || !vp_bytes_read(&elf->bytes, offset + done, in_file, count) ||
            !vp_space_read(space, address + done, in_guest, count) || memcmp(in_file, in_guest, count) != 0)
            return false;
    }
    return true;
}

/* Does the guest's memory hold the program's build id or, if that is not loaded, all of its code? */
static bool is_loaded(const struct vp_elf *elf, const struct vp_space *space)
{
    /* The id is the better witness: a kernel may patch its code. */
    const struct vp_elf_section *id = vp_elf_section(elf, ".note.gnu.build-id");
    if (id && (id->flags & SHF_ALLOC) && elf->build_id.length > 0 &&
        is_in_memory(elf, space, id->offset, id->address, id->size))
        return true;
    /* By sections where there are any, since one segment often holds both code and variables. */
    bool any = false;
    VP_EACH (section, &elf->sections) {
        if (section->type != SHT_PROGBITS || !(section->flags & SHF_EXECINSTR))
            continue;
        if (!is_in_memory(elf, space, section->offset, section->address, section->size))
            return false;
        any = true;
    }
    if (any)
        return true;
    VP_EACH (segment, &elf->segments) {
        if (is_code(segment) &&
            !is_in_memory(elf, space, segment->offset, segment->address, segment->file_size))
            return false;
        any |= is_code(segment);
    }
    return any;
}

static struct vp_region *region_at(struct vp_address_space *space, uint64_t address)
{
    struct program *program = (struct program *)space;
    const struct vp_elf_segment *code = code_at(program->elf, address);
    if (code)
        program->region = (struct vp_region){code->address, code->address + code->file_size, code->offset,
                                             .file = program->file};
    return code ? &program->region : NULL;
}

static bool open_program(struct vp_guest_common *guest, void **state, struct vp_err *err)
{
    (void)err;
    if (guest->given.kind != VP_GIVEN_PROGRAM)
        return true;
    struct program *program = *state = vp_new(struct program);
    program->guest = guest;
    program->elf = &guest->given.elf;
    program->file = vp_new(struct vp_file);
    vp_file_from_object(program->file,
                        vp_object_from_bytes(guest->given.path, program->elf->bytes, &guest->options.finder),
                        true);
    program->sites = vp_sites_new(SITE_BITS);
    program->walker = vp_walker_new(program->sites);
    return true;
}

static void free_program(void *state)
{
    struct program *program = state;
    vp_file_release(program->file);
    vp_walker_free(program->walker);
    vp_sites_free(program->sites);
    free(program);
}

static bool find(void *state, const struct vp_moment *moment)
{
    struct program *program = state;
    if (!code_at(program->elf, moment->pc))
        return false;
    bool loaded = is_loaded(program->elf, &moment->space);
    if (!loaded && !(moment->state->flags & VP_VCPU_USER))
        vp_guest_refuse_kernel(program->guest, "other code at the same addresses", "");
    return loaded;
}

static void copy_code(const struct program *program, const struct vp_moment *moment)
{
    const struct vp_frame *leaf = program->guest->frames.at;
    bool wanted = moment->copies && leaf->image && !moment->late && !(moment->state->flags & VP_VCPU_HALTED);
    uint8_t *room = wanted ? vp_code_copies_room(moment->copies, leaf) : NULL;
    if (room && vp_file_read(program->file, leaf->address - leaf->symbol_offset, room, leaf->symbol_size))
        vp_code_copies_filled(moment->copies, moment->state->registers.abi);
}

static void resolve(void *state, const struct vp_moment *moment, struct vp_sample *out)
{
    static const struct vp_address_space_ops ops = {.region_at = region_at};
    struct program *program = state;
    vp_frames *frames = &program->guest->frames;
    program->space =
        (struct vp_address_space){&ops, .mode = out->mode, .pc_lags = moment->state->flags & VP_VCPU_PC_LAGS};
    out->end = VP_END_GUEST_UNKNOWN;
    if (moment->stacks)
        out->end = vp_walk_stack(program->walker, &program->space, &moment->state->registers, moment->copied,
                                 frames);
    else
        vp_walk_leaf(program->walker, &program->space, moment->pc, frames);
    copy_code(program, moment);
}

const struct vp_guest_system vp_bare_system = {
    .open = open_program, .resolve = resolve, .free = free_program, .find = find};
