/* parser.h: has ELF files parsed by a child process in a sandbox, since any user or container can supply
 * one and we often run as root. The child's answers are checked like any untrusted input. If it dies, another
 * takes its place, and the file that killed it counts as unreadable. */
#pragma once

#include "base/cursor.h"
#include "base/intern.h"
#include "object/object.h"

struct vp_parser;

/* One file that the child may be asked about. The caller sets the first five members. */
struct vp_parsed_file {
    int fd;                 /* borrowed; -1 if only copies of the file can be read */
    uint64_t start;         /* within the descriptor's file */
    struct vp_image *image; /* borrowed; its build id is replaced by the file's own */
    /* Opens candidate number `attempt` for a copy or a debug file, without parsing it; or gives -1. */
    int (*open_candidate)(void *context, const struct vp_debug_link *link, unsigned attempt);
    void *context;

    bool is_elf, killed_parser;
    uint32_t abi;
    struct vp_code_range code;
    uint64_t generation; /* of the child that has it open */
    struct vp_intern symbols;
};

struct vp_site_question {
    struct vp_parsed_file *file;
    uint64_t offset;
    enum vp_asked asked;
};

/* The rule is valid during the call, and the symbol until the file is closed. */
typedef void vp_site_visitor(void *context, size_t question, const struct vp_site *site);

struct vp_parser *vp_parser_new(void);
void vp_parser_free(struct vp_parser *parser);
/* What its children have used so far. */
uint64_t vp_parser_cpu_time(const struct vp_parser *parser);
/* Why some file could not be parsed, once for each such failure; otherwise NULL. */
const struct vp_err *vp_parser_take_failure(struct vp_parser *parser);

void vp_parser_open(struct vp_parser *parser, struct vp_parsed_file *file);
void vp_parser_close(struct vp_parser *parser, struct vp_parsed_file *file);
/* Answers every question. A call costs two context switches, so ask many at a time. */
void vp_parser_ask(struct vp_parser *parser, const struct vp_site_question *questions, size_t count,
                   vp_site_visitor *visit, void *context);
/* What vp_exports_encode gives for the file. It is valid until the next call. */
struct vp_cursor vp_parser_exports(struct vp_parser *parser, struct vp_parsed_file *file,
                                   const char *prefixes, bool also_local);
