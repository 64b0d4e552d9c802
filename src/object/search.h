/* search.h: looks for a file, or its debug file, by build id. Only a regular ELF file with that very build
 * id is ever returned, so the path may come from a guest or a profile. */
#pragma once

#include "object/object.h"

struct vp_search {
    /* Searched first: copies of a machine's root, folders of loose files, or .build-id trees. */
    const char *const *folders;
    size_t folder_count;
    /* Then this machine's own files and /usr/lib/debug. Last this, unless it is NULL. */
    int (*download)(const struct vp_build_id *build_id, bool debug_file);
    /* Before all that, unless it is NULL: an archive's files, by their names in it. */
    int (*open_archived)(void *archive, const char *name);
    void *archive;
    /* It gives every ELF file that it comes upon, for a sandbox to check with vp_is_copy_of. */
    bool unchecked;
    /* Only if `for_guest` is set, just before `download`: the files that were copied from guests, in the
     * archive and then from this, unless it is NULL. A guest can put any content under any build id. */
    int (*open_cached)(const struct vp_build_id *build_id, bool debug_file);
    bool for_guest;
    /* Is told, unless it is NULL, of debug information that is there but cannot be used. */
    void (*complain)(const char *text);
};

/* In an archive, this comes before the name of such a file. */
#define VP_ARCHIVED_GUEST_FILES "guest-files/"

struct vp_found {
    int fd;          /* -1 if there are no more */
    bool from_guest; /* no path that it names may be opened on this machine */
};
struct vp_found vp_search_find(const struct vp_search *search, const struct vp_image *image,
                               unsigned attempt);

/* The same, with vp_file_finder's signature; `search` is a struct vp_search. */
int vp_search_open(void *search, const struct vp_image *image, unsigned attempt);

/* The same, for a caller who has the file itself and so knows its debuglink. A file with no build id gets the
 * debug file that has the link's checksum. */
int vp_search_open_linked(const struct vp_search *search, const struct vp_image *image,
                          const struct vp_debug_link *link, unsigned attempt);
/* Has the file the image's build id or, if that has none, the link's checksum? Fills in a link that is empty.
 */
bool vp_is_copy_of(int fd, const struct vp_image *image, struct vp_debug_link *link);
/* Place number `number` at which gdb looks for the debug file of `path`, for the caller to free; or NULL. */
char *vp_debug_link_path(const char *path, const struct vp_debug_link *link, unsigned number);
/* The name in a .build-id tree, for the caller to free. */
char *vp_build_id_path(const struct vp_build_id *build_id, const char *suffix);

/* Makes a complaint, unless the same has been made. */
void vp_search_complain(const struct vp_search *search, const char *format, ...) VP_PRINTF(2);

/* A descriptor from the servers in DEBUGINFOD_URLS, or -1. Without that variable nothing is contacted. */
int vp_debuginfod_download(const struct vp_build_id *build_id, bool debug_file);
/* Is that variable set, and the library that would use it absent? */
bool vp_debuginfod_is_missing(void);
