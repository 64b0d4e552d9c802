#include "guest/xen/host.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "guest/guest.h"
#include "guest/xen/layout.h"
#include "guest/xen/stack.h"

enum { READS_PER_SAMPLE = 1 << 16, MAX_READ_DOMAINS = 32 };
#define PATIENCE (3 * VP_SECOND)

enum remark { SAID_NO_XEN = 1, SAID_MISMATCH = 2, SAID_TOO_MANY = 4, SAID_HVM = 8 };

struct domain {
    struct vp_xen_host *host;
    uint16_t id;
    uint32_t machine, vcpus;
    char release[65];
    struct vp_guest *reader; /* NULL until it is seen to run PV code */
};

struct cpu {
    uint64_t stack, vcpu; /* as last seen */
    const struct domain *domain;
    uint32_t vcpu_id;
};

struct vp_xen_host {
    struct vp_guest_common *guest;
    struct vp_build_id build_id;
    struct vp_hypervisor_image names;
    struct vp_xen_layout layout;
    bool frame_pointers;
    unsigned said, readers;
    uint64_t first_sample;

    VP_VEC(struct domain *) domains;
    struct cpu cpus[VP_MAX_VCPUS];
    char task_name[32];
    struct vp_snapshot of_domain;
};

static bool open_host(struct vp_guest_common *guest, void **state, struct vp_err *err)
{
    const struct vp_guest_options *options = &guest->options;
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    vp_elf_open_fd(&elf, options->hypervisor_fd);
    if (elf.abi && elf.abi != VP_ABI_X86_64)
        return vp_fail(err, VP_E_UNSUPPORTED, "run virtprof-agent in the domains",
                       "%s is not for x86-64, and Xen on Arm is not supported", options->hypervisor_path);
    VP_FREED char *list = vp_xen_list_symbols(&elf, options->hypervisor_path, err);
    if (!list)
        return false;
    struct vp_xen_host *host = *state = vp_new(struct vp_xen_host);
    host->guest = guest;
    host->build_id = elf.build_id;
    vp_xen_image_load(&host->names, list, &elf.build_id);
    vp_xen_layout_from_file(&host->layout, &elf);
    return true;
}

static void reset(void *state)
{
    struct vp_xen_host *host = state;
    host->layout.root = host->first_sample = 0;
    memset(host->cpus, 0, sizeof host->cpus);
    VP_EACH (domain, &host->domains) {
        vp_guest_free((*domain)->reader);
        (*domain)->reader = NULL;
    }
    host->readers = 0;
}

static void free_host(void *state)
{
    struct vp_xen_host *host = state;
    reset(host);
    VP_EACH (domain, &host->domains)
        free(*domain);
    vp_vec_free(&host->domains);
    vp_hypervisor_image_free(&host->names);
    free(host);
}

static uint64_t capture_version(const void *state, uint32_t number)
{
    const struct vp_xen_host *host = state;
    const struct cpu *cpu = &host->cpus[number % VP_MAX_VCPUS];
    const struct vp_guest *reader = cpu->domain ? cpu->domain->reader : NULL;
    return vp_hash_mix(vp_hash_mix(host->layout.root + cpu->stack, cpu->vcpu),
                       reader ? vp_guest_capture_version(reader, cpu->vcpu_id) : 0) |
           1;
}

static struct vp_test is_in_xen(struct vp_builder *b, enum vp_capture_input address)
{
    return vp_within(b, vp_input(address), vp_constant(VP_XEN_START), vp_constant(VP_XEN_SIZE));
}

/* Copies the pointer to the vCPU that the CPU runs, and Xen's own stack. Leaves the block unless the CPU runs
 * a PV domain's code. Returns the vCPU. */
static struct vp_operand write_xen_capture(const struct vp_xen_host *host, const struct cpu *cpu,
                                           struct vp_builder *b)
{
    unsigned done = vp_this_block(b);
    struct vp_operand xen =
        vp_step_variable(b, vp_constant(vp_guest_space(host->layout.root, VP_PAGING_4_LEVEL)));
    struct vp_operand current = vp_constant(cpu->stack + host->layout.current), sp = vp_input(VP_IN_SP);
    vp_step_copy(b, xen, current, vp_constant(sizeof(uint64_t)));
    vp_step_only_if(b, vp_flags_are(b, VP_VCPU_NESTED, 0));
    vp_write_mode_by_address(b); /* a PV kernel runs at the user's level */
    VP_IF (b, is_in_xen(b, VP_IN_PC)) {
        VP_IF (b, is_in_xen(b, VP_IN_SP)) {
            vp_write_only_if_held(b);
            struct vp_operand end = vp_plus(vp_step_mask(b, sp, -(uint64_t)VP_XEN_STACK), VP_XEN_STACK);
            if (host->guest->options.stacks)
                vp_step_copy(b, xen, sp, vp_step_subtract(b, end, sp));
        }
        vp_step_leave(b, done);
    }
    struct vp_operand vcpu = vp_step_load(b, xen, current, sizeof(uint64_t));
    VP_IF (b, vp_flags_are(b, VP_VCPU_USER, VP_VCPU_USER))
        vp_step_copy(b, xen, vcpu, vp_constant(VP_PAGE)); /* which has the kernel's page tables */
    return vcpu;
}

/* The domain's own program holds only while the CPU runs the vCPU that it ran at its last sample. */
static void write_capture(const void *state, uint32_t number, struct vp_builder *b)
{
    const struct vp_xen_host *host = state;
    const struct cpu *cpu = &host->cpus[number % VP_MAX_VCPUS];
    struct vp_stack_limits limits = vp_guest_stack_limits(&host->guest->options);
    VP_BLOCK (b) {
        unsigned done = vp_this_block(b);
        struct vp_operand vcpu = cpu->stack ? write_xen_capture(host, cpu, b) : vp_constant(0);
        if (cpu->domain && cpu->domain->reader) {
            VP_IF (b, vp_equal(vcpu, vp_constant(cpu->vcpu))) {
                vp_guest_write_capture(cpu->domain->reader, cpu->vcpu_id, b);
                vp_step_leave(b, done);
            }
        }
        vp_write_current_stack(b, &limits);
    }
}

static void say(struct vp_xen_host *host, enum remark remark, const char *text, const char *remedy)
{
    vp_guest_remark(host->guest, &host->said, remark, text, remedy);
}

static bool find_xen(struct vp_xen_host *host, const struct vp_vcpu_state *state, bool in_xen)
{
    struct vp_space space = {&host->guest->ram, state->page_root, state->paging};
    struct vp_build_id found = {0};
    if (state->paging == VP_PAGING_4_LEVEL && !(state->flags & VP_VCPU_NESTED))
        found = vp_xen_layout_build_id(&host->layout, &space);
    if (vp_build_id_equal(&found, &host->build_id)) {
        host->frame_pointers = vp_xen_has_frame_pointers(&host->names, &space);
        return vp_xen_layout_learn(&host->layout, &space);
    }
    /* With page-table isolation, a domain's tables map Xen's entry code and nothing after it. */
    struct vp_translation page;
    if (found.length > 0 || (in_xen && vp_space_translate(&space, host->layout.note, &page))) {
        vp_err_set(&host->guest->refusal, VP_E_USAGE, "give xen= the xen-syms of that very build",
                   "%s does not match the Xen that the guest runs: their build ids differ",
                   host->guest->options.hypervisor_path);
        if (!(state->flags & VP_VCPU_WARM_UP))
            say(host, SAID_MISMATCH, host->guest->refusal.cause, host->guest->refusal.remedy);
    } else if (state->time > host->first_sample + PATIENCE) {
        say(host, SAID_NO_XEN,
            "the xen= file has not been seen running; until it is, samples have only addresses",
            "if the guest is not a Xen host, leave xen= out");
    }
    return false;
}

static void describe(struct domain *domain)
{
    VP_FREED char *name = vp_format("dom%u", domain->id);
    struct vp_machine machine = {
        name, "xen", domain->release, "passive domain, seen from outside Xen", domain->vcpus, 0};
    vp_emit(&domain->host->guest->options.names,
            &(struct vp_event){.kind = VP_EVENT_MACHINE, .machine = domain->machine, .description = machine});
}

static struct domain *domain_with_id(struct vp_xen_host *host, uint16_t id)
{
    VP_EACH (domain, &host->domains)
        if ((*domain)->id == id)
            return *domain;
    if (host->domains.count == VP_MAX_INNER_MACHINES) {
        say(host, SAID_TOO_MANY, "it has too many domains: the rest count as the host's", "");
        return NULL;
    }
    struct domain *domain = vp_new(struct domain);
    *domain = (struct domain){.host = host, .id = id, .machine = (uint32_t)host->domains.count + 1};
    return vp_vec_push(&host->domains, domain);
}

/* Xen numbers its CPUs in the order in which the firmware lists them; a stack in use has the last word. */
static void follow_cpu(struct vp_xen_host *host, struct cpu *cpu, const struct vp_vcpu_state *state,
                       const struct vp_stack_window *copied, bool in_xen)
{
    struct vp_space own = {&host->guest->ram, host->layout.root, VP_PAGING_4_LEVEL};
    uint64_t sp = in_xen ? state->registers.value[vp_arch_of(state->registers.abi)->sp] : 0;
    if (vp_is_xen_address(sp) && !(state->flags & VP_VCPU_NESTED))
        cpu->stack = (sp - 1) / VP_XEN_STACK * VP_XEN_STACK;
    else if (!cpu->stack)
        cpu->stack = vp_xen_stack_of(&host->layout, &own, state->vcpu);
    uint16_t id;
    cpu->domain = NULL;
    if (!vp_stack_read(copied, cpu->stack + host->layout.current, 8, &cpu->vcpu) ||
        !vp_xen_identify(&host->layout, &own, cpu->vcpu, &id, &cpu->vcpu_id) ||
        id >= VP_XEN_FIRST_SPECIAL_DOMAIN || cpu->vcpu_id >= VP_MAX_VCPUS)
        return;
    struct domain *domain = domain_with_id(host, id);
    if (domain && cpu->vcpu_id >= domain->vcpus) {
        domain->vcpus = cpu->vcpu_id + 1;
        describe(domain);
    }
    cpu->domain = domain;
}

static void pass_note_on(void *context, const char *text, const char *remedy)
{
    const struct domain *domain = context;
    VP_FREED char *whole = vp_format("dom%u: %s", domain->id, text);
    domain->host->guest->options.note(domain->host->guest->options.context, whole, remedy);
}

static bool has_reader(struct vp_xen_host *host, struct domain *domain)
{
    if (domain->reader || host->readers == MAX_READ_DOMAINS)
        return domain->reader != NULL;
    struct vp_guest_options options = {.memory = host->guest->options.memory,
                                       .finder = host->guest->options.finder,
                                       .kernel_fd = domain->id == 0 ? host->guest->options.kernel_fd : -1,
                                       .kernel_path = host->guest->options.kernel_path,
                                       .stacks = host->guest->options.stacks,
                                       .stack_limit = host->guest->options.stack_limit,
                                       .names = host->guest->options.names,
                                       .programs = host->guest->options.programs,
                                       .note = host->guest->options.note ? pass_note_on : NULL,
                                       .context = domain};
    struct vp_err err;
    if (!(domain->reader = vp_guest_open(host->guest->systems, &options, &err))) {
        say(host, SAID_MISMATCH, err.cause, err.remedy);
        options.kernel_fd = -1;
        domain->reader = vp_guest_open(host->guest->systems, &options, &err);
    }
    host->readers++;
    return domain->reader != NULL;
}

/* A PV process has tables of its own, which lack the kernel. In the vCPU, the number of their frame is
 * followed by that of the kernel's. */
static uint64_t kernel_root(const struct vp_stack_window *copied, uint64_t vcpu, uint64_t user_root)
{
    uint64_t frame;
    for (uint64_t at = vcpu; at - vcpu < VP_PAGE && vp_stack_read(copied, at, 8, &frame); at += 8)
        if (frame == user_root / VP_PAGE && vp_stack_read(copied, at + 8, 8, &frame))
            return frame * VP_PAGE;
    return user_root;
}

/* A PV domain's page tables hold the machine's addresses, so it reads like a guest of its own. */
static void resolve_in_domain(struct vp_xen_host *host, const struct cpu *cpu, struct domain *domain,
                              const struct vp_moment *moment, struct vp_sample *out)
{
    const struct vp_snapshot *snapshot = moment->snapshot;
    struct vp_vcpu_state *state = &host->of_domain.state;
    memcpy(&host->of_domain, snapshot, VP_MIN(vp_snapshot_size(snapshot), sizeof *snapshot));
    state->vcpu = cpu->vcpu_id;
    state->cpu_hint = 0;
    if (state->flags & VP_VCPU_USER)
        state->page_root = kernel_root(moment->copied, cpu->vcpu, state->page_root);
    vp_guest_resolve(domain->reader, &host->of_domain, out);
    if (strcmp(domain->release, vp_guest_release(domain->reader)) != 0) {
        snprintf(domain->release, sizeof domain->release, "%s", vp_guest_release(domain->reader));
        describe(domain);
    }
    for (size_t i = 0; i < out->depth; i++)
        vp_vec_push(&host->guest->frames, out->frames[i]);
}

static enum vp_stack_end resolve_in_xen(struct vp_xen_host *host, const struct cpu *cpu,
                                        const struct vp_vcpu_state *state,
                                        const struct vp_stack_window *copied)
{
    struct vp_space own = {&host->guest->ram, host->layout.root, VP_PAGING_4_LEVEL};
    struct vp_xen_walk walk = {&host->names, &own, copied, cpu->stack + host->layout.registers,
                               host->frame_pointers};
    if (host->guest->options.stacks && (state->flags & VP_VCPU_HELD) && !(state->flags & VP_VCPU_HALTED))
        return vp_xen_unwind(&walk, &state->registers, &host->guest->frames);
    vp_vec_push(
        &host->guest->frames,
        vp_hypervisor_frame(&host->names, state->registers.value[vp_arch_of(state->registers.abi)->pc], 0));
    return host->guest->options.stacks ? VP_END_GUEST_NOT_HELD : VP_END_NOT_RECORDED;
}

/* An emulator may be caught halfway through that instruction. */
static bool is_entering_domain(const struct vp_xen_host *host, uint64_t pc)
{
    const struct vp_symbol *symbol = vp_symbols_find(&host->names.symbols, pc);
    return symbol &&
           (strcmp(symbol->name, "svm_asm_do_resume") == 0 || strcmp(symbol->name, "svm_stgi_label") == 0);
}

static void resolve(void *context, const struct vp_moment *moment, struct vp_sample *out)
{
    struct vp_xen_host *host = context;
    const struct vp_vcpu_state *state = moment->state;
    const struct vp_stack_window *copied = moment->copied;
    uint64_t pc = moment->pc;
    bool nested = (state->flags & VP_VCPU_NESTED) && !is_entering_domain(host, pc);
    bool in_xen = vp_is_xen_address(pc) && !nested;
    struct cpu *cpu = &host->cpus[state->vcpu % VP_MAX_VCPUS];
    vp_ram_start(&host->guest->ram, &host->guest->options.memory, READS_PER_SAMPLE);
    host->first_sample = host->first_sample ? host->first_sample : state->time;
    bool known = host->layout.root || find_xen(host, state, in_xen);
    if (known)
        follow_cpu(host, cpu, state, copied, in_xen);
    struct domain *domain = cpu->domain ? host->domains.at[cpu->domain->machine - 1] : NULL;

    snprintf(host->task_name, sizeof host->task_name, "[vcpu %" PRIu32 "]",
             domain ? cpu->vcpu_id : state->vcpu);
    *out = (struct vp_sample){.time = state->time,
                              .weight = state->weight,
                              .cpu = domain ? cpu->vcpu_id : state->vcpu,
                              .mode = in_xen                        ? VP_MODE_HYPERVISOR
                                      : state->flags & VP_VCPU_USER ? VP_MODE_USER
                                                                    : VP_MODE_KERNEL,
                              .end = host->guest->options.stacks ? VP_END_GUEST_UNKNOWN : VP_END_NOT_RECORDED,
                              .task = {VP_NO_TASK, VP_NO_TASK, host->task_name, host->task_name, ""}};
    if (in_xen && known) {
        out->end = resolve_in_xen(host, cpu, state, copied);
    } else if (domain && !nested && has_reader(host, domain)) {
        resolve_in_domain(host, cpu, domain, moment, out);
    } else {
        if (nested)
            say(host, SAID_HVM, "a PVH or HVM domain's own code has no names from outside Xen",
                "run virtprof in dom0, with --guest xen:DOMAIN");
        vp_vec_push(&host->guest->frames,
                    (struct vp_frame){.address = pc,
                                      .mode = out->mode,
                                      .unnamed = nested  ? VP_UNNAMED_NESTED_GUEST
                                                 : known ? VP_UNNAMED_GUEST_KERNEL_UNKNOWN
                                                         : VP_UNNAMED_HYPERVISOR_UNKNOWN});
    }
    out->machine = domain ? domain->machine : 0;
    VP_EACH (frame, &host->guest->frames)
        frame->machine = out->machine;
    out->frames = host->guest->frames.at;
    out->depth = host->guest->frames.count;
    if (!domain && (state->flags & VP_VCPU_HALTED)) {
        out->mode = VP_MODE_IDLE;
        out->task = vp_standstill_task(VP_MODE_IDLE);
        out->end = VP_END_COMPLETE;
    }
}

/* Other systems put their own code in the rest of Xen's range. */
static bool owns(enum vp_abi abi, uint64_t address)
{
    return abi == VP_ABI_X86_64 && address >> 32 == 0xffff82d0;
}

static bool enters_linux_at(const char *symbol)
{
    return vp_starts_with(symbol, "xen_asm_") || vp_starts_with(symbol, "xen_entry_");
}

static bool is_oprofile_image(const char *name)
{
    return vp_starts_with(name, "xen-syms") || vp_ends_with(name, "-xen") ||
           vp_ends_with(name, "xen-unknown");
}

static const struct vp_hypervisor_facts facts = {
    .name = "xen",
    .file = "xen-syms",
    .image = VP_XEN_IMAGE,
    .note = "the guest is a Xen host: without Xen's symbols, its domains cannot be told apart",
    .remedy = "add xen=FILE, its xen-syms, to --guest",
    .owns = owns,
    .enters_linux_at = enters_linux_at,
    .is_oprofile_image = is_oprofile_image,
};

const struct vp_guest_system vp_xen_system = {
    .open = open_host,
    .resolve = resolve,
    .free = free_host,
    .reset = reset,
    .write_capture = write_capture,
    .capture_version = capture_version,
    .hypervisor = &facts,
};
