/* derive.h: the steps of a derivation that depend on the CPU. cpu.h says what each finds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct vp_derivation;

bool vp_x86_derive_root_table(struct vp_derivation *d);
bool vp_x86_derive_current_task(struct vp_derivation *d);
bool vp_x86_derive_hardware_ids(struct vp_derivation *d);
bool vp_x86_derive_entry(struct vp_derivation *d);
bool vp_x86_derive_thread_pointer(struct vp_derivation *d);
bool vp_x86_is_process_root(const struct vp_derivation *d, uint64_t mm, uint64_t table);
