/* layout.h: where the members that we read lie in one kernel's structures. Releases differ in what they
 * call things, so a field lists its spellings; any field may be absent. */
#pragma once

#include "guest/linux/types.h"

/* "struct" alone gives its size, and "enum.NAME" a value. The first spelling that exists is used. */
#define VP_FIELDS(X)                                                                                         \
    X(TASK_STACK, "task_struct.stack")                                                                       \
    X(TASK_FLAGS, "task_struct.flags")                                                                       \
    X(TASK_MM, "task_struct.mm")                                                                             \
    X(TASK_TID, "task_struct.pid")                                                                           \
    X(TASK_PID, "task_struct.tgid")                                                                          \
    X(TASK_NAME, "task_struct.comm")                                                                         \
    X(TASK_LEADER, "task_struct.group_leader")                                                               \
    X(TASK_PARENT, "task_struct.real_parent")                                                                \
    X(TASK_START, "task_struct.start_time")                                                                  \
    X(TASK_EXECS, "task_struct.self_exec_id")                                                                \
    X(TASK_IN_EXEC, "task_struct.in_execve")                                                                 \
    X(TASK_CGROUPS, "task_struct.cgroups")                                                                   \
    X(TASK_YIELDS, "task_struct.nvcsw")                                                                      \
    X(TASK_PREEMPTIONS, "task_struct.nivcsw")                                                                \
    X(TASK_FS, "task_struct.fs")                                                                             \
    X(TASK_IDS, "task_struct.thread_pid")                                                                    \
    X(TASK_SIGNAL_STACK, "task_struct.sas_ss_sp")                                                            \
    X(TASK_SIGNAL_STACK_SIZE, "task_struct.sas_ss_size")                                                     \
    X(TASK_THREAD_POINTER, "task_struct.thread.fsbase task_struct.thread.uw.tp_value")                       \
    X(TASK_THREAD_POINTER_32, "task_struct.thread.tls_array")                                                \
    X(QUEUE_TASK, "rq.curr")                                                                                 \
    X(SAVED_SP, "pt_regs.sp")                                                                                \
    X(IDS_LEVEL, "pid.level")                                                                                \
    X(IDS_NUMBERS, "pid.numbers")                                                                            \
    X(ID, "upid")                                                                                            \
    X(ID_NUMBER, "upid.nr")                                                                                  \
    X(CGROUPS_UNIFIED, "css_set.dfl_cgrp")                                                                   \
    X(CGROUPS_CONTROLLERS, "css_set.subsys")                                                                 \
    X(CONTROLLER_CGROUP, "cgroup_subsys_state.cgroup")                                                       \
    X(CGROUP_NODE, "cgroup.kn")                                                                              \
    X(NODE_PARENT, "kernfs_node.parent kernfs_node.__parent")                                                \
    X(NODE_NAME, "kernfs_node.name")                                                                         \
    X(NODE_ID, "kernfs_node.id")                                                                             \
    X(MM_ROOT, "mm_struct.pgd")                                                                              \
    X(MM_USERS, "mm_struct.mm_users")                                                                        \
    X(MM_STACK, "mm_struct.start_stack")                                                                     \
    X(MM_ARGUMENTS, "mm_struct.arg_start")                                                                   \
    X(MM_ENVIRONMENT_END, "mm_struct.env_end")                                                               \
    X(MM_MAPLE, "mm_struct.mm_mt.ma_root")                                                                   \
    X(MM_TREE, "mm_struct.mm_rb.rb_node")                                                                    \
    X(MM_VDSO, "mm_struct.context.vdso")                                                                     \
    X(MM_VDSO_IMAGE, "mm_struct.context.vdso_image")                                                         \
    X(VDSO_DATA, "vdso_image.data")                                                                          \
    X(VDSO_SIZE, "vdso_image.size")                                                                          \
    X(MAPLE_PIVOTS, "maple_range_64.pivot")                                                                  \
    X(MAPLE_SLOTS, "maple_range_64.slot")                                                                    \
    X(MAPLE_GAP_PIVOTS, "maple_arange_64.pivot")                                                             \
    X(MAPLE_GAP_SLOTS, "maple_arange_64.slot")                                                               \
    X(TREE_NODE, "rb_node")                                                                                  \
    X(TREE_LEFT, "rb_node.rb_left")                                                                          \
    X(TREE_RIGHT, "rb_node.rb_right")                                                                        \
    X(VMA_START, "vm_area_struct.vm_start")                                                                  \
    X(VMA_END, "vm_area_struct.vm_end")                                                                      \
    X(VMA_MM, "vm_area_struct.vm_mm")                                                                        \
    X(VMA_FLAGS, "vm_area_struct.vm_flags")                                                                  \
    X(VMA_FILE, "vm_area_struct.vm_file")                                                                    \
    X(VMA_FIRST_PAGE, "vm_area_struct.vm_pgoff")                                                             \
    X(VMA_TREE_NODE, "vm_area_struct.vm_rb")                                                                 \
    X(FILE_PATH, "file.f_path")                                                                              \
    X(FILE_CACHE, "file.f_mapping")                                                                          \
    X(FILE_OVERLAY_PATH, "backing_file.user_path")                                                           \
    X(PATH_MOUNT, "path.mnt")                                                                                \
    X(PATH_DENTRY, "path.dentry")                                                                            \
    X(FS_ROOT, "fs_struct.root")                                                                             \
    X(DENTRY_PARENT, "dentry.d_parent")                                                                      \
    X(DENTRY_NAME, "dentry.d_name.name")                                                                     \
    X(DENTRY_INODE, "dentry.d_inode")                                                                        \
    X(DENTRY_SUPER, "dentry.d_sb")                                                                           \
    X(DENTRY_HASHED, "dentry.d_hash.pprev")                                                                  \
    X(DENTRY_CHILDREN, "dentry.d_subdirs dentry.d_children")                                                 \
    X(DENTRY_SIBLINGS, "dentry.d_child dentry.d_sib")                                                        \
    X(DENTRY_ALIASES, "dentry.d_u.d_alias dentry.d_alias")                                                   \
    X(SUPER_MAGIC, "super_block.s_magic")                                                                    \
    X(SUPER_UUID, "super_block.s_uuid")                                                                      \
    X(SUPER_ROOT, "super_block.s_root")                                                                      \
    X(SUPER_OWN, "super_block.s_fs_info")                                                                    \
    X(SUPER_TYPE, "super_block.s_type")                                                                      \
    X(TYPE_NAME, "file_system_type.name")                                                                    \
    X(MOUNT_PUBLIC, "mount.mnt")                                                                             \
    X(MOUNT_ROOT, "mount.mnt.mnt_root")                                                                      \
    X(MOUNT_SUPER, "mount.mnt.mnt_sb")                                                                       \
    X(MOUNT_PARENT, "mount.mnt_parent")                                                                      \
    X(MOUNT_POINT, "mount.mnt_mountpoint")                                                                   \
    X(MOUNT_CHILDREN, "mount.mnt_mounts")                                                                    \
    X(MOUNT_SIBLINGS, "mount.mnt_child")                                                                     \
    X(MOUNT_NAMESPACE, "mount.mnt_ns")                                                                       \
    X(INODE, "inode")                                                                                        \
    X(INODE_SUPER, "inode.i_sb")                                                                             \
    X(INODE_NAMES, "inode.i_dentry")                                                                         \
    X(INODE_NUMBER, "inode.i_ino")                                                                           \
    X(INODE_GENERATION, "inode.i_generation")                                                                \
    X(INODE_SIZE, "inode.i_size")                                                                            \
    X(INODE_CACHE, "inode.i_mapping")                                                                        \
    X(INODE_SECONDS, "inode.i_mtime.tv_sec inode.__i_mtime.tv_sec inode.i_mtime_sec")                        \
    X(INODE_NANOSECONDS, "inode.i_mtime.tv_nsec inode.__i_mtime.tv_nsec inode.i_mtime_nsec")                 \
    X(INODE_CHANGED, "inode.i_ctime.tv_nsec inode.__i_ctime.tv_nsec inode.i_ctime_nsec")                     \
    X(CACHE_INODE, "address_space.host")                                                                     \
    X(CACHE_PAGES, "address_space.nrpages")                                                                  \
    X(CACHE_XARRAY, "address_space.i_pages.xa_head")                                                         \
    X(CACHE_RADIX, "address_space.i_pages.rnode address_space.page_tree.rnode")                              \
    X(INDEX_SHIFT, "xa_node.shift radix_tree_node.shift")                                                    \
    X(INDEX_SLOTS, "xa_node.slots radix_tree_node.slots")                                                    \
    X(PAGE, "page")                                                                                          \
    X(PAGE_FLAGS, "page.flags")                                                                              \
    X(PAGE_CACHE, "page.mapping")                                                                            \
    X(PAGE_INDEX, "page.index page.__folio_index")                                                           \
    X(PAGE_UP_TO_DATE, "pageflags.PG_uptodate")                                                              \
    X(PAGE_DIRTY, "pageflags.PG_dirty")                                                                      \
    X(PAGE_WRITEBACK, "pageflags.PG_writeback")                                                              \
    X(PARKED_SP, "tss_struct.x86_tss.sp2")                                                                   \
    X(CLOCK_OFFSET, "tk_data.timekeeper.offs_real timekeeper.offs_real")                                     \
    X(CLOCK_BASE, "tk_data.timekeeper.tkr_mono.base timekeeper.tkr_mono.base")                               \
    X(CLOCK_FRACTION, "tk_data.timekeeper.tkr_mono.xtime_nsec timekeeper.tkr_mono.xtime_nsec")               \
    X(CLOCK_SHIFT, "tk_data.timekeeper.tkr_mono.shift timekeeper.tkr_mono.shift")                            \
    X(MODULE_LIST, "module.list")                                                                            \
    X(MODULE_NAME, "module.name")                                                                            \
    X(MODULE_NODE, "module.mkobj.kobj.sd")                                                                   \
    X(MODULE_REGIONS, "module.mem")                                                                          \
    X(REGION, "module_memory")                                                                               \
    X(REGION_BASE, "module_memory.base")                                                                     \
    X(REGION_SIZE, "module_memory.size")                                                                     \
    X(REGION_TEXT, "mod_mem_type.MOD_TEXT")                                                                  \
    X(REGION_INIT_TEXT, "mod_mem_type.MOD_INIT_TEXT")                                                        \
    X(MODULE_TEXT, "module.core_layout.base module.module_core")                                             \
    X(MODULE_TEXT_SIZE, "module.core_layout.text_size module.core_text_size")                                \
    X(MODULE_INIT, "module.init_layout.base module.module_init")                                             \
    X(MODULE_INIT_SIZE, "module.init_layout.text_size module.init_text_size")                                \
    X(MODULE_SYMBOLS, "module.kallsyms")                                                                     \
    X(SYMBOLS_TABLE, "mod_kallsyms.symtab")                                                                  \
    X(SYMBOLS_COUNT, "mod_kallsyms.num_symtab")                                                              \
    X(SYMBOLS_NAMES, "mod_kallsyms.strtab")                                                                  \
    X(MODULE_ORC_COUNT, "module.arch.num_orcs")                                                              \
    X(MODULE_ORC_ADDRESSES, "module.arch.orc_unwind_ip")                                                     \
    X(MODULE_ORC_ENTRIES, "module.arch.orc_unwind")                                                          \
    X(TRACER_LIST, "ftrace_ops.list")                                                                        \
    X(TRACER_FLAGS, "ftrace_ops.flags")                                                                      \
    X(TRACER_CODE, "ftrace_ops.trampoline")                                                                  \
    X(TRACER_CODE_SIZE, "ftrace_ops.trampoline_size")                                                        \
    X(LATCH_TREES, "latch_tree_root.tree")                                                                   \
    X(BPF_START, "bpf_ksym.start")                                                                           \
    X(BPF_END, "bpf_ksym.end")                                                                               \
    X(BPF_NAME, "bpf_ksym.name")                                                                             \
    X(BPF_TREE_NODES, "bpf_ksym.tnode")                                                                      \
    X(TASK_LINK, "task_struct.tasks")                                                                        \
    X(TASK_THREAD_LINK, "task_struct.thread_node")                                                           \
    X(TASK_SIGNAL, "task_struct.signal")                                                                     \
    X(SIGNAL_THREADS, "signal_struct.thread_head")                                                           \
    X(TASK_STATE, "task_struct.__state task_struct.state")                                                   \
    X(TASK_ON_CPU, "task_struct.on_cpu")                                                                     \
    X(TASK_CPU, "task_struct.thread_info.cpu task_struct.cpu")                                               \
    X(TASK_LAST_RAN, "task_struct.se.exec_start")                                                            \
    X(TASK_IN_IOWAIT, "task_struct.in_iowait")                                                               \
    X(TASK_SAVED_SP, "task_struct.thread.sp task_struct.thread.cpu_context.sp")                              \
    X(TASK_FILES, "task_struct.files")                                                                       \
    X(QUEUE_CLOCK, "rq.clock")                                                                               \
    X(QUEUE_TASK_CLOCK, "rq.clock_task")                                                                     \
    X(QUEUE_IO_WAITERS, "rq.nr_iowait")                                                                      \
    X(FILES_TABLE, "files_struct.fdt")                                                                       \
    X(TABLE_SIZE, "fdtable.max_fds")                                                                         \
    X(TABLE_FILES, "fdtable.fd")                                                                             \
    X(FILE_INODE, "file.f_inode")                                                                            \
    X(INODE_MODE, "inode.i_mode")                                                                            \
    X(INODE_DEVICE, "inode.i_rdev")                                                                          \
    X(INODE_LOCKS, "inode.i_flctx")                                                                          \
    X(SUPER_NAME, "super_block.s_id")                                                                        \
    X(SUPER_DISK, "super_block.s_bdev")                                                                      \
    X(LOCKS_OF_WHOLE, "file_lock_context.flc_flock")                                                         \
    X(LOCKS_OF_RANGES, "file_lock_context.flc_posix")                                                        \
    X(FILE_LOCK_LINK, "file_lock.fl_list file_lock.c.flc_list")                                              \
    X(FILE_LOCK_PID, "file_lock.fl_pid file_lock.c.flc_pid")                                                 \
    X(PAGE_WAITER_PAGE, "wait_page_queue.folio wait_page_queue.page")                                        \
    X(PAGE_WAITER_TASK, "wait_page_queue.wait.private")                                                      \
    X(PAGE_WAITER_WAKER, "wait_page_queue.wait.func")                                                        \
    X(MUTEX_OWNER, "mutex.owner")                                                                            \
    X(MUTEX_WAITERS, "mutex.wait_list mutex.first_waiter")                                                   \
    X(MUTEX_WAITER_LINK, "mutex_waiter.list")                                                                \
    X(MUTEX_WAITER_TASK, "mutex_waiter.task")                                                                \
    X(RWSEM_OWNER, "rw_semaphore.owner")                                                                     \
    X(RWSEM_WAITERS, "rw_semaphore.wait_list rw_semaphore.first_waiter")                                     \
    X(RWSEM_WAITER_LINK, "rwsem_waiter.list")                                                                \
    X(RWSEM_WAITER_TASK, "rwsem_waiter.task")

enum vp_field {
#define VP_FIELD_NAME(name, spellings) VP_F_##name,
    VP_FIELDS(VP_FIELD_NAME)
#undef VP_FIELD_NAME
        VP_FIELD_COUNT
};

enum { VP_MAX_STRUCT = 64 * 1024 };

/* offset + size <= VP_MAX_STRUCT. All zero if absent. */
struct vp_place {
    uint32_t offset, size;
    uint32_t bits; /* the offset in bits; for an enumerator, its value */
    bool present;
};

struct vp_layout {
    struct vp_place of[VP_FIELD_COUNT];
};

void vp_layout_learn(struct vp_layout *layout, const struct vp_types *types);
/* `word` is the size of a pointer. */
bool vp_layout_from_btf(struct vp_layout *layout, const uint8_t *bytes, size_t length, unsigned word);
/* Borrows the descriptor, of an ELF file. */
bool vp_layout_from_dwarf(struct vp_layout *layout, int fd);
