#include "compat/oprofile/session.h"

#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "base/trust.h"
#include "history/folder.h"
#include "query/account.h"
#include "query/loader.h"

/* A guest's samples take this long to reach the recorder. */
#define LAG (300 * VP_MILLISECOND)
#define FLUSH_LIMIT (30 * VP_SECOND)
enum { MAX_CPUS = 8192 };

void op_session_await_flush(const char *session)
{
    VP_SCOPED(vp_paths_free) vp_paths profiles = {0};
    vp_folder_list(session, &profiles);
    uint64_t asked = vp_now();
    VP_EACH (path, &profiles) {
        struct stat status;
        VP_CLOSED int fd = vp_open_regular(*path, &status);
        while (fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) != 0 && vp_now() < asked + FLUSH_LIMIT &&
               fstat(fd, &status) == 0 && vp_monotonic_of_file_time(status.st_mtim, vp_now()) < asked + LAG)
            usleep(20000);
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *where)
{
    (void)status, (void)kind, (void)where;
    remove(path);
    return 0;
}

void op_session_clear(const char *session)
{
    static const char *const others[] = {"{root}", "{kern}", "stats", OP_SESSION_SETTINGS};
    VP_CLOSED int folder = vp_open_trusted(session);
    if (folder < 0)
        return;
    VP_FREED char *held = vp_format("/proc/self/fd/%d", folder);
    VP_SCOPED(vp_paths_free) vp_paths paths = {0};
    vp_folder_list(held, &paths);
    for (size_t i = 0; i < VP_COUNT(others); i++)
        vp_vec_push(&paths, vp_format("%s/%s", held, others[i]));
    VP_EACH (path, &paths)
        nftw(*path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

bool op_session_check_name(const char *session_dir, const char *name, struct vp_err *err)
{
    struct stat status;
    if (!*name || strpbrk(name, "/\n"))
        return vp_fail(err, VP_E_USAGE, NULL, "\"%s\" is no name for a session: it may have no slash", name);
    return lstat(op_keep("%s/samples/%s", session_dir, name), &status) != 0 ||
           vp_fail(err, VP_E_USAGE, NULL, "session %s already exists", name);
}

bool op_session_save(const char *session_dir, const char *name, bool *saved, struct vp_err *err)
{
    if (!op_session_check_name(session_dir, name, err))
        return false;
    *saved =
        rename(op_keep("%s/samples/current", session_dir), op_keep("%s/samples/%s", session_dir, name)) == 0;
    return *saved || errno == ENOENT || vp_fail_errno(err, NULL, "cannot save the session as %s", name);
}

void op_give_to_user(const char *path)
{
    uid_t user;
    if (geteuid() == 0 && vp_sudo_user(&user) && lchown(path, user, (gid_t)-1) != 0)
        op_say("%s stays root's: %s", path, strerror(errno));
}

static void add_cpu(struct op_statistics *statistics, uint32_t cpu, const struct vp_counts *counts)
{
    cpu = cpu < MAX_CPUS ? cpu : 0;
    while (statistics->cpus.count <= cpu)
        vp_vec_push(&statistics->cpus, (struct op_cpu_statistics){0});
    struct op_cpu_statistics *own = &statistics->cpus.at[cpu];
    own->lost += counts->faults[VP_PART_LOST];
    own->received += counts->samples + counts->faults[VP_PART_LOST];
    own->truncated += counts->faults[VP_PART_STACKS];
    own->unmapped += counts->by_cause[VP_PART_UNNAMED][VP_UNNAMED_NO_MAPPING];
}

void op_statistics_add(struct op_statistics *statistics, const char *path)
{
    struct stat status;
    VP_CLOSED int fd = vp_open_regular(path, &status);
    VP_SCOPED(vp_profile_free) struct vp_profile profile = {0};
    if (fd < 0 || !vp_profile_read(&profile, fd, &(struct vp_err){0}))
        return;
    VP_SCOPED(vp_account_free) struct vp_account account = vp_account_build(&profile);
    statistics->samples += account.all.samples;
    statistics->unmapped += account.all.by_cause[VP_PART_UNNAMED][VP_UNNAMED_NO_MAPPING];
    statistics->truncated_unmapped += account.all.by_cause[VP_PART_STACKS][VP_END_NO_MAPPING];
    VP_EACH (sample, &profile.samples)
        statistics->kernel += vp_profile_leaf(&profile, sample->stack)->mode != VP_MODE_USER;
    for (uint32_t cpu = 0;
         profile.machines.count > 0 && cpu < VP_MIN(profile.machines.at[0].cpus, (uint32_t)MAX_CPUS); cpu++)
        add_cpu(statistics, cpu, &(struct vp_counts){0});
    VP_EACH (cpu, &account.cpus)
        add_cpu(statistics, cpu->cpu, &cpu->counts);
}

static uint64_t all_lost(const struct op_statistics *statistics)
{
    uint64_t lost = 0;
    VP_EACH (cpu, &statistics->cpus)
        lost += cpu->lost;
    return lost;
}

static void print_count(FILE *log, const char *label, uint64_t count)
{
    fprintf(log, "Nr. %s: %" PRIu64 "\n", label, count);
}

void op_statistics_print(const struct op_statistics *statistics, FILE *log, bool for_operf)
{
    /* What OProfile dropped for these reasons, we keep. */
    static const char *const never[] = {"lost samples (no kernel/user)",
                                        "lost kernel samples",
                                        "incomplete code structs",
                                        "samples lost due to sample file open failure",
                                        "samples lost due to no permanent mapping",
                                        "user context kernel samples lost due to no app info available"};
    fprintf(log, "\n%s\n-- OProfile%s Statistics --\n", ctime(&(time_t){time(NULL)}),
            for_operf ? "/operf" : "");
    print_count(log, "sample dumps", statistics->dumps);
    print_count(log, "non-backtrace samples", statistics->samples);
    print_count(log, "kernel samples", statistics->kernel);
    if (for_operf)
        print_count(log, "user space samples", statistics->samples - statistics->kernel);
    for (size_t i = 0; i < VP_COUNT(never); i++)
        print_count(log, never[i], 0);
    print_count(log,
                for_operf ? "samples lost reported by perf_events kernel"
                          : "samples lost due to buffer overflow",
                all_lost(statistics));
    print_count(log, "samples lost due to no mapping", statistics->unmapped);
    print_count(log, "backtraces skipped due to no file mapping", statistics->truncated_unmapped);
    print_count(log, "samples lost due to no mm", 0);
    VP_EACH (cpu, &statistics->cpus) {
        fprintf(log, "\n---- Statistics for cpu : %td\n", cpu - statistics->cpus.at);
        print_count(log, "samples lost cpu buffer overflow", cpu->lost);
        print_count(log, "samples received", cpu->received);
        print_count(log, "backtrace aborted", cpu->truncated);
        print_count(log, "samples lost invalid pc", cpu->unmapped);
    }
    fflush(log);
}

static void save_count(const char *folder, const char *name, uint64_t count)
{
    VP_FREED char *path = vp_format("%s/%s", folder, name);
    VP_CLOSED int fd = op_make_folders(folder) ? vp_open_in_place(path, O_WRONLY | O_TRUNC, 0644) : -1;
    dprintf(fd, "%" PRIu64 "\n", count);
}

void op_statistics_save(const struct op_statistics *statistics, const char *session)
{
    VP_FREED char *stats = vp_format("%s/stats", session);
    save_count(stats, "event_lost_overflow", all_lost(statistics));
    save_count(stats, "sample_lost_no_mapping", statistics->unmapped);
    VP_EACH (cpu, &statistics->cpus) {
        VP_FREED char *folder = vp_format("%s/cpu%td", stats, cpu - statistics->cpus.at);
        save_count(folder, "sample_lost_overflow", cpu->lost);
        save_count(folder, "sample_received", cpu->received);
        save_count(folder, "backtrace_aborted", cpu->truncated);
    }
}
