/* Tells what a file is by its first bytes. */
#include "import/import.h"
#include "store/format.h"

enum { LOOK_AHEAD = 64 << 10 };
#define ACCEPTED "virtprof reads its own profiles, perf.data, pprof and folded stacks"
#define MAGIC(text) text, sizeof(text) - 1

static const struct {
    const char *magic;
    size_t length;
    const char *what, *remedy;
} strangers[] = {
    {MAGIC(VP_FILE_MAGIC), "already a virtprof profile", "read it with virtprof report"},
    {MAGIC("2ELIFREP"), "a perf.data file of a big-endian machine",
     "fold the output of perf script, and import that"},
    {MAGIC("PERFFILE"), "a perf.data file in the format of before 2012",
     "fold the output of perf script, and import that"},
    {MAGIC("\177ELF"), "a program, library or core file, not a virtprof profile",
     "to profile a program: virtprof record -- PROGRAM"},
    {MAGIC("\xff\xfe"), "text in UTF-16", "convert it with: iconv -f UTF-16 -t UTF-8"},
    {MAGIC("\xfe\xff"), "text in UTF-16", "convert it with: iconv -f UTF-16 -t UTF-8"},
    {MAGIC("\x28\xb5\x2f\xfd"), "a file compressed with zstd",
     "expand it first, or pipe it from zstdcat to -"},
    {MAGIC("\3757zXZ"), "a file compressed with xz", "expand it first, or pipe it from xzcat to -"},
    {MAGIC("BZh"), "a file compressed with bzip2", "expand it first, or pipe it from bzcat to -"},
    {MAGIC("PK\3\4"), "a zip archive", "unpack it first"},
    {MAGIC("FLR\0"), "a Java Flight Recorder file", "convert it to folded stacks"},
    {MAGIC("DTiJ"), "a JIT compiler's dump of its code", "import the perf.data file that goes with it"},
    {MAGIC("gmon"), "a gprof file", ACCEPTED},
    {MAGIC("{"), "JSON, not a virtprof profile", ACCEPTED},
    {MAGIC("<"), "a web page or drawing, not a virtprof profile", ACCEPTED},
};

static bool looks_like_script(const uint8_t *start, size_t count)
{
    return start && (memmem(start, count, ": \n\t", 4) || memmem(start, count, ":\n\t", 3));
}

const struct vp_importer *vp_importer_for(struct vp_feed *feed, struct vp_err *err)
{
    static const struct vp_importer *const importers[] = {&vp_perfdata_importer, &vp_pprof_importer,
                                                          &vp_folded_importer};
    size_t count = vp_feed_fill(feed, LOOK_AHEAD);
    count = VP_MIN(count, (size_t)LOOK_AHEAD);
    const uint8_t *start = vp_feed_bytes(feed);
    for (size_t i = 0; i < VP_COUNT(importers); i++)
        if (importers[i]->recognises(start, count))
            return importers[i];
    if (count == 0)
        vp_err_set(err, VP_E_CORRUPT, ACCEPTED, feed->cut ? "a damaged gzip file" : "an empty file");
    else if (!memchr(start, 0, count) && looks_like_script(start, count))
        vp_err_set(err, VP_E_CORRUPT, "import the perf.data file itself", "the text of perf script");
    else
        vp_err_set(err, VP_E_CORRUPT, ACCEPTED ", whose lines are as in: app;main;parse 12",
                   "not a virtprof profile, nor a file that can be imported");
    for (size_t i = 0; i < VP_COUNT(strangers); i++)
        if (count >= strangers[i].length && memcmp(start, strangers[i].magic, strangers[i].length) == 0)
            vp_err_set(err, VP_E_CORRUPT, strangers[i].remedy, "%s", strangers[i].what);
    return NULL;
}
