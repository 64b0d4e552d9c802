/* What each program's --help says. It is laid out as virtprof's, since the manual pages and the completions
 * are made from both. */
#include "compat/oprofile/program.h"

// clang-format off
#define READING \
    "      --session-dir DIR   where the sessions are (default ./oprofile_data, else /var/lib/oprofile)\n" \
    "  -p, --image-path DIR,...\n" \
    "                          look here too for binaries and modules\n" \
    "  -R, --root DIR          a copy of the recorded machine's files\n" \
    "  -V, --verbose LIST      accepted, with no effect\n" \
    "  -v, --version           print the release\n" \
    "      --help              show this help; also --usage\n"

#define SYMBOLS \
    "  -i, --include-symbols NAME,...\n" \
    "                          only these functions\n" \
    "  -e, --exclude-symbols NAME,...\n" \
    "                          all but these functions\n" \
    "  -t, --threshold PERCENT leave out what has a smaller share\n" \
    "  -m, --merge KIND,...    add up over: cpu, lib, tid, tgid, unitmask or all\n" \
    "  -x, --exclude-dependent leave out the libraries and the kernel that an application ran\n" \
    "  -D, --demangle HOW      for C++ names: none, normal or smart\n"

#define SPECIFICATION \
    "A SPECIFICATION selects samples. Its words are binaries, or lists with commas after archive:,\n" \
    "session:, session-exclude:, image:, image-exclude:, lib-image:, event:, count:, unit-mask:, cpu:,\n" \
    "tgid: or tid:.\n"

static const char opcontrol[] =
    "opcontrol: start and stop recording the whole system, as OProfile 0.9.9 does\n"
    "\n"
    "Usage: opcontrol [SETTING]... [ACTION]\n"
    "\n"
    "All but --dump, --status, --list-events, --version and --help need root. Settings are stored in\n"
    "~/.oprofile/daemonrc, and hold from the daemon's next launch.\n"
    "\n"
    "Other spellings are --events, --xen-image, --domains and --domain-images. These are accepted, with\n"
    "no effect: --init, --buffer-size, --buffer-watershed, --kernel-range, --xen-range, --note-table-size\n"
    "and --s390hwsampbufsize.\n"
    "\n"
    "Actions:\n"
    "  -s, --start             sample, after launching the daemon if need be\n"
    "      --start-daemon      only launch the daemon\n"
    "  -d, --dump              wait until all samples so far can be reported\n"
    "  -t, --stop              pause\n"
    "  -h, --shutdown          stop, and end the daemon\n"
    "      --deinit            the same\n"
    "      --reset             remove the current session's samples\n"
    "      --save NAME         keep them as the session NAME\n"
    "      --setup             only store the settings, which is the default\n"
    "      --status            print the daemon's state and the settings\n"
    "  -l, --list-events       list the events, as ophelp does\n"
    "  -v, --version           print the release\n"
    "  -?, --help              show this help\n"
    "\n"
    "Settings:\n"
    "  -e, --event EVENT       NAME:COUNT[:MASK[:KERNEL[:USER]]], or default; may be repeated\n"
    "  -p, --separate KIND,... what reports keep apart: none, library, kernel, thread, cpu or all\n"
    "  -c, --callgraph DEPTH   of the stacks that reports use\n"
    "  -i, --image PATH,...    report only these binaries, or all\n"
    "      --session-dir DIR   where the sessions are (default /var/lib/oprofile)\n"
    "      --cpu-buffer-size SAMPLES\n"
    "                          the kernel's buffer for each CPU\n"
    "      --vmlinux FILE      the kernel's image, for its name and its source lines\n"
    "      --no-vmlinux        forget that file\n"
    "      --xen FILE          Xen's symbols\n"
    "      --no-xen            forget that file\n"
    "\n"
    "With --start or --start-daemon:\n"
    "      --passive-domains ID,...\n"
    "                          Xen domains to sample from dom0\n"
    "      --passive-images FILE,...\n"
    "                          their kernels, which are optional\n"
    "      --active-domains ID,...\n"
    "                          Xen domains that record themselves\n"
    "      --add-mapping NAME:START:END,...\n"
    "                          name generated code; addresses are hexadecimal\n"
    "  -V, --verbose           print the daemon's command line, and have it log more\n"
    "\n"
    "Examples:\n"
    "  opcontrol --start --event=CPU_CLK_UNHALTED:1000000 --separate=library\n"
    "  opcontrol --shutdown\n";

static const char oprofiled[] =
    "oprofiled: the daemon that opcontrol launches\n"
    "\n"
    "Usage: oprofiled [SETTING=VALUE]...\n"
    "\n"
    "It takes opcontrol's settings, and goes into the background once it is ready. Its log is\n"
    "samples/oprofiled.log in the session directory.\n"
    "\n"
    "Options:\n"
    "      --version           print the release\n"
    "      --help              show this help\n"
    "\n"
    "Examples:\n"
    "  opcontrol --start-daemon\n";

static const char operf[] =
    "operf: record a command, a process or the whole system into an OProfile session\n"
    "\n"
    "Usage: operf [OPTION]... --system-wide | --pid PID | COMMAND [ARG]...\n"
    "\n"
    "The session is samples/current in the session directory. The one before it is kept as previous.\n"
    "\n"
    "Options:\n"
    "  -s, --system-wide       every process and the kernel, until Ctrl-C\n"
    "  -p, --pid PID           this process, until Ctrl-C\n"
    "  -e, --events EVENT,...  each is NAME:COUNT[:MASK[:KERNEL[:USER]]]; see ophelp\n"
    "  -g, --callgraph         accepted: stacks are always recorded\n"
    "  -k, --vmlinux FILE      the kernel's image, for its name and its source lines\n"
    "  -t, --separate-thread   reports keep threads apart\n"
    "  -c, --separate-cpu      reports keep CPUs apart\n"
    "  -d, --session-dir DIR   where the sessions are (default ./oprofile_data)\n"
    "  -a, --append            add to the current session\n"
    "  -l, --lazy-conversion   accepted, with no effect\n"
    "  -V, --verbose LIST      accepted, with no effect\n"
    "  -v, --version           print the release\n"
    "  -h, --help              show this help; also -u and --usage\n"
    "\n"
    "Examples:\n"
    "  operf make\n"
    "  opreport --symbols\n";

static const char ocount[] =
    "ocount: count events of a command, processes, CPUs or the whole system\n"
    "\n"
    "Usage: ocount [OPTION]... --system-wide | -p PID,... | -r TID,... | -C CPUS | COMMAND [ARG]...\n"
    "\n"
    "Options:\n"
    "  -s, --system-wide       every process and the kernel, until Ctrl-C\n"
    "  -p, --process-list PID,...\n"
    "                          these processes\n"
    "  -r, --thread-list TID,...\n"
    "                          these threads\n"
    "  -C, --cpu-list CPUS     these CPUs, as in 2,4-7\n"
    "  -e, --events EVENT,...  each is NAME[:MASK[:KERNEL[:USER]]]; see ophelp\n"
    "  -t, --separate-thread   with -p or -r: each thread's counts apart\n"
    "  -c, --separate-cpu      with -s or -C: each CPU's counts apart\n"
    "  -f, --output-file FILE  print there\n"
    "  -b, --brief-format      print values with commas between them\n"
    "  -i, --time-interval MS[:TIMES]\n"
    "                          print the counts of every so many milliseconds\n"
    "  -V, --verbose           accepted, with no effect\n"
    "  -v, --version           print the release\n"
    "  -h, --help              show this help; also -u and --usage\n"
    "\n"
    "Examples:\n"
    "  ocount --events PAGE_FAULTS make\n";

static const char opreport[] =
    "opreport: show an OProfile session's samples by binary or by function\n"
    "\n"
    "Usage: opreport [OPTION]... [SPECIFICATION] [{ OLD } { NEW }]\n"
    "\n"
    SPECIFICATION
    "With --symbols, two more in braces are compared.\n"
    "\n"
    "Options:\n"
    "  -l, --symbols           a row for each function\n"
    "  -d, --details           and one for each address\n"
    "  -c, --callgraph         each function's callers and callees\n"
    "  -g, --debug-info        each function's source file and line\n"
    "  -w, --show-address      each function's address\n"
    "  -f, --long-filenames    whole paths\n"
    "  -a, --accumulated       running totals\n"
    "  -%, --global-percent    percentages of all samples, in nested rows too\n"
    "  -n, --no-header         the rows alone\n"
    "  -X, --xml               print XML\n"
    "  -s, --sort KEY,...      the order: sample, image, app-name, symbol, debug or vma\n"
    "  -r, --reverse-sort      the opposite order\n"
    "  -o, --output-file FILE  print there\n"
    SYMBOLS
    READING
    "\n"
    "Examples:\n"
    "  opreport --symbols --threshold 1\n"
    "  opreport --symbols { session:previous } { session:current }\n";

static const char opannotate[] =
    "opannotate: show an OProfile session's samples beside source code or instructions\n"
    "\n"
    "Usage: opannotate --source | --assembly [OPTION]... [SPECIFICATION]\n"
    "\n"
    SPECIFICATION
    "\n"
    "Options:\n"
    "  -s, --source            show source files\n"
    "  -a, --assembly          show instructions, which needs objdump\n"
    "  -o, --output-dir DIR    write a copy of each source file there\n"
    "  -d, --search-dirs DIR,...\n"
    "                          look here too for source files\n"
    "  -b, --base-dirs DIR,... accepted with --search-dirs, which does not need it\n"
    "      --include-file FILE,...\n"
    "                          only these source files\n"
    "      --exclude-file FILE,...\n"
    "                          all but these source files\n"
    "      --objdump-params TEXT\n"
    "                          '-M intel' chooses Intel's syntax\n"
    SYMBOLS
    READING
    "\n"
    "Examples:\n"
    "  opannotate --source --output-dir annotated\n"
    "  opannotate --assembly --threshold 10\n";

static const char oparchive[] =
    "oparchive: copy an OProfile session and its binaries into a folder\n"
    "\n"
    "Usage: oparchive --output-directory DIR [OPTION]... [SPECIFICATION]\n"
    "\n"
    SPECIFICATION
    "\n"
    "Options:\n"
    "  -o, --output-directory DIR\n"
    "                          the archive\n"
    "  -l, --list-files        only list the files\n"
    "  -x, --exclude-dependent leave out the libraries and the kernel that an application ran\n"
    READING
    "\n"
    "Examples:\n"
    "  oparchive --output-directory saved\n"
    "  opreport archive:saved\n";

static const char opgprof[] =
    "opgprof: write a binary's samples in an OProfile session as a file for gprof\n"
    "\n"
    "Usage: opgprof [OPTION]... [SPECIFICATION] BINARY\n"
    "\n"
    SPECIFICATION
    "\n"
    "Options:\n"
    "  -o, --output-filename FILE\n"
    "                          where to write (default gmon.out)\n"
    "  -t, --threshold PERCENT leave out what has a smaller share\n"
    READING
    "\n"
    "Examples:\n"
    "  opgprof ./app && gprof ./app\n";

static const char ophelp[] =
    "ophelp: list and check events by OProfile's names\n"
    "\n"
    "Usage: ophelp [OPTION]... [EVENT]...\n"
    "\n"
    "With no EVENT it lists those that work here. With one it prints that event's code.\n"
    "\n"
    "Options:\n"
    "  -e, --check-events      fail unless each EVENT can be recorded, and print its counter\n"
    "  -i, --ignore-count      an EVENT has no count\n"
    "  -u, --unit-mask         print each EVENT's unit mask\n"
    "  -E, --extra-mask        print each EVENT's extra mask, which is 0\n"
    "  -d, --get-default-event print the default event\n"
    "  -r, --get-cpu-type      print the kind of CPU\n"
    "  -c, --cpu-type TYPE     list those that do not work here too, whatever TYPE is\n"
    "      --callgraph DEPTH   accepted, with no effect\n"
    "  -X, --xml               list as XML\n"
    "  -v, --version           print the release\n"
    "  -h, --help              show this help; also --usage\n"
    "\n"
    "Examples:\n"
    "  ophelp\n"
    "  ophelp --check-events CPU_CLK_UNHALTED:100000\n";

static const char virtprof_oprofile[] =
    "virtprof-oprofile: the executable behind OProfile's programs\n"
    "\n"
    "Usage: virtprof-oprofile --help\n"
    "\n"
    "It goes by the name of the link through which it is called: opcontrol, oprofiled, operf, ocount,\n"
    "opreport, opannotate, oparchive, opgprof or ophelp.\n"
    "\n"
    "Options:\n"
    "      --help              show this help\n"
    "\n"
    "Examples:\n"
    "  opreport --help\n";

// clang-format on

static const char *own_help(void)
{
    static const char *const texts[] = {opcontrol,  oprofiled, operf,   ocount, opreport,
                                        opannotate, oparchive, opgprof, ophelp};
    size_t length = strlen(op_program);
    for (size_t i = 0; i < VP_COUNT(texts); i++)
        if (strncmp(texts[i], op_program, length) == 0 && texts[i][length] == ':')
            return texts[i];
    return virtprof_oprofile;
}

int op_print_help(FILE *out)
{
    return fputs(own_help(), out) < 0;
}

int op_print_usage(void)
{
    const char *usage = strstr(own_help(), "Usage:");
    fprintf(stderr, "%.*s\n", (int)strcspn(usage, "\n"), usage);
    op_say("See %s --help", op_program);
    return 1;
}
