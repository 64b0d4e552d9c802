/* OProfile's programs are one executable, which goes by the name that it is called by. */
#include "base/file.h"
#include "base/text.h"
#include "compat/oprofile/program.h"

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int (*run)(int argc, char **argv);
    } programs[] = {
        {"opcontrol", op_control_main}, {"oprofiled", op_daemon_main}, {"operf", op_perf_main},
        {"ocount", op_count_main},      {"opreport", op_report_main},  {"opannotate", op_annotate_main},
        {"oparchive", op_archive_main}, {"opgprof", op_gprof_main},    {"ophelp", op_help_main},
    };
    op_program = op_keep("%s", argc > 0 ? vp_base_name(argv[0]) : "");
    for (size_t i = 0; i < VP_COUNT(programs); i++) {
        if (strcmp(op_program, programs[i].name) != 0)
            continue;
        int status = programs[i].run(argc, argv);
        if (!vp_flush_stdout())
            return errno == EPIPE ? 1 : op_error("cannot write to standard output: %s", strerror(errno));
        return status;
    }
    if (argc == 2 && strcmp(argv[1], "--help") == 0)
        return op_print_help(stdout);
    return op_error("call it through a link named opcontrol, opreport, operf or the like");
}
