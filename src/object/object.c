#include "object/object.h"

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "object/demangle/by_file.h"
#include "object/derived.h"
#include "object/folded_names.h"
#include "object/go.h"
#include "object/packed.h"
#include "object/symbols.h"
#include "unwind/cfi.h"

enum { MAX_COPIES = 16, MAX_ENTRY_CODE = 256, MAX_UNPACKED = 256 << 20, PAGE = 4096 };

/* The file itself, or another with its build id. */
struct part {
    struct vp_elf elf;
    bool usable;
    int fd;
    uint64_t start; /* in that file */
    struct stat opened;
};

struct vp_object {
    struct vp_image image;
    struct vp_file_finder finder;
    struct vp_bytes holey; /* the caller's bytes */
    uint64_t misses;       /* reads that fell in a hole */

    struct part own;
    struct part whole; /* a complete copy, where the own bytes have holes */
    struct part debug; /* a copy with a full symbol table */
    bool searched;

    struct vp_symbols symbols;
    struct vp_map shown_names; /* from a symbol's address */
    unsigned languages;
    bool symbols_loaded;
    uint8_t why_unnamed;
    bool stubs_missed;

    struct vp_cfi *eh_frame, *debug_frame;
    uint8_t *unpacked_debug_frame;
    struct vp_go_table *go;
    bool eh_frame_loaded, debug_frame_loaded;
    struct vp_made_rule derived;
    size_t entry_code_size;
    bool entry_code_read;
};

/* A file that is rewritten in place keeps its inode, and would give the new program's names. */
static bool read_unchanged(void *context, uint64_t offset, void *out, size_t count)
{
    const struct part *part = context;
    return vp_read_at(part->fd, part->start + offset, out, count) && vp_is_unchanged(part->fd, &part->opened);
}

static void open_part(struct part *part, int fd, uint64_t start)
{
    *part = (struct part){.fd = fd, .start = start};
    part->usable = fd >= 0 && fstat(fd, &part->opened) == 0 && start <= (uint64_t)part->opened.st_size &&
                   vp_elf_open(&part->elf, (struct vp_bytes){read_unchanged, part,
                                                             (uint64_t)part->opened.st_size - start});
}

static void close_part(struct part *part)
{
    vp_elf_close(&part->elf);
    vp_fd_drop(&part->fd);
    part->usable = false;
}

static bool read_holey(void *context, uint64_t offset, void *out, size_t count)
{
    struct vp_object *object = context;
    if (vp_bytes_read(&object->holey, offset, out, count))
        return true;
    if (object->whole.usable)
        return vp_bytes_read(&object->whole.elf.bytes, offset, out, count);
    object->misses++;
    return false;
}

static struct vp_object *new_object(const char *path, const struct vp_file_finder *finder)
{
    struct vp_object *object = vp_new(struct vp_object);
    object->image = vp_image_new(vp_strdup(path), VP_IMAGE_FILE);
    object->own.fd = object->whole.fd = object->debug.fd = -1;
    if (finder)
        object->finder = *finder;
    return object;
}

struct vp_object *vp_object_from_fd(const char *path, int fd, const struct vp_file_finder *finder)
{
    return vp_object_from_member(path, fd, 0, finder);
}

struct vp_object *vp_object_from_member(const char *path, int fd, uint64_t start,
                                        const struct vp_file_finder *finder)
{
    struct vp_object *object = new_object(path, finder);
    open_part(&object->own, fd, start);
    object->image.build_id = object->own.elf.build_id;
    object->why_unnamed = fd < 0 ? VP_UNNAMED_FILE_UNREADABLE : VP_UNNAMED_NO_SYMBOL;
    return object;
}

struct vp_object *vp_object_from_bytes(const char *path, struct vp_bytes bytes,
                                       const struct vp_file_finder *finder)
{
    struct vp_object *object = new_object(path, finder);
    object->holey = bytes;
    object->own.usable = vp_elf_open(&object->own.elf, (struct vp_bytes){read_holey, object, bytes.size});
    object->image.build_id = object->own.elf.build_id;
    object->why_unnamed = object->misses ? VP_UNNAMED_NOT_IN_GUEST_MEMORY : VP_UNNAMED_NO_SYMBOL;
    return object;
}

void vp_object_free(struct vp_object *object)
{
    if (!object)
        return;
    vp_cfi_free(object->eh_frame);
    vp_cfi_free(object->debug_frame);
    free(object->unpacked_debug_frame);
    vp_map_free(&object->shown_names);
    vp_go_free(object->go);
    vp_symbols_free(&object->symbols);
    close_part(&object->own);
    close_part(&object->whole);
    close_part(&object->debug);
    free((char *)object->image.path);
    free(object);
}

struct vp_image *vp_object_image(struct vp_object *object)
{
    return &object->image;
}

const struct vp_elf *vp_object_elf(const struct vp_object *object)
{
    return object->own.usable ? &object->own.elf : NULL;
}

bool vp_object_missed_bytes(const struct vp_object *object)
{
    return object->misses > 0 && !object->whole.usable;
}

static bool has_full_symbols(const struct vp_elf *elf)
{
    VP_EACH (section, &elf->sections)
        if (section->type == SHT_SYMTAB)
            return true;
    return false;
}

static bool view_debug_file(struct vp_object *object)
{
    struct part *debug = &object->debug;
    struct vp_bytes bytes;
    if (!object->finder.view || !object->own.usable)
        return false;
    struct vp_debug_link link = vp_elf_debug_link(&object->own.elf);
    const struct vp_build_id *id = &object->image.build_id;
    if (id->length == 0 && !*link.name)
        return false;
    for (unsigned i = 0;
         i < MAX_COPIES && !debug->usable && object->finder.view(object->finder.context, &link, i, &bytes);
         i++) {
        debug->usable = vp_elf_open(&debug->elf, bytes) && has_full_symbols(&debug->elf) &&
                        (id->length > 0 ? vp_build_id_equal(&debug->elf.build_id, id)
                                        : vp_debug_link_matches(&link, &bytes));
        if (!debug->usable)
            close_part(debug);
    }
    return debug->usable;
}

static void search_copies(struct vp_object *object)
{
    if (object->searched)
        return;
    object->searched = true;
    bool want_whole = object->holey.read || !object->own.usable;
    bool want_symbols = !view_debug_file(object);
    /* Only a build id tells that another file is a copy. */
    if (!object->finder.open || (want_whole && object->image.build_id.length == 0))
        return;
    for (unsigned attempt = 0; attempt < MAX_COPIES && (want_whole || want_symbols); attempt++) {
        struct part copy;
        open_part(&copy, object->finder.open(object->finder.context, &object->image, attempt), 0);
        if (copy.fd < 0)
            return;
        bool same = copy.usable && vp_build_id_equal(&copy.elf.build_id, &object->image.build_id);
        bool symbols = same && want_symbols && has_full_symbols(&copy.elf);
        struct part *kept = same && want_whole && vp_elf_holds_code(&copy.elf) ? &object->whole
                            : symbols                                          ? &object->debug
                                                                               : NULL;
        if (!kept) {
            close_part(&copy);
            continue;
        }
        *kept = copy;
        kept->elf.bytes.context = kept;
        want_whole &= kept != &object->whole;
        want_symbols &= !symbols;
    }
}

/* The headers that tell what a file offset means. */
static const struct vp_elf *layout(struct vp_object *object)
{
    if (object->own.usable)
        return &object->own.elf;
    search_copies(object);
    return object->whole.usable ? &object->whole.elf : NULL;
}

static bool add_symbols(struct vp_object *object, const struct part *part, uint32_t kind)
{
    return part->usable && vp_symbols_add_elf(&object->symbols, &part->elf, kind);
}

static bool add_mini_debug_info(struct vp_object *object, const struct vp_elf *elf)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer bytes = {0};
    VP_SCOPED(vp_elf_close) struct vp_elf inner = {0};
    return vp_unpack_mini_debug_info(elf, &bytes) &&
           vp_elf_open(&inner, vp_bytes_of_memory(bytes.at, bytes.count)) &&
           vp_symbols_add_elf(&object->symbols, &inner, SHT_SYMTAB);
}

static bool lacks_section_names(const struct vp_elf *elf)
{
    return elf->sections.count > 0 && !elf->section_names;
}

static void load_symbols(struct vp_object *object, const struct vp_elf *elf)
{
    object->symbols_loaded = object->symbols.keeps_aliases = true;
    uint64_t misses = object->misses;
    bool full = add_symbols(object, &object->own, SHT_SYMTAB);
    if (!full) {
        search_copies(object);
        full = add_symbols(object, &object->debug, SHT_SYMTAB) ||
               add_symbols(object, &object->whole, SHT_SYMTAB);
    }
    bool some = full || add_symbols(object, &object->whole, SHT_DYNSYM) ||
                add_symbols(object, &object->own, SHT_DYNSYM);
    object->go = vp_go_open(elf);
    if (!full && object->go)
        vp_go_add_symbols(object->go, &object->symbols);
    if (!full)
        some |= add_mini_debug_info(object, elf);
    vp_symbols_finish(&object->symbols);
    VP_EACH (symbol, &object->symbols.table)
        object->languages |= vp_language_shown_by(symbol->name);
    /* A hole elsewhere in the file hides no symbol: with all of these read, the file is stripped. */
    bool missed =
        object->misses > misses || (misses > 0 && (elf->sections_unreadable || lacks_section_names(elf)));
    misses = object->misses;
    vp_symbols_add_plt(&object->symbols, elf);
    object->stubs_missed = object->misses > misses;
    bool debug_file_missed = !full && object->debug.usable && object->debug.fd < 0;
    object->misses += debug_file_missed;
    uint8_t first_byte;
    if (debug_file_missed || (!full && !object->whole.usable && missed))
        object->why_unnamed = VP_UNNAMED_NOT_IN_GUEST_MEMORY;
    else if (!full && has_full_symbols(elf))
        object->why_unnamed = VP_UNNAMED_SYMBOLS_DAMAGED;
    else if (some || object->whole.usable || object->holey.read || vp_object_read(object, 0, &first_byte, 1))
        object->why_unnamed = VP_UNNAMED_NO_SYMBOL;
    else
        object->why_unnamed = VP_UNNAMED_FILE_UNREADABLE;
}

static struct vp_cfi *open_section_cfi(const struct vp_elf *elf, const char *name)
{
    const struct vp_elf_section *section = vp_elf_section(elf, name);
    if (!section || (section->flags & SHF_COMPRESSED) || !vp_arch_of(elf->abi))
        return NULL;
    return vp_cfi_new(&(struct vp_cfi_source){.bytes = elf->bytes,
                                              .arch = vp_arch_of(elf->abi),
                                              .frames = {section->offset, section->address, section->size},
                                              .debug_frame = strcmp(name, ".debug_frame") == 0});
}

static struct vp_cfi *open_eh_frame(const struct vp_elf *elf)
{
    const struct vp_elf_segment *header = vp_elf_segment(elf, PT_GNU_EH_FRAME);
    VP_EACH (load, &elf->segments) {
        if (header && header->file_size > 0 && vp_arch_of(elf->abi) && load->type == PT_LOAD &&
            header->address - load->address < load->file_size) {
            const struct vp_elf_section *section = vp_elf_section(elf, ".eh_frame");
            struct vp_cfi_source source = {.bytes = elf->bytes,
                                           .arch = vp_arch_of(elf->abi),
                                           .frames = {load->offset, load->address, load->file_size},
                                           .header = {header->offset, header->address, header->file_size}};
            if (section)
                source.frames = (struct vp_cfi_range){section->offset, section->address, section->size};
            return vp_cfi_new(&source);
        }
    }
    return open_section_cfi(elf, ".eh_frame");
}

/* NULL if there is none. */
static struct vp_cfi *eh_frame_of(struct vp_object *object, const struct vp_elf *elf)
{
    if (!object->eh_frame_loaded) {
        object->eh_frame_loaded = true;
        if (object->holey.read)
            search_copies(object);
        object->eh_frame = open_eh_frame(object->whole.usable ? &object->whole.elf : elf);
    }
    return object->eh_frame;
}

static bool is_in_stubs(const struct vp_elf *elf, uint64_t address)
{
    VP_EACH (section, &elf->sections)
        if (address - section->address < section->size && vp_starts_with(section->name, ".plt"))
            return true;
    return false;
}

static const char *shown_name(struct vp_object *object, const struct vp_symbol *symbol)
{
    const char *name = vp_map_get_pointer(&object->shown_names, symbol->address);
    if (name)
        return name;
    VP_FREED char *made = vp_folded_name(&object->symbols, symbol, object->languages);
    made = made ? made : vp_demangle_as(symbol->name, object->languages);
    name = made ? vp_arena_string(&object->symbols.names, made) : symbol->name;
    vp_map_put_pointer(&object->shown_names, symbol->address, (void *)name);
    return name;
}

void vp_object_name(struct vp_object *object, uint64_t offset, struct vp_frame *frame)
{
    const struct vp_elf *elf = layout(object);
    if (elf && !object->symbols_loaded)
        load_symbols(object, elf);
    uint64_t address = 0, start, size;
    bool is_loaded = elf && vp_elf_address_of(elf, offset, &address);
    const struct vp_symbol *symbol = is_loaded ? vp_symbols_find(&object->symbols, address) : NULL;
    frame->image = &object->image;
    frame->address = offset;
    frame->symbol = symbol ? shown_name(object, symbol) : NULL;
    frame->symbol_offset = symbol ? (uint32_t)(address - symbol->address) : 0;
    frame->symbol_size = symbol ? symbol->size : 0;
    frame->unnamed = symbol ? VP_NAMED : object->why_unnamed;
    frame->flags &= (uint8_t)~VP_FRAME_HAS_START;
    if (symbol || !is_loaded)
        return;
    if (object->stubs_missed && is_in_stubs(elf, address))
        frame->unnamed = VP_UNNAMED_NOT_IN_GUEST_MEMORY;
    if (eh_frame_of(object, elf) && vp_cfi_function(object->eh_frame, address, &start, &size) &&
        size <= UINT32_MAX && address - start <= offset) {
        frame->symbol_offset = (uint32_t)(address - start);
        frame->symbol_size = (uint32_t)size;
        frame->flags |= VP_FRAME_HAS_START;
    }
}

static struct vp_cfi *open_debug_frame(struct vp_object *object, const struct vp_elf *elf)
{
    const struct vp_elf_section *section = vp_debug_section(elf, ".debug_frame");
    size_t size;
    if (!section || !vp_section_is_packed(section) || !vp_arch_of(elf->abi))
        return open_section_cfi(elf, ".debug_frame");
    if (!(object->unpacked_debug_frame = vp_section_contents(&elf->bytes, section, MAX_UNPACKED, &size)))
        return NULL;
    return vp_cfi_new(&(struct vp_cfi_source){.bytes = vp_bytes_of_memory(object->unpacked_debug_frame, size),
                                              .arch = vp_arch_of(elf->abi),
                                              .frames = {.size = size},
                                              .debug_frame = true});
}

static const struct vp_rule *rule_in_debug_frame(struct vp_object *object, const struct vp_elf *elf,
                                                 uint64_t address)
{
    if (!object->debug_frame_loaded) {
        object->debug_frame_loaded = true;
        object->debug_frame = open_debug_frame(object, elf);
        if (!object->debug_frame)
            search_copies(object);
        if (!object->debug_frame && object->debug.usable)
            object->debug_frame = open_debug_frame(object, &object->debug.elf);
    }
    bool unreadable;
    return object->debug_frame ? vp_cfi_rule(object->debug_frame, address, &unreadable) : NULL;
}

/* The dynamic loader's and musl's entry code have no FDE to say that nothing called them. */
static bool is_entry_code(struct vp_object *object, const struct vp_elf *elf, uint64_t address)
{
    if (elf->entry == 0 || address - elf->entry >= MAX_ENTRY_CODE)
        return false;
    const struct vp_symbol *symbol = vp_symbols_find(&object->symbols, address);
    if (symbol && (symbol->address == elf->entry || strstr(symbol->name, "_start")))
        return true;
    bool unreadable = false;
    /* A library's entry point may be just its first function, and a program's has an FDE of its own. */
    return !symbol && object->eh_frame && !vp_cfi_rule(object->eh_frame, elf->entry, &unreadable) &&
           !unreadable && strstr(object->image.path, "/ld-") &&
           !vp_cfi_function_starts_within(object->eh_frame, elf->entry, address);
}

static bool is_in_known_entry_code(struct vp_object *object, const struct vp_elf *elf,
                                   const struct vp_arch *arch, uint64_t address)
{
    if (address - elf->entry >= VP_ENTRY_BYTES)
        return false;
    uint8_t code[VP_ENTRY_BYTES];
    uint64_t offset;
    if (!object->entry_code_read && vp_elf_offset_of(elf, elf->entry, &offset)) {
        /* The next page may be a hole. */
        size_t count = sizeof code, in_page = (size_t)VP_MIN(PAGE - offset % PAGE, (uint64_t)count);
        if (vp_bytes_read(&elf->bytes, offset, code, count) ||
            vp_bytes_read(&elf->bytes, offset, code, count = in_page))
            object->entry_code_size = arch->entry_code_size(code, count);
    }
    object->entry_code_read = true;
    return address - elf->entry < object->entry_code_size;
}

static bool ends_thread(const struct vp_elf *elf, uint64_t offset)
{
    const struct vp_arch *arch = vp_arch_of(elf->abi);
    uint8_t code[VP_THREAD_END_BYTES];
    return arch && vp_bytes_read(&elf->bytes, offset + 1, code, sizeof code) && arch->ends_thread(code);
}

/* For code whose FDE cannot be read. Any function may lie just after the entry point, and a library's may be
 * just its first function, so only a name or the code itself tells that nothing called it. */
static bool is_root(struct vp_object *object, const struct vp_elf *elf, uint64_t offset, uint64_t address)
{
    const struct vp_symbol *symbol = vp_symbols_find(&object->symbols, address);
    if (symbol && symbol->address == elf->entry && strcmp(symbol->name, "_start") == 0)
        return true;
    const struct vp_arch *arch = vp_arch_of(elf->abi);
    return arch && (is_in_known_entry_code(object, elf, arch, address) || ends_thread(elf, offset));
}

static const struct vp_rule *derive_rule(struct vp_object *object, const struct vp_elf *elf, uint64_t address,
                                         bool is_call)
{
    const struct vp_arch *arch = vp_arch_of(elf->abi);
    uint64_t start = vp_start_of_frame(&object->symbols, address);
    struct vp_code_source code = vp_code_of_file(elf, &object->symbols);
    return arch && vp_derive_rule(arch, &code, address, is_call, start, &object->derived)
               ? &object->derived.rule
               : NULL;
}

/* The symbols must have been loaded. */
static const struct vp_rule *rule_at(struct vp_object *object, uint64_t offset, bool is_call,
                                     enum vp_stack_end *why)
{
    const struct vp_elf *elf = layout(object);
    uint64_t address;
    *why = !elf && object->misses ? VP_END_NOT_IN_GUEST_MEMORY : VP_END_NO_UNWIND_INFO;
    if (!elf || !vp_elf_address_of(elf, offset, &address))
        return NULL;
    struct vp_cfi *eh_frame = eh_frame_of(object, elf);
    bool unreadable =
        !eh_frame && (elf->sections_unreadable || lacks_section_names(elf)) && !object->whole.usable;
    const struct vp_rule *rule = eh_frame ? vp_cfi_rule(eh_frame, address, &unreadable) : NULL;
    /* Where a table tells a signal's frame, it may know less of it than the code does. */
    struct vp_bytes code = vp_elf_by_address(elf);
    if (rule && rule->signal_frame &&
        vp_derive_signal_rule(vp_arch_of(elf->abi), &code, address, is_call, &object->derived))
        return &object->derived.rule;
    if (rule || (object->go && (rule = vp_go_rule(object->go, address))))
        return rule;
    if ((rule = rule_in_debug_frame(object, object->whole.usable ? &object->whole.elf : elf, address)))
        return rule;
    if (unreadable && object->misses)
        *why = is_root(object, elf, offset, address) ? VP_END_COMPLETE : VP_END_NOT_IN_GUEST_MEMORY;
    else if (is_entry_code(object, elf, address) || is_root(object, elf, offset, address))
        *why = VP_END_COMPLETE;
    return *why == VP_END_COMPLETE ? NULL : derive_rule(object, elf, address, is_call);
}

struct vp_site vp_object_site(struct vp_object *object, uint64_t offset, enum vp_asked asked)
{
    struct vp_frame frame = {0};
    vp_object_name(object, offset, &frame);
    enum vp_stack_end why = VP_END_NO_UNWIND_INFO;
    const struct vp_rule *rule =
        asked != VP_ASKED_NAME ? rule_at(object, offset, asked == VP_ASKED_RULE_OF_CALL, &why) : NULL;
    return (struct vp_site){rule,         frame.symbol, frame.symbol_offset, frame.symbol_size,
                            (uint8_t)why, frame.unnamed};
}

bool vp_object_read(struct vp_object *object, uint64_t offset, void *out, size_t count)
{
    const struct vp_elf *elf = layout(object);
    return elf && vp_bytes_read(&elf->bytes, offset, out, count);
}
