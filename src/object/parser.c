#include "object/parser.h"

#include "base/child.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/sandbox.h"
#include "base/socket.h"
#include "object/parser_child.h"

enum { MAX_CHILDREN = 32, MAX_QUESTIONS = 256, MAX_CANDIDATES = 1 << 14, PATIENCE_SECONDS = 60 };
enum { MAX_SYMBOL_BYTES = 256 << 20 }; /* kept for one file */

struct vp_parser {
    struct vp_child child;
    uint64_t generation; /* how many children have been started */
    uint64_t past_cpu_time;
    int priority;
    struct vp_buffer request, answer;
    struct vp_err failure;
    bool has_failure;
};

struct vp_parser *vp_parser_new(void)
{
    return vp_new(struct vp_parser);
}

uint64_t vp_parser_cpu_time(const struct vp_parser *parser)
{
    return parser->past_cpu_time + vp_child_cpu_time(&parser->child);
}

static void stop(struct vp_parser *parser)
{
    if (!parser->child.pid)
        return;
    parser->past_cpu_time = vp_parser_cpu_time(parser);
    vp_fd_drop(&parser->child.link);
    vp_child_stop(&parser->child, SIGKILL);
}

void vp_parser_free(struct vp_parser *parser)
{
    if (!parser)
        return;
    stop(parser);
    vp_buffer_free(&parser->request);
    vp_buffer_free(&parser->answer);
    free(parser);
}

const struct vp_err *vp_parser_take_failure(struct vp_parser *parser)
{
    bool has_failure = parser->has_failure;
    parser->has_failure = false;
    return has_failure ? &parser->failure : NULL;
}

/* On a kernel without seccomp the child still has no privileges, and that must not cost all names. */
static bool confine(unsigned long allowed_ioctl, struct vp_err *err)
{
    (void)!vp_sandbox_enter(allowed_ioctl, err);
    return true;
}

static bool start(struct vp_parser *parser)
{
    struct vp_child_options options = {"the parser of ELF files", "virtprof-parser",       vp_parser_serve,
                                       .link_type = SOCK_STREAM,  .ignores_signals = true, .sandbox = confine,
                                       .death_signal = SIGKILL};
    if (!parser->child.pid && parser->generation < MAX_CHILDREN) {
        parser->generation++;
        parser->priority = INT32_MAX;
        if (vp_child_start(&parser->child, &options, &parser->failure))
            setsockopt(parser->child.link, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){PATIENCE_SECONDS, 0},
                       sizeof(struct timeval));
        else
            parser->has_failure |= parser->generation == 1;
    }
    /* We wait for the child, so on a busy machine it needs the priority that we have. */
    int priority = getpriority(PRIO_PROCESS, 0);
    if (parser->child.pid && priority != parser->priority)
        setpriority(PRIO_PROCESS, (id_t)parser->child.pid, parser->priority = priority);
    return parser->child.pid != 0;
}

/* The child can name only a file of the questions at hand, and gets only the candidates for that file. */
static void send_candidate(struct vp_parser *parser, struct vp_cursor *in,
                           const struct vp_site_question *questions, size_t count)
{
    uint64_t key = vp_cursor_uleb(in), attempt = vp_cursor_uleb(in);
    struct vp_debug_link link = {0};
    snprintf(link.name, sizeof link.name, "%s", vp_cursor_string(in));
    const struct vp_parsed_file *file = NULL;
    for (size_t i = 0; i < count && !strchr(link.name, '/'); i++)
        file = questions[i].file->image->serial == key ? questions[i].file : file;
    VP_CLOSED int fd = file ? file->open_candidate(file->context, &link, (unsigned)attempt) : -1;
    vp_send_fd(parser->child.link, fd);
}

static struct vp_cursor await_answer(struct vp_parser *parser, const struct vp_site_question *questions,
                                     size_t count)
{
    for (unsigned i = 0; i < MAX_CANDIDATES; i++) {
        struct vp_cursor in = vp_parser_receive(parser->child.link, &parser->answer);
        if (vp_cursor_u8(&in) != VP_PARSER_CANDIDATE)
            return in;
        send_candidate(parser, &in, questions, count);
    }
    return (struct vp_cursor){.bad = true};
}

/* A child may also have been killed from outside, so a file is blamed only if it ends a second one. */
static void fail(struct vp_parser *parser, struct vp_parsed_file *file, bool again)
{
    char how[64];
    stop(parser);
    file->killed_parser |= again;
    if (!again && parser->generation < MAX_CHILDREN)
        return;
    parser->has_failure = true;
    vp_err_set(&parser->failure, VP_E_CORRUPT, NULL, "%s names nothing more%s: its parser %s",
               file->image->path, parser->generation < MAX_CHILDREN ? "" : ", nor does any other file",
               vp_how_it_ended(how, parser->child.status));
}

/* Makes sure that the present child has the file. */
static bool try_to_open(struct vp_parser *parser, struct vp_parsed_file *file)
{
    if (file->generation == parser->generation)
        return true;
    struct vp_build_id *id = &file->image->build_id;
    vp_parser_begin(&parser->request, VP_PARSER_OPEN);
    vp_buffer_uleb(&parser->request, file->image->serial);
    vp_buffer_put(&parser->request, id, sizeof *id);
    vp_buffer_uleb(&parser->request, file->start);
    vp_buffer_string(&parser->request, file->image->path);
    if (!vp_parser_send(parser->child.link, &parser->request))
        return false;
    vp_send_fd(parser->child.link, file->fd);
    struct vp_cursor in = await_answer(parser, NULL, 0);
    const uint8_t *facts = vp_cursor_take(&in, 2 + sizeof *id);
    if (!facts || facts[0] >= VP_ABI_COUNT || facts[2] > VP_MAX_BUILD_ID)
        return false;
    if (file->generation == 0) {
        file->abi = facts[0];
        file->is_elf = facts[1];
        file->code.start = vp_cursor_uleb(&in);
        file->code.end = vp_cursor_uleb(&in);
        memcpy(id, facts + 2, sizeof *id);
    }
    file->generation = parser->generation;
    return true;
}

void vp_parser_open(struct vp_parser *parser, struct vp_parsed_file *file)
{
    for (int tries = 0; !file->killed_parser && start(parser) && !try_to_open(parser, file); tries++)
        fail(parser, file, tries > 0);
}

void vp_parser_close(struct vp_parser *parser, struct vp_parsed_file *file)
{
    vp_intern_free(&file->symbols);
    if (!parser->child.pid || file->generation != parser->generation)
        return;
    vp_parser_begin(&parser->request, VP_PARSER_CLOSE);
    vp_buffer_uleb(&parser->request, file->image->serial);
    vp_parser_send(parser->child.link, &parser->request);
}

/* Asks from number `first` on, up to a file that has killed a child. Returns how many were answered. */
static size_t try_to_ask(struct vp_parser *parser, const struct vp_site_question *questions, size_t first,
                         size_t count, vp_site_visitor *visit, void *context)
{
    questions += first;
    for (size_t i = 0; i < count; i++)
        if (questions[i].file->killed_parser)
            count = i;
        else if (!try_to_open(parser, questions[i].file))
            return 0;
    vp_parser_begin(&parser->request, VP_PARSER_ASK);
    for (size_t i = 0; i < count; i++) {
        vp_buffer_uleb(&parser->request, questions[i].file->image->serial);
        vp_buffer_uleb(&parser->request, questions[i].offset);
        vp_buffer_le(&parser->request, questions[i].asked, 1);
    }
    if (!vp_parser_send(parser->child.link, &parser->request))
        return 0;
    struct vp_cursor in = await_answer(parser, questions, count);
    for (size_t i = 0; i < count; i++) {
        struct vp_site site;
        struct vp_rule rule;
        struct vp_intern *symbols = &questions[i].file->symbols;
        if (!vp_site_decode(&in, &site, &rule) || symbols->arena.total > MAX_SYMBOL_BYTES)
            return i;
        site.symbol = site.symbol ? vp_intern_string(symbols, site.symbol) : NULL;
        visit(context, first + i, &site);
    }
    return count;
}

void vp_parser_ask(struct vp_parser *parser, const struct vp_site_question *questions, size_t count,
                   vp_site_visitor *visit, void *context)
{
    static const struct vp_site unreadable = {.why_no_rule = VP_END_NO_UNWIND_INFO,
                                              .unnamed = VP_UNNAMED_FILE_UNREADABLE};
    bool failed = false; /* since then, questions go one at a time to find the file at fault */
    for (size_t done = 0, answered; done < count; done += answered) {
        if (questions[done].file->killed_parser || !start(parser)) {
            visit(context, done, &unreadable);
            answered = 1;
            continue;
        }
        answered = try_to_ask(parser, questions, done,
                              failed ? 1 : VP_MIN(count - done, (size_t)MAX_QUESTIONS), visit, context);
        if (answered == 0)
            fail(parser, questions[done].file, failed);
        failed |= answered == 0;
    }
}

struct vp_cursor vp_parser_exports(struct vp_parser *parser, struct vp_parsed_file *file,
                                   const char *prefixes, bool also_local)
{
    for (int tries = 0; !file->killed_parser && start(parser); tries++) {
        if (try_to_open(parser, file)) {
            vp_parser_begin(&parser->request, VP_PARSER_EXPORTS);
            vp_buffer_uleb(&parser->request, file->image->serial);
            vp_buffer_le(&parser->request, also_local, 1);
            vp_buffer_string(&parser->request, prefixes);
            struct vp_cursor in = vp_parser_send(parser->child.link, &parser->request)
                                      ? await_answer(parser, NULL, 0)
                                      : (struct vp_cursor){.bad = true};
            if (!in.bad)
                return in;
        }
        fail(parser, file, tries > 0);
    }
    return (struct vp_cursor){.bad = true};
}
