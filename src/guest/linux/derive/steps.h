/* steps.h: what the steps of a derivation share. A step fills in some of the kernel's addresses or members,
 * and returns whether it has verified them. If it has not, all that it wrote is undone. */
#pragma once

#include "guest/linux/derive/mentions.h"
#include "guest/linux/vma.h"

enum {
    VP_TASK_BYTES = 8192, /* the members that we read lie in this much of a task */
    VP_SAMPLE_TASKS = 48,
    VP_SAMPLE_MAPPINGS = 1024,
};

/* The first three tasks are always these. */
enum { VP_IDLE_TASK, VP_INIT_TASK, VP_KTHREADD };

struct vp_derivation {
    struct vp_kernel *kernel;
    const struct vp_ksyms *symbols;
    int word;
    bool described; /* the layout is from BTF or DWARF */
    uint64_t done;  /* a bit for each step */
    uint64_t init_task;
    int task_list; /* the offset of its link; 0 until it is known */
    vp_mentions mentions;

    /* The oldest and the newest processes, oldest first. */
    uint64_t tasks[VP_SAMPLE_TASKS];
    size_t task_count;
    /* One of them that runs a program, for the steps that need one. */
    uint64_t task, mm;
};

/* Both give the offset for which `condition` holds, or -1. With VP_ONLY, no second one may. A search that
 * may run past the structure's end needs VP_FIRST, since another of its kind often lies there. */
#define VP_FIRST(offset, from, to, step, condition)                                                          \
    ({                                                                                                       \
        int offset = (from);                                                                                 \
        while (offset < (to) && !(condition))                                                                \
            offset += (step);                                                                                \
        offset < (to) ? offset : -1;                                                                         \
    })
#define VP_ONLY(offset, from, to, step, condition)                                                           \
    ({                                                                                                       \
        int last_ = -1, matches_ = 0;                                                                        \
        for (int offset = (from); offset < (to) && matches_ < 2; offset += (step))                           \
            if (condition) {                                                                                 \
                last_ = offset;                                                                              \
                matches_++;                                                                                  \
            }                                                                                                \
        matches_ == 1 ? last_ : -1;                                                                          \
    })

/* Records a member, unless the offset is negative. Tells whether it did. */
bool vp_settle(struct vp_derivation *d, enum vp_field field, int offset, int size);
static inline bool vp_settle_word(struct vp_derivation *d, enum vp_field field, int offset)
{
    return vp_settle(d, field, offset, d->word);
}

static inline int vp_settled(const struct vp_derivation *d, enum vp_field field)
{
    return (int)vp_offset(d->kernel, field);
}

/* As vp_peek, these give 0 for what is unreadable. */
uint64_t vp_number_at(const struct vp_derivation *d, uint64_t structure, int offset, int width);
static inline uint64_t vp_word_at(const struct vp_derivation *d, uint64_t structure, int offset)
{
    return vp_number_at(d, structure, offset, d->word);
}

/* The first offset below `size` at which the structure holds that word, which is not 0; or -1. */
int vp_offset_of(const struct vp_derivation *d, uint64_t structure, int size, uint64_t value);
bool vp_is_kernel_pointer(const struct vp_derivation *d, uint64_t value);
bool vp_text_is(const struct vp_derivation *d, uint64_t address, const char *text);
/* The length of the string there, if it is printable and shorter than 256 bytes; otherwise 0. */
size_t vp_printable_length(const struct vp_derivation *d, uint64_t address);

/* Of the first of these functions, which spaces separate, that the kernel has. Valid until the next call. */
const vp_mentions *vp_mentions_in(struct vp_derivation *d, const char *functions);
bool vp_mentions_offset(const vp_mentions *mentions, int offset);

/* The process at hand: its own memory, and its largest mapping of a file's code. */
struct vp_space vp_process_space(const struct vp_derivation *d);
bool vp_process_code(const struct vp_derivation *d, struct vp_vma *out);

/* The steps, by the file that they are in. */
void vp_derive_from_image(struct vp_derivation *d);

bool vp_derive_from_vmcoreinfo(struct vp_derivation *d);

bool vp_derive_task_list(struct vp_derivation *d);
bool vp_derive_tasks(struct vp_derivation *d);
bool vp_derive_start_times(struct vp_derivation *d);
bool vp_derive_exec_counts(struct vp_derivation *d);
bool vp_derive_exec_flag(struct vp_derivation *d);
bool vp_derive_inner_pids(struct vp_derivation *d);
bool vp_derive_signal_stacks(struct vp_derivation *d);
/* Needs only the members that vp_derive_tasks finds. */
bool vp_is_task(const struct vp_derivation *d, uint64_t address);
/* For a CPU's own step, once that has set the address of `current_task`. */
bool vp_derive_per_cpu_offsets(struct vp_derivation *d);

bool vp_derive_threads(struct vp_derivation *d);
bool vp_derive_task_state(struct vp_derivation *d);
bool vp_derive_io_waiters(struct vp_derivation *d);

bool vp_derive_cgroups(struct vp_derivation *d);

bool vp_derive_mappings(struct vp_derivation *d);
bool vp_derive_main_stack(struct vp_derivation *d);
bool vp_derive_mm_users(struct vp_derivation *d);
bool vp_derive_vdso(struct vp_derivation *d);

bool vp_derive_paths(struct vp_derivation *d);
bool vp_derive_folders(struct vp_derivation *d);
bool vp_derive_task_root(struct vp_derivation *d);
bool vp_derive_overlay_paths(struct vp_derivation *d);
bool vp_derive_mount_tree(struct vp_derivation *d);
bool vp_derive_file_systems(struct vp_derivation *d);
bool vp_derive_uuids(struct vp_derivation *d);

bool vp_derive_inodes(struct vp_derivation *d);
bool vp_derive_inode_times(struct vp_derivation *d);
bool vp_derive_inode_generation(struct vp_derivation *d);

bool vp_derive_page_cache(struct vp_derivation *d);
bool vp_derive_page_count(struct vp_derivation *d);

bool vp_derive_clock(struct vp_derivation *d);

bool vp_derive_module_list(struct vp_derivation *d);
bool vp_derive_modules(struct vp_derivation *d);
bool vp_derive_bpf_tree(struct vp_derivation *d);
