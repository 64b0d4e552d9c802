/* derive_image.h: a snapshot of a guest for the fuzzer of derivations: this header, then just those lines of
 * RAM that one derivation touched, in order of address. tests/tools/derive_kernel makes them from real
 * guests. */
#pragma once

#include "fuzz/guest_image.h"
#include "guest/linux/derive/derive.h"

enum { DERIVE_FUNCTIONS = 48 };

struct derive_header {
    uint64_t root, paging, landmark, init_task;
    struct derive_function {
        uint64_t address;
        uint32_t size;
        char name[36];
    } functions[DERIVE_FUNCTIONS];
};

/* Returns how many members were found. */
static inline size_t exercise_derivation(const struct derive_header *header,
                                         const struct vp_guest_memory *memory)
{
    static struct vp_ram ram;
    vp_ram_start(&ram, memory, 1 << 19);
    struct vp_discovery found = {.landmark = header->landmark};
    for (const struct derive_function *at = header->functions; at < header->functions + DERIVE_FUNCTIONS;
         at++) {
        VP_FREED char *name = vp_format("%.*s", (int)sizeof at->name, at->name);
        vp_ksyms_add(&found.symbols, at->address, 'T', name);
        vp_ksyms_add(&found.symbols, at->address + at->size, 'r', "end");
    }
    vp_ksyms_add(&found.symbols, header->init_task | !header->init_task, 'D', "init_task");
    vp_vec_sort(&found.symbols.all, vp_compare_leading_key);
    struct vp_kernel *kernel = vp_kernel_new(&(struct vp_space){&ram, header->root, (uint32_t)header->paging},
                                             &found, NULL, 0, NULL);
    struct vp_derivation *derivation = kernel ? vp_derivation_new(kernel, &found.symbols) : NULL;
    size_t members = 0;
    for (size_t i = 0; derivation && (i > 0 || vp_derive(derivation)) && i < VP_FIELD_COUNT; i++) {
        const struct vp_place *place = &kernel->layout.of[i];
        if ((uint64_t)place->offset + place->size > VP_MAX_STRUCT)
            abort();
        members += place->present;
    }
    vp_derivation_free(derivation);
    vp_kernel_free(kernel);
    vp_ksyms_free(&found.symbols);
    return members;
}
