/* messages.h: what passes between a guest's probe and its sandboxed reader. Both are forks of one
 * process, so structs go as they are. The probe checks all that it receives. */
#pragma once

#include <limits.h>

#include "relay/hypervisor.h"
#include "stream/sample.h"

/* Probe to reader, on a stream: a header, then its payload. */
enum vp_message_kind {
    VP_MESSAGE_SNAPSHOT,   /* struct vp_snapshot, cut to size */
    VP_MESSAGE_LOST,       /* struct vp_lost */
    VP_MESSAGE_COST,       /* struct vp_cost */
    VP_MESSAGE_NOTE,       /* two strings */
    VP_MESSAGE_MACHINE,    /* struct vp_message_machine */
    VP_MESSAGE_COUNTED,    /* several struct vp_counted, each cut to size */
    VP_MESSAGE_STANDSTILL, /* struct vp_standstill, for the next snapshot */
    VP_MESSAGE_STARTED,
    VP_MESSAGE_RESET,
    VP_MESSAGE_WARMED_UP, /* to be answered with VP_REQUEST_READY */
};

struct vp_message_header {
    uint32_t kind, length;
};

struct vp_message_machine {
    char method[96];
    uint32_t vcpus, absent_vcpus, memory_handle;
    struct vp_ram_map ram;
};

/* Reader to probe, one packet each. */
enum { VP_MAX_REQUESTED_READ = 32768 };

struct vp_request {
    /* VP_REQUEST_MEMORY is answered as a file request is, with the descriptor for a mapper. */
    enum {
        VP_REQUEST_PROGRAM,
        VP_REQUEST_PROCESS_PROGRAM,
        VP_REQUEST_READ,
        VP_REQUEST_READY,
        VP_REQUEST_MEMORY
    } kind;
    union {
        struct {
            uint32_t vcpu;
            struct vp_capture_program program;
        } capture;
        struct {
            uint64_t key;
            struct vp_process_program program; /* one without steps removes it */
        } process;
        struct {
            uint64_t address;
            uint32_t length;
        } read; /* answered with a status byte, then the bytes if that is 1 */
        struct {
            struct vp_err refusal; /* VP_E_NONE if there is none */
            uint8_t in_vain;       /* no kernel was found, but further snapshots may show one */
        } ready;
    };
};

/* On a socket of its own, as it may be slow. Answered with one byte, and a descriptor if there is one. */
struct vp_file_request {
    struct vp_build_id build_id;
    uint32_t attempt;
    char path[PATH_MAX];
};
