/* task_list.h: all of a guest's threads. The guest changes the lists meanwhile, and may be hostile. */
#pragma once

#include "guest/linux/kernel.h"
#include "stream/ledger.h"

enum { VP_MAX_TASKS = 65536 };
#define VP_LIST_WHOLE VP_LOSS_COUNT

typedef VP_VEC(uint64_t) vp_task_addresses;

/* Replaces the content of *out, leaving out the idle tasks. Gives VP_LIST_WHOLE, or why some may be missing.
 */
enum vp_loss vp_list_tasks(const struct vp_kernel *kernel, vp_task_addresses *out);
