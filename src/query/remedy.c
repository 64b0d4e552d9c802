#include "query/remedy.h"

#include "base/text.h"

enum situation {
    IMPORTED = 1,
    IMPORTED_NAMES = 2, /* from a format that has no addresses to look up */
    STACKS_BY_BPF = 4,
    KVM_GUEST = 8,
    PAUSED_GUEST = 16,
    BY_AGENT = 32,
    LISTED = 64,
    NO_BUILD_ID = 128,
    FROM_OUTSIDE = KVM_GUEST | PAUSED_GUEST,
};

#define LOST(cause) VP_PART_LOST, VP_LOSS_##cause
#define UNNAMED(cause) VP_PART_UNNAMED, VP_UNNAMED_##cause
#define END(cause) VP_PART_STACKS, VP_END_##cause

#define RECORD_INSIDE "run virtprof record in the guest, since the agent uses no BPF"

/* Where the ledger's own remedy would not work. The first row that has one of the situations applies. */
static const struct exception {
    uint8_t part, cause, situations;
    const char *remedy;
} exceptions[] = {
    {LOST(RING_FULL), IMPORTED, "record it again at a lower rate, or with a larger buffer"},
    {LOST(RING_FULL), BY_AGENT, "lower -F or --stack-size"},
    {LOST(RING_FULL), KVM_GUEST, VP_LOWER_RATE " or --stack-size"},
    {LOST(THROTTLED), IMPORTED, "record it again at a lower rate"},
    {LOST(THROTTLED), BY_AGENT, "lower -F, or raise the guest's sysctl kernel.perf_event_max_sample_rate"},
    {LOST(READER_BEHIND), KVM_GUEST, VP_LOWER_RATE},
    {LOST(UNSAMPLED), KVM_GUEST, VP_LOWER_RATE ", which the host's timer did not keep"},
    {LOST(UNSAMPLED), BY_AGENT, "lower -F, which the guest's timer did not keep"},

    {UNNAMED(NO_SYMBOL), IMPORTED, "give --symbols DIR with the file's debug file, or an unstripped copy"},
    {UNNAMED(NO_SYMBOL), NO_BUILD_ID,
     "record again with an unstripped file, since this one has no build id to find its symbols by"},
    {UNNAMED(FILE_UNREADABLE), IMPORTED,
     "give --symbols DIR with the files that were recorded, or set DEBUGINFOD_URLS"},
    {UNNAMED(FILE_UNREADABLE), NO_BUILD_ID, "keep the file in place while recording, and readable"},
    {UNNAMED(NOT_IN_GUEST_MEMORY), NO_BUILD_ID, "add disk=IMAGE or root=DIR to --guest"},
    {UNNAMED(SYMBOLS_DAMAGED), NO_BUILD_ID, "record again with a sound copy"},
    {UNNAMED(IN_GUEST), BY_AGENT, "run virtprof record --all-guests inside this guest"},
    {UNNAMED(GUEST_READ_LATE), KVM_GUEST, VP_LOWER_RATE},
    {UNNAMED(NOT_IMPORTED), IMPORTED_NAMES,
     "make the file again, where the tool that wrote it has the symbols"},

    {END(NO_UNWIND_INFO), IMPORTED,
     "if its binaries are not here, give --symbols DIR with them; otherwise build them with unwind tables"},
    {END(NO_MAPPING), IMPORTED, "record with virtprof record, or perf record --call-graph dwarf"},
    {END(COPY_TOO_SHORT), LISTED, VP_NO_REMEDY},
    {END(COPY_TOO_SHORT), IMPORTED, "record it again with perf record --call-graph dwarf,65528"},
    {END(COPY_TOO_SHORT), STACKS_BY_BPF,
     "raise --stack-size, up to 4M, and --buffer-size to over twice that"},
    {END(COPY_TOO_SHORT), FROM_OUTSIDE, "raise --stack-size; 512K is the most in a guest"},
    {END(COPY_TOO_SHORT), BY_AGENT, "raise --stack-size to 64K; for more, " RECORD_INSIDE},
    {END(OTHER_STACK), IMPORTED, "record with virtprof record, where BPF is allowed"},
    {END(OTHER_STACK), LISTED | STACKS_BY_BPF | FROM_OUTSIDE, VP_NO_REMEDY},
    {END(OTHER_STACK), BY_AGENT, RECORD_INSIDE},
    {END(RUNTIME_NOT_COPIED), LISTED, "try again"},
    {END(RUNTIME_NOT_COPIED), IMPORTED, "record with virtprof record, where BPF is allowed"},
    {END(RUNTIME_NOT_COPIED), STACKS_BY_BPF | FROM_OUTSIDE, VP_BY_CHANCE " as a process starts"},
    {END(RUNTIME_NOT_COPIED), BY_AGENT, RECORD_INSIDE},
    {END(GUEST_NOT_HELD), KVM_GUEST, "run virtprof-agent in the guest"},
    {END(NO_VCPU_STATE), LISTED, "leave out --no-hold and --no-bpf, or run virtprof stacks -p in the guest"},
    {END(TASK_MOVED), LISTED, "try again"},
};

static unsigned situations_of(const struct vp_machine *machine)
{
    const char *method = machine->method;
    if (vp_starts_with(method, "imported "))
        return strstr(method, "folded") || strstr(method, "pprof") || strstr(method, "perf script")
                   ? IMPORTED | IMPORTED_NAMES
                   : IMPORTED;
    switch (vp_machine_sampling(machine)) {
    case VP_SAMPLED_AS_HOST:
        return strcmp(method, VP_METHOD_STACKS_BY_BPF) == 0 ? STACKS_BY_BPF : 0;
    case VP_SAMPLED_ON_HOST_EVENTS:
        return KVM_GUEST;
    case VP_SAMPLED_BY_PAUSES:
        return PAUSED_GUEST;
    case VP_SAMPLED_FROM_INSIDE:
        return BY_AGENT;
    default:
        return IMPORTED;
    }
}

static const char *remedy_in(unsigned situations, enum vp_part part, unsigned cause)
{
    for (const struct exception *row = exceptions; row < exceptions + VP_COUNT(exceptions); row++)
        if (row->part == part && row->cause == cause && (row->situations & situations))
            return row->remedy;
    return vp_part_reason(part, cause)->remedy;
}

/* A stack also ends as guest_unknown wherever one of these leaves its sample unnamed. */
static unsigned why_guest_is_unknown(const struct vp_counts *counts)
{
    static const uint8_t causes[] = {
        VP_UNNAMED_GUEST_KERNEL_UNKNOWN, VP_UNNAMED_GUEST_LAYOUT_UNKNOWN, VP_UNNAMED_GUEST_CORRUPT,
        VP_UNNAMED_GUEST_UNREADABLE,     VP_UNNAMED_NESTED_GUEST,         VP_UNNAMED_GUEST_READ_LATE,
        VP_UNNAMED_GUEST_ADDRESS_ONLY,   VP_UNNAMED_HYPERVISOR_UNKNOWN,
    };
    const uint64_t *unnamed = counts->by_cause[VP_PART_UNNAMED];
    unsigned best = causes[0];
    for (size_t i = 1; i < VP_COUNT(causes); i++)
        best = unnamed[causes[i]] > unnamed[best] ? causes[i] : best;
    return unnamed[best] > counts->by_cause[VP_PART_STACKS][VP_END_GUEST_UNKNOWN] / 2 ? best : VP_NAMED;
}

const char *vp_remedy(const struct vp_machine *machine, const struct vp_counts *counts, enum vp_part part,
                      unsigned cause)
{
    unsigned situations = situations_of(machine);
    if (part == VP_PART_STACKS && cause == VP_END_GUEST_UNKNOWN && why_guest_is_unknown(counts) != VP_NAMED)
        return remedy_in(situations, VP_PART_UNNAMED, why_guest_is_unknown(counts));
    if (part == VP_PART_UNNAMED && cause < VP_UNNAMED_COUNT &&
        counts->without_build_id[cause] > counts->by_cause[part][cause] / 2)
        situations |= NO_BUILD_ID;
    return remedy_in(situations, part, cause);
}

const char *vp_listed_stack_remedy(const struct vp_machine *machine, unsigned end)
{
    return remedy_in(situations_of(machine) | LISTED, VP_PART_STACKS, end);
}
