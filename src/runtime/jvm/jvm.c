#include "runtime/jvm/jvm.h"

#include "runtime/jvm/frames.h"
#include "unwind/arch.h"

enum { MAX_DOUBLINGS = 8, FIRST_WITHOUT_ZEROS = 20 };

static const struct vp_jvm_cpu *const cpus[VP_ABI_COUNT] = {
    [VP_ABI_X86_64] = &vp_jvm_x86_64, [VP_ABI_ARM64] = &vp_jvm_arm64};

static void *open_jvm(const struct vp_binary *binary, char version[static VP_VERSION_TEXT])
{
    *version = 0;
    return vp_arch_of(binary->abi) && cpus[binary->abi] && vp_jvm_exports_tables(binary) ? (void *)binary
                                                                                         : NULL;
}

static void close_jvm(void *build)
{
    (void)build;
}

static void *attach(const void *build, uint64_t bias)
{
    const struct vp_binary *binary = build;
    struct vp_jvm_process *jvm = vp_new(struct vp_jvm_process);
    *jvm = (struct vp_jvm_process){binary, bias, vp_arch_of(binary->abi), cpus[binary->abi],
                                   .status = VP_END_RUNTIME_UNREADABLE};
    return jvm;
}

static void detach(void *state)
{
    VP_FREED struct vp_jvm_process *jvm = state;
    vp_jvm_forget_blobs(jvm);
    vp_vec_free(&jvm->codelets);
}

/* The JVM may be starting, or a guest's file may not be at hand yet: so it is tried again, ever less often.
 */
static void get_ready(struct vp_jvm_process *jvm, struct vp_memory *memory)
{
    if (jvm->status == VP_END_COMPLETE || jvm->patience > 0)
        return;
    jvm->patience = 1u << jvm->attempts;
    jvm->attempts += jvm->attempts < MAX_DOUBLINGS;
    jvm->status = vp_jvm_read_layout(jvm->binary, jvm->bias, memory, &jvm->layout);
    if (jvm->status != VP_END_COMPLETE)
        return;
    /* The heaps are made before the first stub. */
    jvm->call_stub_return = vp_jvm_read(jvm, memory, 0, VP_JVM_CALL_STUB_RETURN);
    uint64_t major = vp_jvm_read(jvm, memory, 0, VP_JVM_MAJOR_VERSION);
    /* In JDK 8, HotSpot had a version of its own. */
    jvm->avoids_zeros = major >= FIRST_WITHOUT_ZEROS && !vp_jvm_has(&jvm->layout, VP_JVM_ONLY_HEAP);
    if (!jvm->call_stub_return || !major || !vp_jvm_read_heaps(jvm, memory))
        jvm->status = VP_END_RUNTIME_UNREADABLE;
}

static uint64_t pc_of(const struct vp_registers *registers)
{
    return registers->value[vp_arch_of(registers->abi)->pc];
}

static bool step(void *state, struct vp_runtime_sample *sample, const struct vp_registers *frame,
                 bool interrupted, struct vp_registers *caller, enum vp_stack_end *end)
{
    struct vp_jvm_process *jvm = state;
    if (sample->in_own_file)
        return false;
    get_ready(jvm, &sample->memory);
    if (jvm->status == VP_END_COMPLETE && !vp_jvm_heap_at(jvm, pc_of(frame)))
        return false;
    /* Without the layout the walk ends here: compiled code keeps no frame pointer to go by. */
    *end = jvm->status == VP_END_COMPLETE ? vp_jvm_leave_frame(jvm, sample, frame, interrupted, caller)
                                          : jvm->status;
    return true;
}

static void name_frame(struct vp_jvm_process *jvm, struct vp_runtime_sample *sample, size_t number)
{
    struct vp_native_frame *native = &sample->native[number];
    struct vp_jvm_activity activity;
    vp_jvm_find_activity(jvm, sample, native->registers, native->address == pc_of(native->registers),
                         &activity);
    const struct vp_jvm_method *method = activity.method;
    if (activity.blob.tenure.since > sample->time || (method && method->tenure.since > sample->time))
        activity.kind = VP_JVM_GONE;
    switch (activity.kind) {
    case VP_JVM_IN_STUB:
        vp_jvm_name_stub(jvm, sample, native, &activity.blob);
        return;
    case VP_JVM_IN_NMETHOD:
        vp_jvm_add_compiled(jvm, sample, number, &activity.blob, activity.pc);
        break;
    case VP_JVM_INTERPRETING:
        vp_add_function(sample, number, method ? method->function : NULL,
                        method ? vp_function_line(method->function, activity.bytecode) : 0, false);
        break;
    case VP_JVM_GONE:
        vp_add_function(sample, number, NULL, 0, activity.blob.kind != VP_JVM_CODELETS);
        break;
    }
    native->fate = VP_REPLACED;
}

static enum vp_stack_end name(void *state, struct vp_runtime_sample *sample)
{
    struct vp_jvm_process *jvm = state;
    jvm->patience -= jvm->patience > 0;
    for (size_t i = 0; i < sample->depth; i++) {
        if (sample->native[i].frame.image)
            continue;
        if (jvm->status != VP_END_COMPLETE)
            return jvm->status;
        if (vp_jvm_heap_at(jvm, sample->native[i].address))
            name_frame(jvm, sample, i);
    }
    return sample->added.count < VP_MAX_RUNTIME_FRAMES ? VP_END_COMPLETE : VP_END_TOO_DEEP;
}

const struct vp_runtime vp_hotspot = {
    .title = "HotSpot",
    .marker = "gHotSpotVMStructs",
    .symbols = "gHotSpotVM " VP_JVM_STUB_LIST,
    .open = open_jvm,
    .close = close_jvm,
    .attach = attach,
    .detach = detach,
    .name = name,
    .step = step,
};
