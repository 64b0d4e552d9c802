#include "source/perf/proc_stat.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

char *vp_proc_stat(void)
{
    return vp_read_text("/proc/stat", 64 * VP_MIB);
}

uint64_t vp_next_ticks(char **text)
{
    return strtoull(*text, text, 10) * (VP_SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
}

bool vp_proc_stat_next(char **text, struct vp_stat_line *out)
{
    enum { USER, NICE, SYSTEM, IDLE, WAIT, INTERRUPTS, SOFT_INTERRUPTS, STEAL, FIELDS };
    char *line = vp_next_line(text);
    if (!line || !vp_starts_with(line, "cpu"))
        return false;
    line += strlen("cpu");
    uint64_t cpu = *line == ' ' ? VP_ALL_CPUS : strtoull(line, &line, 10), fields[FIELDS];
    for (size_t i = 0; i < FIELDS; i++)
        fields[i] = vp_next_ticks(&line);
    *out = (struct vp_stat_line){cpu, fields[USER] + fields[NICE], fields[SYSTEM], fields[SOFT_INTERRUPTS],
                                 fields[STEAL]};
    return true;
}
