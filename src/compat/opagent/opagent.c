/* Writes a jitdump file, and maps it so that a recorder finds it. It runs in other people's programs, so it
 * uses nothing of ours that could end the process. */
#include "compat/opagent/opagent.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/jitdump_format.h"

struct function {
    uint64_t code, vma, size, time, index;
    char name[];
};

struct agent {
    FILE *file;
    void *marker;
    void *by_code, *by_vma; /* trees of the same functions */
    uint64_t count;
};

static int fail(int cause)
{
    errno = cause;
    return -1;
}

/* Every user's programs write here. */
static int enter_shared_folder(int parent, const char *name)
{
    bool made = mkdirat(parent, name, 0700) == 0;
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (made && fd >= 0)
        fchmod(fd, 01777);
    return fd;
}

static int create_dump(void)
{
    char name[32];
    snprintf(name, sizeof name, "%d.dump", getpid());
    int outer = enter_shared_folder(AT_FDCWD, "/tmp/.oprofile"),
        folder = outer < 0 ? -1 : enter_shared_folder(outer, "jitdump");
    if (folder >= 0)
        unlinkat(folder, name, 0);
    int fd = folder < 0 ? -1 : openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
        cause = errno;
    if (folder >= 0)
        close(folder);
    if (outer >= 0)
        close(outer);
    errno = cause;
    return fd;
}

op_agent_t op_open_agent(void)
{
    struct agent *agent = calloc(1, sizeof *agent);
    int fd = agent ? create_dump() : -1;
    if (fd < 0 || !(agent->file = fdopen(fd, "w"))) {
        if (fd >= 0)
            close(fd);
        free(agent);
        return NULL;
    }
    struct vp_jitdump_header header = {VP_JITDUMP_MAGIC,
                                       1,
                                       sizeof header,
                                       sizeof(void *) == 8 ? EM_X86_64 : EM_386,
                                       .pid = (uint32_t)getpid(),
                                       .time = vp_now()};
    fwrite(&header, sizeof header, 1, agent->file);
    fflush(agent->file);
    /* Where /tmp forbids this, the recorder looks for the file by its name. */
    agent->marker = mmap(NULL, (size_t)getpagesize(), PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);
    return agent;
}

static void keep(void *function)
{
    (void)function;
}

int op_close_agent(op_agent_t handle)
{
    struct agent *agent = handle;
    if (!agent)
        return fail(EINVAL);
    int result = fclose(agent->file);
    if (agent->marker != MAP_FAILED)
        munmap(agent->marker, (size_t)getpagesize());
    tdestroy(agent->by_code, keep);
    tdestroy(agent->by_vma, free);
    free(agent);
    return result;
}

static int compare_code(const void *left, const void *right)
{
    const struct function *a = left, *b = right;
    return (a->code > b->code) - (a->code < b->code);
}

static int compare_vma(const void *left, const void *right)
{
    const struct function *a = left, *b = right;
    return (a->vma > b->vma) - (a->vma < b->vma);
}

/* Gives its size, or 0 if there was none. */
static uint64_t forget(struct agent *agent, uint64_t vma)
{
    struct function **found = tfind(&(struct function){.vma = vma}, &agent->by_vma, compare_vma),
                    *function = found ? *found : NULL;
    if (!function)
        return 0;
    if ((found = tfind(function, &agent->by_code, compare_code)) && *found == function)
        tdelete(function, &agent->by_code, compare_code);
    tdelete(function, &agent->by_vma, compare_vma);
    uint64_t size = function->size;
    free(function);
    return size;
}

static void put_record(FILE *file, enum vp_jitdump_kind kind, uint64_t time, const void *body, size_t size,
                       size_t more)
{
    struct vp_jitdump_record record = {kind, (uint32_t)(sizeof record + size + more), time};
    fwrite(&record, sizeof record, 1, file);
    fwrite(body, size, 1, file);
}

/* Without `code`, zeros stand for it. */
static void put_load(FILE *file, const struct function *function, const void *code)
{
    struct vp_jitdump_load load = {(uint32_t)getpid(), 0, function->vma, function->vma, function->size,
                                   function->index};
    size_t name_size = strlen(function->name) + 1;
    put_record(file, VP_JITDUMP_LOAD, function->time, &load, sizeof load, name_size + (size_t)function->size);
    fwrite(function->name, name_size, 1, file);
    if (code)
        fwrite(code, (size_t)function->size, 1, file);
    for (uint64_t i = 0; !code && i < function->size; i++)
        fputc_unlocked(0, file);
}

static int flush_and_unlock(FILE *file)
{
    int result = fflush(file) == 0 && !ferror(file) ? 0 : -1;
    funlockfile(file);
    return result;
}

int op_write_native_code(op_agent_t handle, const char *name, uint64_t vma, const void *code,
                         unsigned int size)
{
    struct agent *agent = handle;
    if (!agent || !name)
        return fail(EINVAL);
    size_t name_size = strlen(name) + 1;
    struct function *function = malloc(sizeof *function + name_size);
    if (!function)
        return -1;
    flockfile(agent->file);
    *function = (struct function){(uintptr_t)code, vma, size, vp_now(), ++agent->count};
    memcpy(function->name, name, name_size);
    put_load(agent->file, function, code);
    forget(agent, vma);
    tdelete(function, &agent->by_code, compare_code);
    if (tsearch(function, &agent->by_vma, compare_vma))
        tsearch(function, &agent->by_code, compare_code);
    else
        free(function);
    return flush_and_unlock(agent->file);
}

int op_write_debug_line_info(op_agent_t handle, const void *code, size_t count,
                             const struct debug_line_info *lines)
{
    struct agent *agent = handle;
    if (!agent || (count > 0 && !lines))
        return fail(EINVAL);
    flockfile(agent->file);
    struct function **found =
        tfind(&(struct function){.code = (uintptr_t)code}, &agent->by_code, compare_code);
    if (found && count > 0) {
        size_t bytes = 0;
        for (size_t i = 0; i < count; i++)
            bytes += sizeof(struct vp_jitdump_line) + (lines[i].filename ? strlen(lines[i].filename) : 0) + 1;
        struct vp_jitdump_lines table = {(*found)->vma, count};
        put_record(agent->file, VP_JITDUMP_LINES, (*found)->time, &table, sizeof table, bytes);
        for (size_t i = 0; i < count; i++) {
            const char *file = lines[i].filename ? lines[i].filename : "";
            fwrite(&(struct vp_jitdump_line){lines[i].vma, lines[i].lineno, 0},
                   sizeof(struct vp_jitdump_line), 1, agent->file);
            fwrite(file, strlen(file) + 1, 1, agent->file);
        }
        /* In a jitdump file the lines come first, so the function is loaded again. */
        put_load(agent->file, *found, NULL);
    }
    return flush_and_unlock(agent->file);
}

int op_unload_native_code(op_agent_t handle, uint64_t vma)
{
    struct agent *agent = handle;
    if (!agent)
        return fail(EINVAL);
    flockfile(agent->file);
    struct vp_jitdump_move move = {.pid = (uint32_t)getpid(), .from = vma, .size = forget(agent, vma)};
    put_record(agent->file, VP_JITDUMP_MOVE, vp_now(), &move, sizeof move, 0);
    return flush_and_unlock(agent->file);
}

int op_major_version(void)
{
    return 1;
}

int op_minor_version(void)
{
    return 0;
}
