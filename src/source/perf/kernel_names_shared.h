/* kernel_names_shared.h: what the BPF program that asks for the kernel's names and its caller share. */
#pragma once

#include <stdint.h>

/* One member is the question, and the other its answer. */
struct vp_kernel_question {
    uint64_t address;
    char text[1016];
};
