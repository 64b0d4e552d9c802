/* ocount: counts events, for a command, processes, threads, CPUs or the system. */
#include <inttypes.h>
#include <signal.h>

#include "base/child.h"
#include "base/clock.h"
#include "base/file.h"
#include "compat/oprofile/events.h"
#include "perfabi/counting.h"
#include "record/workload.h"

#define STEP (100 * VP_MILLISECOND)

/* One row of the table. */
struct row {
    const char *name;
    struct vp_counted_event *counting;
    uint32_t tid, cpu; /* VP_NO_CPU for either: all */
    struct vp_count printed;
};

struct ocount {
    op_words events;
    const char *pids, *tids, *cpu_list, *output, *subject;
    bool system_wide, by_thread, by_cpu, brief;
    uint64_t interval, intervals;
    char **command;
    struct vp_cpuset cpus;
    vp_ids threads;
    VP_VEC(struct row) rows;
    struct vp_workload workload;
    struct vp_output file;
    FILE *out;
};

static bool parse_interval(struct ocount *ocount, char *text)
{
    const char *length = strsep(&text, ":");
    if (!vp_parse_duration(length, VP_MILLISECOND, &ocount->interval) || ocount->interval == 0 ||
        (text && !vp_parse_number(text, 1, UINT64_MAX, &ocount->intervals)))
        return false;
    ocount->interval = VP_MAX((ocount->interval + STEP / 2) / STEP, 1u) * STEP;
    return true;
}

/* -1: go on. */
static int parse(struct ocount *ocount, int argc, char **argv)
{
    static const struct option options[] = {
        {"system-wide", 0, 0, 's'},   {"process-list", 1, 0, 'p'}, {"thread-list", 1, 0, 'r'},
        {"cpu-list", 1, 0, 'C'},      {"events", 1, 0, 'e'},       {"separate-thread", 0, 0, 't'},
        {"separate-cpu", 0, 0, 'c'},  {"output-file", 1, 0, 'f'},  {"brief-format", 0, 0, 'b'},
        {"time-interval", 1, 0, 'i'}, {"verbose", 0, 0, 'V'},      {"version", 0, 0, 'v'},
        {"help", 0, 0, 'h'},          {"usage", 0, 0, 'u'},        {0}};
    for (int letter; (letter = op_next_option(argc, argv, "+sp:r:C:e:tcf:bi:Vvhu", options)) != -1;) {
        const char **text = letter == 'p'   ? &ocount->pids
                            : letter == 'r' ? &ocount->tids
                            : letter == 'C' ? &ocount->cpu_list
                            : letter == 'f' ? &ocount->output
                                            : NULL;
        bool *flag = letter == 's'   ? &ocount->system_wide
                     : letter == 't' ? &ocount->by_thread
                     : letter == 'c' ? &ocount->by_cpu
                     : letter == 'b' ? &ocount->brief
                                     : NULL;
        if (text)
            *text = optarg;
        else if (flag)
            *flag = true;
        else if (letter == 'e')
            op_split(&ocount->events, optarg);
        else if (letter == 'i' && !parse_interval(ocount, optarg))
            return op_error("--time-interval takes MILLISECONDS[:TIMES]");
        else if (letter == 'v')
            return op_print_version(stdout);
        else if (strchr("hu?", letter))
            return letter == '?' ? op_print_usage() : op_print_help(stdout);
    }
    ocount->command = argv[optind] ? argv + optind : NULL;
    if (ocount->system_wide + !!ocount->pids + !!ocount->tids + !!ocount->cpu_list + !!ocount->command != 1)
        return op_print_usage();
    if (ocount->by_thread ? !ocount->pids && !ocount->tids
                          : ocount->by_cpu && !ocount->system_wide && !ocount->cpu_list)
        return op_error("--separate-thread goes with -p or -r, and --separate-cpu with -s or -C");
    return -1;
}

static bool find_threads(struct ocount *ocount, struct vp_err *err)
{
    VP_FREED op_words ids = {0};
    op_split(&ids, ocount->pids ? ocount->pids : ocount->tids);
    const char *missing = ids.count ? NULL : "";
    VP_EACH (word, &ids) {
        uint64_t id;
        if (!vp_parse_number(*word, 1, INT32_MAX, &id) ||
            !vp_proc_status((uint32_t)id, (uint32_t)id, &(struct vp_proc_status){0}))
            missing = *word;
        else if (ocount->pids)
            vp_proc_threads((uint32_t)id, &ocount->threads);
        else
            vp_vec_push(&ocount->threads, (uint32_t)id);
    }
    ocount->subject = op_keep("the following specified %s: %s", ocount->pids ? "processes" : "threads",
                              ocount->pids ? ocount->pids : ocount->tids);
    return !missing || vp_fail(err, VP_E_GONE, NULL, "there is no process or thread \"%s\"", missing);
}

static bool find_target(struct ocount *ocount, struct vp_err *err)
{
    vp_cpuset_online(&ocount->cpus);
    if (ocount->pids || ocount->tids)
        return find_threads(ocount, err);
    if (ocount->command) {
        VP_FREED char *real = strchr(ocount->command[0], '/') ? vp_real_path(ocount->command[0]) : NULL;
        ocount->subject = op_keep("%s", real ? real : ocount->command[0]);
        return vp_workload_fork(&ocount->workload, ocount->command, NULL, err) &&
               vp_vec_push(&ocount->threads, (uint32_t)ocount->workload.child.pid);
    }
    ocount->subject = ocount->cpu_list ? op_keep("the following specified CPU(s): %s", ocount->cpu_list)
                                       : "the whole system";
    return !ocount->cpu_list || vp_cpuset_parse(ocount->cpu_list, &ocount->cpus) ||
           vp_fail(err, VP_E_USAGE, "write them as in 2,4-7", "\"%s\" is not a list of CPUs",
                   ocount->cpu_list);
}

/* A count has no honest stand-in, so an event that the CPU lacks is an error. */
static bool add_rows(struct ocount *ocount, const char *spec, vp_ids threads, struct vp_err *err)
{
    struct op_event event;
    if (!op_event_parse(spec, false, &event, err))
        return false;
    event.count = 1;
    struct vp_count_target target = {threads, ocount->cpu_list ? &ocount->cpus : NULL, ocount->by_cpu,
                                     ocount->command != NULL};
    struct row row = {op_keep("%s%s", event.name, strchrnul(spec, ':')), vp_new(struct vp_counted_event),
                      ocount->by_thread ? threads.at[0] : VP_NO_CPU, VP_NO_CPU, .printed = {0}};
    for (uint32_t cpu = 0; cpu < (ocount->by_cpu ? VP_MAX_CPUS : 1); cpu++) {
        row.cpu = ocount->by_cpu ? cpu : VP_NO_CPU;
        if (!ocount->by_cpu || vp_cpuset_has(&ocount->cpus, cpu))
            vp_vec_push(&ocount->rows, row);
    }
    return vp_counted_event_open(row.counting, op_event_for_recorder(&event), &target, err) &&
           (row.counting->proof.verdict == VP_EVENT_WORKS ||
            op_event_refuse(&event, row.counting->proof.fault, err));
}

static bool open_events(struct ocount *ocount, struct vp_err *err)
{
    vp_raise_file_limit();
    if (ocount->events.count == 0)
        vp_vec_push(&ocount->events, op_default_event_name());
    VP_EACH (spec, &ocount->events)
        for (size_t i = 0; i < (ocount->by_thread ? ocount->threads.count : 1); i++)
            if (!add_rows(ocount, *spec,
                          ocount->by_thread ? (vp_ids){ocount->threads.at + i, 1, 1} : ocount->threads, err))
                return false;
    return true;
}

static void put_with_commas(char out[static 32], uint64_t number)
{
    char digits[24];
    for (int length = snprintf(digits, sizeof digits, "%" PRIu64, number), i = 0; i <= length; i++) {
        if (i > 0 && i < length && (length - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
}

static void print_heading(const struct ocount *ocount, uint64_t elapsed, bool scaled)
{
    uint64_t seconds = elapsed / VP_SECOND;
    if (ocount->interval)
        fprintf(ocount->out,
                ocount->brief ? "timestamp,%lld\n" : "\nCurrent time (seconds since epoch): %lld\n",
                (long long)time(NULL));
    if (ocount->brief)
        return;
    fputs("\nEvents were actively counted for ", ocount->out);
    if (seconds >= 60)
        fprintf(ocount->out, "%" PRIu64 " minutes and %" PRIu64 " seconds.\n", seconds / 60, seconds % 60);
    else if (seconds >= 1)
        fprintf(ocount->out, "%.1f seconds.\n", vp_seconds(elapsed));
    else
        fprintf(ocount->out, "%" PRIu64 " nanoseconds.\n", elapsed);
    VP_FREED char *subject = vp_text_printable(ocount->subject);
    fprintf(ocount->out, "Event counts (%s) for %s:\n\t%-24s%-*s%-25s%s\n", scaled ? "scaled" : "actual",
            subject, "Event", ocount->by_cpu || ocount->by_thread ? 12 : 0,
            ocount->by_cpu      ? "CPU"
            : ocount->by_thread ? "Task ID"
                                : "",
            "Count", "% time counted");
}

static void print_counts(struct ocount *ocount, uint64_t elapsed)
{
    VP_FREED struct vp_count *added = vp_alloc(ocount->rows.count, sizeof *added);
    bool scaled = false;
    for (size_t i = 0; i < ocount->rows.count; i++) {
        struct row *row = &ocount->rows.at[i];
        struct vp_count now = vp_counted_event_read(row->counting, row->cpu);
        added[i] = (struct vp_count){now.value - row->printed.value, now.enabled - row->printed.enabled,
                                     now.running - row->printed.running};
        scaled |= added[i].running < added[i].enabled;
        row->printed = now;
    }
    print_heading(ocount, elapsed, scaled);
    for (size_t i = 0; i < ocount->rows.count; i++) {
        const struct row *row = &ocount->rows.at[i];
        double part =
            added[i].running < added[i].enabled ? (double)added[i].running / (double)added[i].enabled : 1;
        uint64_t count = part > 0 && part < 1 ? (uint64_t)((double)added[i].value / part) : added[i].value;
        uint32_t id = VP_MIN(row->tid, row->cpu);
        char text[32];
        put_with_commas(text, count);
        if (ocount->brief)
            fprintf(ocount->out, "%s%s,%" PRIu64 ",%.2f\n",
                    id == VP_NO_CPU ? "" : op_keep("%" PRIu32 ",", id), row->name, count, 100 * part);
        else
            fprintf(ocount->out, "\t%-23s %s%-25s%.2f\n", row->name,
                    id == VP_NO_CPU ? "" : op_keep("%-12" PRIu32, id), text, 100 * part);
    }
    fflush(ocount->out);
}

static bool is_over(struct ocount *ocount)
{
    struct vp_proc_status status;
    if (ocount->command)
        return vp_workload_ended(&ocount->workload, false);
    VP_EACH (thread, &ocount->threads)
        if (vp_proc_status(*thread, *thread, &status) && status.state != 'Z')
            return false;
    return ocount->threads.count > 0;
}

static bool count(struct ocount *ocount, struct vp_err *err)
{
    sigset_t signals = vp_block_signals((int[]){SIGINT, SIGTERM, SIGCHLD, 0});
    if (ocount->command && !vp_workload_release(&ocount->workload, err))
        return false;
    VP_EACH (row, &ocount->rows)
        if (!ocount->command)
            vp_counted_event_enable(row->counting, true);
    if (!ocount->command && !ocount->intervals)
        op_say("ocount: Press Ctl-c or 'kill -SIGINT %d' to stop counting", getpid());
    for (uint64_t since = vp_now(), printed = 0; !ocount->intervals || printed < ocount->intervals;) {
        uint64_t due = ocount->interval ? since + ocount->interval : UINT64_MAX;
        struct timespec timeout = vp_until(VP_MIN(due, vp_now() + STEP));
        int signal = sigtimedwait(&signals, NULL, &timeout);
        bool over = signal == SIGINT || signal == SIGTERM || is_over(ocount);
        if (over || vp_now() >= due) {
            uint64_t now = vp_now();
            print_counts(ocount, now - since);
            since = now;
            printed++;
        }
        if (over)
            break;
        if (printed > 0 && !vp_output_publish(&ocount->file, err))
            return false;
    }
    if (ocount->workload.child.pid)
        kill(ocount->workload.child.pid, SIGTERM);
    /* The counts of a command that ran are kept, however it ended. */
    if (vp_workload_never_started(&ocount->workload, err) || !vp_output_close(&ocount->file, err))
        return false;
    char how[64];
    if (vp_crashed(ocount->workload.child.status))
        return vp_fail(err, VP_E_SYSTEM, NULL, "the app %s",
                       vp_how_it_ended(how, ocount->workload.child.status));
    return !ocount->command || ocount->workload.child.pid || ocount->workload.status == 0 ||
           vp_fail(err, VP_E_SYSTEM, NULL, "the app exited with the following status: %d",
                   ocount->workload.status);
}

int op_count_main(int argc, char **argv)
{
    static struct ocount ocount = {.file.fd = -1};
    int status = parse(&ocount, argc, argv);
    if (status >= 0)
        return status;
    struct vp_err err;
    bool ready = find_target(&ocount, &err) && open_events(&ocount, &err) &&
                 (!ocount.output ||
                  vp_output_open(&ocount.file, ocount.output, (struct vp_output_style){.mode = 0666}, &err));
    ocount.out = ocount.file.fd >= 0 ? vp_output_stream(&ocount.file) : stdout;
    bool counted = ready && count(&ocount, &err);
    vp_output_drop(&ocount.file);
    vp_workload_abandon(&ocount.workload);
    return counted ? 0 : op_print_error(&err);
}
