/* heap.h: goes through QEMU's own memory, in which its emulated CPUs lie. */
#pragma once

#include "base/memory.h"
#include "source/qemu/cpu.h"

enum { VP_HEAP_OVERLAP = 512 };

/* VP_HEAP_OVERLAP more bytes follow a piece: those that come next, or zeros. */
typedef void vp_heap_visitor(void *context, uint64_t address, const uint8_t *bytes, size_t length);

/* Visits the heap proper; or else what another allocator, or a large object, may have instead. */
void vp_heap_visit(const struct vp_emulator_access *access, bool proper, vp_heap_visitor *visit,
                   void *context);
