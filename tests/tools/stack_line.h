/* stack_line.h: how the replaying tools show a sample. */
#pragma once

#include <inttypes.h>
#include <stdio.h>

#include "stream/sample.h"

/* "NUMBER THREAD;root;...;leaf END". A frame that repeats is written once, with "*COUNT". */
static inline void print_stack_line(size_t number, const struct vp_sample *sample)
{
    printf("%zu %s", number, sample->task.thread);
    for (size_t i = sample->depth, times; i > 0; i -= times) {
        const struct vp_frame *frame = &sample->frames[i - 1];
        for (times = 1; times < i && frame->symbol && sample->frames[i - 1 - times].symbol &&
                        strcmp(sample->frames[i - 1 - times].symbol, frame->symbol) == 0;)
            times++;
        printf(";%s%s", frame->symbol ? frame->symbol : "?",
               frame->flags & VP_FRAME_JIT         ? "_[j]"
               : frame->mode == VP_MODE_KERNEL     ? "_[k]"
               : frame->mode == VP_MODE_HYPERVISOR ? "_[h]"
                                                   : "");
        if (times > 1)
            printf("*%zu", times);
    }
    printf(" %s\n", sample->end == VP_END_COMPLETE ? "whole" : "truncated");
}

/* Is the number in a list such as ",3,17,"? */
static inline bool is_listed(const char *list, size_t number)
{
    char word[32];
    snprintf(word, sizeof word, ",%zu,", number);
    return strstr(list, word) != NULL;
}
