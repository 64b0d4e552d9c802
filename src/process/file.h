/* file.h: the files that processes have mapped as code. All who map one file share its tables, and a file
 * that nobody maps is kept for the next run of the same program. */
#pragma once

#include <sys/stat.h>

#include "base/map.h"
#include "object/member.h"
#include "object/parser.h"

/* A file is parsed here, if this process is in a sandbox or only reads a user's own profile, or else by a
 * parser. The host and each guest system put it first in a struct of their own. */
struct vp_file {
    struct vp_image image;
    bool readable, is_elf;
    uint32_t abi;
    struct vp_code_range code;
    uint64_t start; /* not 0 for a member of another file: its offsets count from there */
    struct vp_members members;
    void (*on_free)(struct vp_file *file); /* may be NULL */

    struct vp_object *object; /* or these: */
    struct vp_parser *parser;
    struct vp_parsed_file parsed;
    struct stat opened; /* if it has a descriptor: to tell that it was rewritten in place */

    struct vp_build *build; /* these three are for vp_build_of */
    void (*free_build)(struct vp_build *build);
    uint64_t searched_as;

    struct vp_files *files; /* NULL while it cannot be found there */
    uint64_t key, last_used;
    size_t users;
};

/* All zero is empty. */
struct vp_files {
    struct vp_map by_key;
    size_t unused;
    uint64_t clock;
};

/* These fill in a block from vp_new, and give it one user. The first takes over the object. */
void vp_file_from_object(struct vp_file *file, struct vp_object *object, bool readable);
/* Takes over `parsed.fd`. `build_id` is the one to look for if that is -1. */
void vp_file_from_parser(struct vp_file *file, const char *path, const struct vp_build_id *build_id,
                         struct vp_parser *parser, struct vp_parsed_file parsed);
/* For an object that knows more of the same file. The frames that point into the old one become void. */
void vp_file_replace_object(struct vp_file *file, struct vp_object *object, bool readable);
/* These two take NULL. */
struct vp_file *vp_file_use(struct vp_file *file);
void vp_file_release(struct vp_file *file);

bool vp_file_read(const struct vp_file *file, uint64_t offset, void *out, size_t count);
static inline bool vp_file_has_code_at(const struct vp_file *file, uint64_t offset)
{
    return offset >= file->code.start && offset < file->code.end;
}

/* Is it no program, but shared memory or another file into which code is put? */
bool vp_file_holds_generated_code(const struct vp_file *file);

/* The file of a frame whose image is of the kind VP_IMAGE_FILE. */
static inline struct vp_file *vp_file_of(const struct vp_image *image)
{
    return (struct vp_file *)image;
}

/* The key is a hash of what identifies the file, so the caller checks what it finds. Adds no user. */
struct vp_file *vp_files_find(const struct vp_files *files, uint64_t key);
/* Takes the place of any file with that key. */
void vp_files_add(struct vp_files *files, uint64_t key, struct vp_file *file);
/* The file can no longer be found, and goes with its last user. */
void vp_file_forget(struct vp_file *file);
/* Forgets the unused file that has been so for longest. False if there is none. */
bool vp_files_evict(struct vp_files *files);
/* Every file must have been released. */
void vp_files_free(struct vp_files *files);
