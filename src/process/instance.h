/* instance.h: a runtime as it runs in one process, on the host or in a guest. */
#pragma once

#include "capture/process_programs.h"
#include "process/address_space.h"
#include "runtime/sample.h"

struct vp_instances; /* of one machine */

/* Notes go to the sink. */
struct vp_instances *vp_instances_new(const struct vp_sink *sink, struct vp_program_sink programs);
/* Every instance must have been released. */
void vp_instances_free(struct vp_instances *all);
/* Names can be read only while their functions live. This is when samples should next be taken in for that.
 */
uint64_t vp_instances_due(const struct vp_instances *all, uint64_t now);

/* NULL unless the region is where the code of a runtime's file starts. `key` is that of the process's capture
 * program, which is given at once. */
struct vp_instance *vp_instance_new(struct vp_instances *all, const struct vp_region *region, uint64_t key,
                                    uint32_t pid);
/* These four take NULL. The third withdraws the capture program, as the last release does. */
struct vp_instance *vp_instance_fork(const struct vp_instance *parent, uint64_t key, uint32_t pid);
struct vp_instance *vp_instance_use(struct vp_instance *instance);
void vp_instance_exits(struct vp_instance *instance);
void vp_instance_release(struct vp_instance *instance);

const struct vp_file *vp_instance_file(const struct vp_instance *instance);
/* Where its region started. */
uint64_t vp_instance_start(const struct vp_instance *instance);
bool vp_instance_is_known(const struct vp_instance *instance);

/* The rest is for the walk of one stack. The first voids the frames of the one before. */
void vp_instance_begin(struct vp_instance *instance, struct vp_address_space *space,
                       const struct vp_stack_window *copied, struct vp_runtime_sample *sample);
/* These two are as in vp_runtime. */
bool vp_instance_step(struct vp_instance *instance, struct vp_runtime_sample *sample,
                      const struct vp_registers *frame, bool interrupted, struct vp_registers *caller,
                      enum vp_stack_end *end);
enum vp_stack_end vp_instance_name(struct vp_instance *instance, struct vp_runtime_sample *sample);
