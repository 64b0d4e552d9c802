/* calls.h: the system calls in which threads wait, by each ABI's numbers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What a call's first argument is. */
enum vp_call_subject { VP_CALL_ON_NOTHING, VP_CALL_ON_DESCRIPTOR, VP_CALL_ON_FUTEX };

struct vp_system_call {
    uint16_t number;
    uint8_t subject; /* enum vp_call_subject */
    bool survives_stop;
};

/* Each of these ends with a call that says nothing. */
extern const struct vp_system_call vp_calls_x86_64[], vp_calls_i386[], vp_calls_arm64[];
