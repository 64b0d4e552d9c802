/* guest_image.h: a small snapshot of a guest, for the fuzzers: a header, then just those lines of RAM that
 * one reading of it touched. tests/tools/guest_seeds makes them from real guests by the same functions. */
#pragma once

#include "guest/linux/cpu.h"
#include "guest/linux/stack.h"
#include "guest/linux/user.h"
#include "guest/linux/waits/look.h"
#include "guest/linux/waits/object.h"
#include "guest/linux/waits/task_list.h"

struct guest_header {
    uint64_t user_root, kernel_root, task, pc, paging, page_array;
    struct vp_kernel_addresses at;
    uint16_t fields[VP_FIELD_COUNT][3]; /* present, offset in bits (or an enumerator's value), size */
};

struct guest_line {
    uint64_t address;
    uint8_t bytes[VP_RAM_LINE];
};

struct guest_image {
    const uint8_t *lines;
    size_t count;
};

static inline const uint8_t *image_line(const struct guest_image *image, uint64_t address)
{
    for (size_t i = 0; i < image->count; i++) {
        const uint8_t *line = image->lines + i * sizeof(struct guest_line);
        if (memcmp(line, &address, sizeof address) == 0)
            return line + sizeof address;
    }
    return NULL;
}

static inline bool image_read(void *context, uint64_t address, void *out, size_t count)
{
    for (size_t done = 0, part; done < count; done += part) {
        size_t within = (size_t)((address + done) % VP_RAM_LINE);
        const uint8_t *line = image_line(context, address + done - within);
        part = VP_MIN(count - done, VP_RAM_LINE - within);
        if (!line)
            return false;
        memcpy((uint8_t *)out + done, line + within, part);
    }
    return true;
}

static inline bool image_open(const uint8_t *data, size_t size, struct guest_header *header,
                              struct guest_image *image)
{
    if (size < sizeof *header)
        return false;
    memcpy(header, data, sizeof *header);
    *image = (struct guest_image){data + sizeof *header, (size - sizeof *header) / sizeof(struct guest_line)};
    return true;
}

/* Returns how many bytes at the pc could be read. */
static inline size_t exercise_paging(const struct guest_header *header, const struct vp_guest_memory *memory)
{
    static struct vp_ram ram;
    vp_ram_start(&ram, memory, 1 << 12);
    struct vp_space space = {&ram, header->user_root, (uint32_t)header->paging};
    uint8_t bytes[600];
    size_t copied = vp_space_copy(&space, header->pc, bytes, sizeof bytes);
    for (size_t i = 0; i < copied; i += 37) {
        uint64_t byte;
        if (!vp_space_number(&space, header->pc + i, 1, &byte) || byte != bytes[i])
            abort();
    }
    return copied;
}

static inline void ignore_event(void *context, const struct vp_event *event)
{
    (void)context, (void)event;
}

static inline enum vp_abi abi_in(const struct guest_header *header)
{
    enum vp_abi abi = vp_paging_format((uint32_t)header->paging)->abi;
    return abi ? abi : VP_ABI_X86_64;
}

static inline struct vp_kernel kernel_in(const struct guest_header *header, struct vp_ram *ram)
{
    struct vp_kernel kernel = {.space = {ram, header->kernel_root, (uint32_t)header->paging},
                               .word = vp_paging_word((uint32_t)header->paging),
                               .at = header->at,
                               .fixed_page_array = header->page_array,
                               .frames_are_physical = !header->at.direct_map,
                               .maps_entry_twice = true};
    for (size_t i = 0; i < VP_FIELD_COUNT; i++) {
        const uint16_t *field = header->fields[i];
        if (field[0])
            kernel.layout.of[i] = (struct vp_place){field[1] / 8u, field[2] % 0x8000u, field[1], true};
    }
    return kernel;
}

/* Reads a task, its cgroup, the mapping at its pc with the file behind that, and the list of modules.
 * Returns whether the pc got a name. */
static inline bool exercise_structures(const struct guest_header *header,
                                       const struct vp_guest_memory *memory)
{
    static struct vp_ram ram;
    static struct vp_guest_task task;
    vp_ram_start(&ram, memory, 1 << 14);
    struct vp_space space = {&ram, header->user_root, (uint32_t)header->paging};
    struct vp_kernel kernel = kernel_in(header, &ram);
    struct vp_code *code = vp_code_new(&kernel);
    vp_code_frame(code, header->pc);
    vp_code_free(code);
    if (!vp_task_read(&kernel, header->task, NULL, &task))
        return false;

    struct vp_registers registers = {.abi = abi_in(header)};
    vp_register_set(&registers, vp_arch_of(registers.abi)->pc, header->pc);
    struct vp_wishes wishes = {.socket = -1}; /* never answered, but its files' places are worked out */
    struct vp_guest_options options = {.wishes = &wishes, .names = {ignore_event, NULL}};
    struct vp_user *user = vp_user_new(&kernel, &options);
    vp_frames frames = {0};
    vp_user_walk(user, &(struct vp_user_sample){.task = &task, .space = &space, .registers = &registers},
                 &frames);
    bool named = frames.at[0].symbol != NULL;
    if (frames.count != 1 || named != (frames.at[0].unnamed == VP_NAMED))
        abort();
    vp_vec_free(&frames);
    vp_user_free(user);
    vp_vec_free(&wishes.queue);
    return named;
}

/* Lists the tasks, and asks what the newest wait on, as if each were in all slow paths and in a read of its
 * first descriptor. Returns how many had an answer. */
static inline unsigned exercise_waits(const struct guest_header *header, const struct vp_guest_memory *memory)
{
    enum { NEWEST = 3, STACK_SIZE = 16384, STACK_COPIED = 1024 };
    static const struct vp_frame frames[] = {{.symbol = "io_schedule", .mode = VP_MODE_KERNEL},
                                             {.symbol = "__mutex_lock", .mode = VP_MODE_KERNEL},
                                             {.symbol = "rwsem_down_write", .mode = VP_MODE_KERNEL},
                                             {.symbol = "fcntl_setlk", .mode = VP_MODE_KERNEL},
                                             {.symbol = "pthread_mutex_lock"}};
    static struct vp_ram ram;
    static struct vp_guest_task task;
    vp_ram_start(&ram, memory, 1 << 14);
    struct vp_kernel kernel = kernel_in(header, &ram);
    kernel.root_is_own = true;
    kernel.stack_size = STACK_SIZE;
    kernel.call_number_at = STACK_SIZE - STACK_COPIED;
    VP_FREED vp_task_addresses tasks = {0};
    VP_SCOPED(vp_map_free) struct vp_map threads = {0};
    if (vp_waits_readable(&kernel))
        vp_list_tasks(&kernel, &tasks);
    unsigned answers = 0;
    for (size_t i = tasks.count - VP_MIN(tasks.count, (size_t)NEWEST); i < tasks.count; i++) {
        ram.allowance = 1 << 14;
        struct vp_look look = vp_look_at(&kernel, tasks.at[i]);
        vp_has_stood_still(&kernel, tasks.at[i], &look);
        uint64_t clock = vp_scheduler_clock(&kernel);
        if (vp_time_waited(&kernel, tasks.at[i], clock) > clock)
            abort();
        if (!vp_task_read(&kernel, tasks.at[i], NULL, &task))
            continue;
        vp_map_put(&threads, vp_thread_key(&kernel, tasks.at[i]), tasks.at[i]);
        uint8_t bytes[STACK_COPIED] = {0};
        struct vp_stack_window copy = {task.stack + kernel.call_number_at, bytes, sizeof bytes, NULL};
        vp_space_copy(&kernel.space, task.stack + kernel.call_number_at + 8, bytes + 8, sizeof bytes - 8);
        bytes[0] = (uint8_t)(header->pc >> 56) +
                   (abi_in(header) == VP_ABI_ARM64 ? 63 : 0); /* the call's number: read, in a seed */
        struct vp_registers user = {.abi = abi_in(header), .known = 0xffff};
        struct vp_wait_object object;
        vp_find_wait_object(&(struct vp_waiter){&kernel, &task, &copy, task.stack + kernel.call_number_at,
                                                &user, frames, VP_COUNT(frames), &threads},
                            &object);
        answers += *object.text != 0;
    }
    return answers;
}
