/* Tells what a file is by its first bytes. */
#include "base/text.h"
#include "import/import.h"
#include "store/format.h"

#define ACCEPTED                                                                                             \
    "virtprof reads its own profiles, perf.data, the text of perf script, pprof, gperftools' CPU profiles "  \
    "and folded stacks"
#define FOLD "convert it to folded stacks"
#define REWRITE "rewrite it with pprof -proto, and import that"
#define MAGIC(text) text, sizeof(text) - 1

static const struct {
    const char *magic;
    size_t length;
    const char *what, *remedy;
} strangers[] = {
    {MAGIC(VP_FILE_MAGIC), "already a virtprof profile", "read it with virtprof report"},
    {MAGIC("2ELIFREP"), "a perf.data file of a big-endian machine", "import the output of perf script"},
    {MAGIC("PERFFILE"), "a perf.data file in the format of before 2012", "import the output of perf script"},
    {MAGIC("\177ELF"), "a program, library or core file, not a virtprof profile",
     "to profile a program: virtprof record -- PROGRAM"},
    {MAGIC("\xff\xfe"), "text in UTF-16", "convert it with: iconv -f UTF-16 -t UTF-8"},
    {MAGIC("\xfe\xff"), "text in UTF-16", "convert it with: iconv -f UTF-16 -t UTF-8"},
    {MAGIC("\x28\xb5\x2f\xfd"), "a file compressed with zstd",
     "expand it first, or pipe it from zstdcat to -"},
    {MAGIC("\3757zXZ"), "a file compressed with xz", "expand it first, or pipe it from xzcat to -"},
    {MAGIC("BZh"), "a file compressed with bzip2", "expand it first, or pipe it from bzcat to -"},
    {MAGIC("PK\3\4"), "a zip archive", "unpack it first"},
    {MAGIC("FLR\0"), "a Java Flight Recorder (JFR) file", FOLD},
    {MAGIC("DTiJ"), "a JIT compiler's dump of its code", "import the perf.data file that goes with it"},
    {MAGIC("gmon"), "a gprof file", ACCEPTED},
    {MAGIC("{"), "JSON, not a virtprof profile", ACCEPTED},
    {MAGIC("<"), "a web page or drawing, not a virtprof profile", ACCEPTED},
};

/* Formats of text, which may pass for bad folded stacks. Blanks before their start do not count. */
static const struct {
    const char *start, *within[2];
    const char *what, *remedy;
} texts[] = {
    {"# callgrind format", {"", ""}, "a callgrind profile", ACCEPTED},
    {"", {"\nevents: ", "\nfn="}, "a callgrind or cachegrind profile", ACCEPTED},
    {"events: ", {"\nfn=", ""}, "a callgrind profile", ACCEPTED},
    {"{", {"speedscope.app", ""}, "a speedscope profile", FOLD},
    {"{", {"\"shared\"", "\"frames\""}, "a speedscope profile", FOLD},
    {"{", {"\"traceEvents\"", ""}, "a trace of Chrome's", FOLD},
    {"{", {"\"callFrame\"", ""}, "a V8 .cpuprofile or .heapprofile", FOLD},
    {"{", {"\"head\"", "\"functionName\""}, "a V8 .cpuprofile", FOLD},
    {"{", {"\"meta\"", "\"interval\""}, "a profile of the Firefox Profiler", FOLD},
    {"heap profile:", {"", ""}, "a heap profile in pprof's older text form", REWRITE},
    {"heap_v2/",
     {"", ""},
     "a heap profile of jemalloc's, in pprof's older text form",
     "fold it with jeprof --collapsed"},
    {"--- heap", {"", ""}, "a heap profile in pprof's older text form", REWRITE},
    {"--- growth", {"", ""}, "a heap profile in pprof's older text form", REWRITE},
    {"--- contention", {"", ""}, "a contention profile in pprof's older text form", REWRITE},
    {"--- mutex", {"", ""}, "a contention profile in pprof's older text form", REWRITE},
    {"--- thread", {"", ""}, "a list of threads in pprof's older text form", REWRITE},
    {"--- Thread", {"", ""}, "a list of threads in pprof's older text form", REWRITE},
    {"--- symbol", {"", ""}, "a profile with symbols in pprof's older text form", FOLD},
    {"",
     {" profile: total ", " @ 0x"},
     "a profile of Go's in pprof's older text form",
     "fetch it without debug=1"},
    {"PeriodType: ", {"", ""}, "the text of pprof -raw", "import the profile that it was made from"},
    {"",
     {"Showing nodes accounting for", ""},
     "a report of pprof's",
     "import the profile that it was made from"},
    {"#",
     {"\n# Samples: ", "Overhead"},
     "the text of perf report",
     "import perf.data, or the text of perf script"},
    {"#",
     {"\n# Samples: ", "Children"},
     "the text of perf report",
     "import perf.data, or the text of perf script"},
};

/* It would pass for a damaged pprof profile. Its first resource has the conventions' names near its start. */
static bool refuse_otlp(const uint8_t *start, size_t count, struct vp_err *err)
{
    size_t near = VP_MIN(count, (size_t)256);
    return count > 0 && *start == '\n' &&
           (memmem(start, near, "\n\thost.name\x12", 12) ||
            memmem(start, near, "\n\fservice.name\x12", 15)) &&
           !vp_fail(err, VP_E_UNSUPPORTED, ACCEPTED,
                    "OpenTelemetry's data, in a format that virtprof does not read");
}

static bool refuse_text(const uint8_t *start, size_t count, struct vp_err *err)
{
    VP_FREED char *copy = vp_format("%.*s", (int)count, (const char *)start);
    const char *text = vp_without_mark(copy);
    text += strspn(text, " \t\r\n");
    for (size_t i = 0; i < VP_COUNT(texts); i++) {
        if (vp_starts_with(text, texts[i].start) && strstr(text, texts[i].within[0]) &&
            strstr(text, texts[i].within[1])) {
            vp_err_set(err, VP_E_UNSUPPORTED, texts[i].remedy, "%s, in a format that virtprof does not read",
                       texts[i].what);
            return true;
        }
    }
    return false;
}

const struct vp_importer *vp_importer_for(struct vp_feed *feed, struct vp_err *err)
{
    static const struct vp_importer *const importers[] = {&vp_perfdata_importer, &vp_gperftools_importer,
                                                          &vp_pprof_importer, &vp_script_importer,
                                                          &vp_folded_importer};
    size_t count = vp_feed_fill(feed, VP_IMPORT_LOOK_AHEAD);
    count = VP_MIN(count, (size_t)VP_IMPORT_LOOK_AHEAD);
    const uint8_t *start = vp_feed_bytes(feed);
    if (refuse_otlp(start, count, err) || refuse_text(start, count, err))
        return NULL;
    for (size_t i = 0; i < VP_COUNT(importers); i++)
        if (importers[i]->recognises(start, count))
            return importers[i];
    if (count == 0)
        vp_err_set(err, VP_E_CORRUPT, ACCEPTED, feed->cut ? "a damaged gzip file" : "an empty file");
    else
        vp_err_set(err, VP_E_CORRUPT, ACCEPTED ", whose lines are as in: app;main;parse 12",
                   "not a virtprof profile, nor a file that can be imported");
    for (size_t i = 0; i < VP_COUNT(strangers); i++)
        if (count >= strangers[i].length && memcmp(start, strangers[i].magic, strangers[i].length) == 0)
            vp_err_set(err, VP_E_CORRUPT, strangers[i].remedy, "%s", strangers[i].what);
    return NULL;
}
