#include "guest/xen/layout.h"

#include <string.h>

#include "object/xen/image.h"

/* Between the registers and the pointer to the vCPU lie two 32-bit words. */
enum { MAX_NOTE = 256, SEARCHED = 512, REGISTERS_BEFORE_CURRENT = 200 + 8 };

static void take_symbol(void *context, const struct vp_elf_symbol *symbol)
{
    struct vp_xen_layout *layout = context;
    static const char *const names[] = {"idle_pg_table", "stack_base", "__per_cpu_offset", "idle_vcpu"};
    uint64_t *fields[] = {&layout->root_table, &layout->stacks, &layout->per_cpu_offsets,
                          &layout->idle_vcpus};
    for (size_t i = 0; i < VP_COUNT(names); i++)
        if (strcmp(symbol->name, names[i]) == 0)
            *fields[i] = symbol->address;
}

void vp_xen_layout_from_file(struct vp_xen_layout *layout, const struct vp_elf *elf)
{
    vp_elf_visit_symbols(elf, SHT_SYMTAB, take_symbol, layout);
    const struct vp_elf_section *note = vp_elf_section(elf, ".note.gnu.build-id");
    layout->note = note ? note->address : 0;
    layout->note_size = note ? (uint32_t)VP_MIN(note->size, (uint64_t)MAX_NOTE) : 0;
}

struct vp_build_id vp_xen_layout_build_id(const struct vp_xen_layout *layout, const struct vp_space *space)
{
    uint8_t note[MAX_NOTE];
    struct vp_build_id id = {0};
    if (vp_space_read(space, layout->note, note, layout->note_size))
        vp_elf_notes_build_id(note, layout->note_size, &id);
    return id;
}

/* 0 if it cannot be read. */
static uint64_t word_at(const struct vp_space *space, uint64_t address)
{
    uint64_t word;
    vp_space_number(space, address, sizeof word, &word);
    return word;
}

uint64_t vp_xen_stack_of(const struct vp_xen_layout *layout, const struct vp_space *space, uint32_t cpu)
{
    uint64_t stack = word_at(space, layout->stacks + 8 * (uint64_t)cpu);
    return vp_is_xen_address(stack) && stack % VP_XEN_STACK == 0 ? stack : 0;
}

/* A domain starts with its id, and the idle one's list of vCPUs is a variable that we know. */
static bool is_idle_domain(const struct vp_xen_layout *layout, const struct vp_space *space, uint64_t address)
{
    if (!vp_is_xen_address(address) || (uint16_t)word_at(space, address) != VP_XEN_IDLE_DOMAIN)
        return false;
    for (uint32_t offset = 8; offset < SEARCHED; offset += 8)
        if (word_at(space, address + offset) == layout->idle_vcpus)
            return true;
    return false;
}

bool vp_xen_layout_learn(struct vp_xen_layout *layout, const struct vp_space *space)
{
    struct vp_translation table;
    if (!vp_space_translate(space, layout->root_table, &table))
        return false;
    struct vp_space own = {space->ram, table.physical, space->paging};
    uint64_t idle = word_at(&own, layout->idle_vcpus), stack = vp_xen_stack_of(layout, &own, 0);
    uint64_t per_cpu = word_at(&own, layout->per_cpu_offsets);
    layout->domain = layout->current = 0;
    for (uint32_t offset = 8; idle && !layout->domain && offset < SEARCHED; offset += 8)
        if (is_idle_domain(layout, &own, word_at(&own, idle + offset)))
            layout->domain = offset;
    /* At the top of a CPU's stack, its vCPU is followed by its per-CPU offset, which may be 0. */
    uint16_t domain_id;
    uint32_t vcpu_id;
    for (uint32_t at = VP_XEN_STACK - 16;
         layout->domain && stack && !layout->current && at > VP_XEN_STACK - SEARCHED; at -= 8)
        if (word_at(&own, stack + at + 8) == per_cpu &&
            vp_xen_identify(layout, &own, word_at(&own, stack + at), &domain_id, &vcpu_id))
            layout->current = at;
    layout->registers = layout->current - REGISTERS_BEFORE_CURRENT;
    layout->root = layout->current ? own.root : 0;
    return layout->root != 0;
}

bool vp_xen_identify(const struct vp_xen_layout *layout, const struct vp_space *space, uint64_t vcpu,
                     uint16_t *domain_id, uint32_t *vcpu_id)
{
    uint64_t domain = vp_is_xen_address(vcpu) ? word_at(space, vcpu + layout->domain) : 0, head;
    if (!vp_is_xen_address(domain) || !vp_space_number(space, domain, 8, &head))
        return false;
    *domain_id = (uint16_t)head;
    *vcpu_id = (uint32_t)word_at(space, vcpu);
    /* The domain's count of vCPUs follows its id. */
    return *vcpu_id < head >> 32 && head >> 32 <= 1 << 16;
}
