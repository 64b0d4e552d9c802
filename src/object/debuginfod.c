#include <dlfcn.h>
#include <stdlib.h>

#include "object/search.h"

static bool has_servers(void)
{
    const char *urls = getenv("DEBUGINFOD_URLS");
    return urls && *urls;
}

/* Loaded on demand: it brings in libcurl, which alone costs 11 ms at each start. */
static void *load(void)
{
    return dlopen("libdebuginfod.so.1", RTLD_NOW | RTLD_NODELETE);
}

bool vp_debuginfod_is_missing(void)
{
    void *library = has_servers() ? load() : NULL;
    if (library)
        dlclose(library);
    return has_servers() && !library;
}

int vp_debuginfod_download(const struct vp_build_id *build_id, bool debug_file)
{
    void *library = has_servers() ? load() : NULL;
    if (!library)
        return -1;
    void *(*begin)(void) = dlsym(library, "debuginfod_begin");
    void (*end)(void *) = dlsym(library, "debuginfod_end");
    int (*find)(void *, const unsigned char *, int, char **) =
        dlsym(library, debug_file ? "debuginfod_find_debuginfo" : "debuginfod_find_executable");
    void *client = begin && end && find ? begin() : NULL;
    int fd = client ? find(client, build_id->bytes, build_id->length, NULL) : -1;
    if (client)
        end(client);
    dlclose(library);
    return fd < 0 ? -1 : fd;
}
