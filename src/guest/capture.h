/* capture.h: runs a capture program on a guest, in C. This is the only part of reading a guest that has
 * privileges, or runs while a vCPU is held. Neither the program nor the memory is trusted. */
#pragma once

#include "capture/process_programs.h"
#include "guest/ram.h"

/* Fills in the rest of a snapshot whose `state` is set. It may set VP_VCPU_HALTED. `lasting` spares later
 * captures of this guest some reads. It may be NULL, and so may `processes`. */
void vp_capture(const struct vp_guest_memory *memory, struct vp_lasting *lasting,
                const struct vp_capture_program *program, const struct vp_process_programs *processes,
                struct vp_snapshot *snapshot);

/* Is the vCPU waiting in a halt instruction? Needs no hold: such a vCPU stands still by itself. */
bool vp_capture_is_halted(const struct vp_guest_memory *memory, const struct vp_vcpu_state *state);
