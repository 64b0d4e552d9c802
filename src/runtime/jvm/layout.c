#include "runtime/jvm/layout.h"

#include <stdio.h>

#include "base/text.h"

enum { MAX_ENTRIES = 8192, MAX_ENTRY_BYTES = 128, MAX_TEXT = 128 };

/* A fact has a row for each spelling. A field's `width` may be narrowed by its type. */
static const struct spelling {
    const char *type, *field;
    uint8_t fact, width;
} fields[] =
    {
        {"CodeCache", "_heap", VP_JVM_ONLY_HEAP, 8},
        {"CodeCache", "_heaps", VP_JVM_HEAPS, 8},
        {"GenericGrowableArray", "_len", VP_JVM_ARRAY_LENGTH, 4},
        {"GrowableArrayBase", "_len", VP_JVM_ARRAY_LENGTH, 4},
        {"GrowableArray<int>", "_data", VP_JVM_ARRAY_ITEMS, 8},
        {"CodeHeap", "_memory", VP_JVM_HEAP_MEMORY, 8},
        {"CodeHeap", "_segmap", VP_JVM_HEAP_MAP, 8},
        {"CodeHeap", "_log2_segment_size", VP_JVM_HEAP_SHIFT, 4},
        {"VirtualSpace", "_low_boundary", VP_JVM_SPACE_START, 8},
        {"VirtualSpace", "_high_boundary", VP_JVM_SPACE_END, 8},
        {"HeapBlock::Header", "_used", VP_JVM_BLOCK_USED, 1},
        {"CodeBlob", "_name", VP_JVM_BLOB_NAME, 8},
        {"CodeBlob", "_size", VP_JVM_BLOB_SIZE, 4},
        {"CodeBlob", "_frame_size", VP_JVM_BLOB_FRAME_WORDS, 4},
        {"CodeBlob", "_frame_complete_offset", VP_JVM_BLOB_FRAME_COMPLETE, 4},
        {"CodeBlob", "_code_offset", VP_JVM_BLOB_CODE, 4},
        {"CodeBlob", "_code_begin", VP_JVM_BLOB_CODE, 8},
        {"CodeBlob", "_data_offset", VP_JVM_BLOB_DATA, 4},
        {"CodeBlob", "_mutable_data", VP_JVM_BLOB_MUTABLE, 8},
        {"CodeBlob", "_relocation_size", VP_JVM_BLOB_RELOCATIONS, 4},
        {"nmethod", "_compile_id", VP_JVM_NMETHOD_ID, 4},
        {"nmethod", "_method", VP_JVM_NMETHOD_METHOD, 8},
        {"nmethod", "_stub_offset", VP_JVM_NMETHOD_STUBS, 4},
        {"nmethod", "_deoptimize_offset", VP_JVM_NMETHOD_DEOPT, 4},
        {"nmethod", "_deopt_handler_offset", VP_JVM_NMETHOD_DEOPT, 4},
        {"nmethod", "_deopt_handler_entry_offset", VP_JVM_NMETHOD_DEOPT, 4},
        {"nmethod", "_deopt_handler_begin", VP_JVM_NMETHOD_DEOPT, 8},
        {"nmethod", "_deoptimize_mh_offset", VP_JVM_NMETHOD_HANDLE_DEOPT, 4},
        {"nmethod", "_deopt_mh_handler_offset", VP_JVM_NMETHOD_HANDLE_DEOPT, 4},
        {"nmethod", "_deopt_mh_handler_begin", VP_JVM_NMETHOD_HANDLE_DEOPT, 8},
        {"nmethod", "_orig_pc_offset", VP_JVM_NMETHOD_ORIGINAL_PC, 4},
        {"nmethod", "_scopes_pcs_offset", VP_JVM_NMETHOD_POINTS, 4},
        {"nmethod", "_scopes_data_offset", VP_JVM_NMETHOD_SCOPES, 4},
        {"nmethod", "_scopes_data_begin", VP_JVM_NMETHOD_SCOPES, 8},
        {"nmethod", "_dependencies_offset", VP_JVM_NMETHOD_DEPENDENCIES, 4},
        {"nmethod", "_immutable_data", VP_JVM_NMETHOD_IMMUTABLE, 8},
        {"nmethod", "_metadata_offset", VP_JVM_NMETHOD_METADATA, 4},
        {"PcDesc", "_pc_offset", VP_JVM_POINT_PC, 4},
        {"PcDesc", "_scope_decode_offset", VP_JVM_POINT_SCOPE, 4},
        {"Method", "_constMethod", VP_JVM_METHOD_BODY, 8},
        {"ConstMethod", "_constMethod_size", VP_JVM_BODY_WORDS, 4},
        {"ConstMethod", "_constants", VP_JVM_BODY_POOL, 8},
        {"ConstMethod", "_flags", VP_JVM_BODY_FLAGS, 2},
        {"ConstMethod", "_flags._flags", VP_JVM_BODY_FLAGS, 4},
        {"ConstMethod", "_code_size", VP_JVM_BODY_CODE_SIZE, 2},
        {"ConstMethod", "_name_index", VP_JVM_BODY_NAME, 2},
        {"ConstantPool", "_pool_holder", VP_JVM_POOL_CLASS, 8},
        {"ConstantPool", "_source_file_name_index", VP_JVM_POOL_SOURCE, 2},
        {"InstanceKlass", "_source_file_name_index", VP_JVM_CLASS_SOURCE, 2},
        {"Klass", "_name", VP_JVM_CLASS_NAME, 8},
        {"Klass", "_class_loader_data", VP_JVM_CLASS_LOADER, 8},
        {"Klass", "_next_link", VP_JVM_CLASS_OLDER, 8},
        {"ClassLoaderData", "_klasses", VP_JVM_LOADER_NEWEST_CLASS, 8},
        {"ClassLoaderData", "_next", VP_JVM_LOADER_OLDER, 8},
        {"Symbol", "_length", VP_JVM_SYMBOL_LENGTH, 2},
        {"Symbol", "_body", VP_JVM_SYMBOL_TEXT, 1},
        {"AbstractInterpreter", "_code", VP_JVM_INTERPRETER, 8},
        {"StubQueue", "_stub_buffer", VP_JVM_QUEUE_BUFFER, 8},
        {"StubQueue", "_queue_end", VP_JVM_QUEUE_END, 4},
        {"InterpreterCodelet", "_size", VP_JVM_CODELET_SIZE, 4},
        {"InterpreterCodelet", "_description", VP_JVM_CODELET_NAME, 8},
        {"StubRoutines", "_call_stub_return_address", VP_JVM_CALL_STUB_RETURN, 8},
        {"Abstract_VM_Version", "_vm_major_version", VP_JVM_MAJOR_VERSION, 4},
        {0},
},
  types[] =
      {
          {"HeapBlock", .fact = VP_JVM_BLOCK_BYTES},
          {"CodeBlob", .fact = VP_JVM_BLOB_BYTES},
          {"nmethod", .fact = VP_JVM_NMETHOD_BYTES},
          {"PcDesc", .fact = VP_JVM_POINT_BYTES},
          {"ConstMethod", .fact = VP_JVM_BODY_BYTES},
          {"ConstantPool", .fact = VP_JVM_POOL_BYTES},
          {0},
},
  constants[] = {
      {"ConstMethod::_has_linenumber_table", .fact = VP_JVM_HAS_LINES},
      {"ConstMethodFlags::_misc_has_linenumber_table", .fact = VP_JVM_HAS_LINES},
      {0},
};

/* Each table has a variable with its address, and one for each of these with a place in an entry. */
enum column { STRIDE, NAME, VALUE, FIELD, FIELD_TYPE, IS_STATIC, ADDRESS, COLUMNS };

static const struct table {
    const char *name, *columns[COLUMNS];
    const struct spelling *spellings;
    unsigned value_width;
} tables[] = {
    {"Struct",
     {"ArrayStride", "TypeNameOffset", "OffsetOffset", "FieldNameOffset", "TypeStringOffset",
      "IsStaticOffset", "AddressOffset"},
     fields,
     8},
    {"Type", {"ArrayStride", "TypeNameOffset", "SizeOffset"}, types, 8},
    {"IntConstant", {"ArrayStride", "NameOffset", "ValueOffset"}, constants, 4},
};

/* That of the table's address, if `column` is NULL. */
static uint64_t variable_of(const struct vp_binary *binary, const struct table *table, const char *column)
{
    char name[MAX_TEXT];
    snprintf(name, sizeof name, "gHotSpotVM%s%s%s", table->name, column ? "Entry" : "s",
             column ? column : "");
    return vp_binary_symbol(binary, name);
}

bool vp_jvm_exports_tables(const struct vp_binary *binary)
{
    bool all = true;
    for (const struct table *table = tables; table < tables + VP_COUNT(tables); table++) {
        all &= variable_of(binary, table, NULL) != 0;
        for (size_t i = 0; i < COLUMNS && table->columns[i]; i++)
            all &= variable_of(binary, table, table->columns[i]) != 0;
    }
    return all;
}

struct reader {
    struct vp_memory *memory;
    struct vp_jvm_layout *layout;
    uint64_t column[COLUMNS];
    struct vp_cursor entry;
};

static uint64_t cell(const struct reader *reader, enum column column, unsigned width)
{
    return vp_cursor_at(reader->entry, reader->column[column], width);
}

/* A text that is too long is none of those that we look for. */
static bool read_text(const struct reader *reader, enum column column, char out[static MAX_TEXT])
{
    uint64_t address = cell(reader, column, 8);
    if (address && vp_live_string(reader->memory, address, out, MAX_TEXT))
        return true;
    *out = 0;
    return !address || vp_read_live(reader->memory, address + MAX_TEXT - 1, &(char){0}, 1);
}

static bool take_entry(const struct reader *reader, const struct table *table, const char *name)
{
    char field[MAX_TEXT] = "", type[MAX_TEXT] = "";
    for (const struct spelling *row = table->spellings; row->type; row++) {
        if (strcmp(row->type, name) != 0)
            continue;
        if (row->field && !*field && !read_text(reader, FIELD, field))
            return false;
        if (row->field && strcmp(row->field, field) != 0)
            continue;
        if (row->field && !read_text(reader, FIELD_TYPE, type))
            return false;
        bool is_short = strcmp(type, "u2") == 0 || vp_ends_with(type, "int16_t");
        bool is_static = row->field && cell(reader, IS_STATIC, 4);
        reader->layout->value[row->fact] = cell(reader, is_static ? ADDRESS : VALUE, table->value_width);
        reader->layout->width[row->fact] = is_short ? 2 : VP_MAX(row->width, 1);
    }
    return true;
}

static bool read_table(const struct vp_binary *binary, uint64_t bias, const struct table *table,
                       struct reader *reader)
{
    for (size_t i = 0; i < COLUMNS && table->columns[i]; i++) {
        /* A guest may not have a page that the process has never touched. */
        uint64_t variable = variable_of(binary, table, table->columns[i]);
        if (!vp_read_live(reader->memory, variable + bias, &reader->column[i], sizeof(uint64_t)) &&
            !vp_binary_read(binary, variable, &reader->column[i], sizeof(uint64_t)))
            return false;
    }
    uint8_t bytes[MAX_ENTRY_BYTES];
    char name[MAX_TEXT] = "";
    uint64_t start = vp_live_word(reader->memory, variable_of(binary, table, NULL) + bias), named = 0;
    uint64_t stride = reader->column[STRIDE];
    if (stride == 0 || stride > sizeof bytes)
        return false;
    reader->entry = vp_cursor_on(bytes, (size_t)stride);
    for (size_t i = 0; i < MAX_ENTRIES; i++) {
        if (!vp_read_live(reader->memory, start + i * stride, bytes, (size_t)stride))
            return false;
        if (!cell(reader, NAME, 8))
            return true;
        if (cell(reader, NAME, 8) != named && !read_text(reader, NAME, name))
            return false;
        named = cell(reader, NAME, 8);
        /* Some versions keep a part of nmethod in this base class. */
        if (!take_entry(reader, table,
                        table->spellings == fields && strcmp(name, "CompiledMethod") == 0 ? "nmethod" : name))
            return false;
    }
    return false;
}

static bool is_sufficient(const struct vp_jvm_layout *layout)
{
    for (enum vp_jvm_fact fact = 0; fact < VP_JVM_REQUIRED; fact++)
        if (!vp_jvm_has(layout, fact))
            return false;
#define HAS(fact) vp_jvm_has(layout, VP_JVM_##fact)
    return (HAS(ONLY_HEAP) || (HAS(HEAPS) && HAS(ARRAY_LENGTH) && HAS(ARRAY_ITEMS))) &&
           (HAS(NMETHOD_IMMUTABLE) ? HAS(BLOB_DATA) : HAS(NMETHOD_DEPENDENCIES)) &&
           (HAS(BLOB_MUTABLE) ? HAS(BLOB_RELOCATIONS) : HAS(NMETHOD_METADATA)) &&
           (HAS(CLASS_SOURCE) || HAS(POOL_SOURCE));
#undef HAS
}

enum vp_stack_end vp_jvm_read_layout(const struct vp_binary *binary, uint64_t bias, struct vp_memory *memory,
                                     struct vp_jvm_layout *layout)
{
    *layout = (struct vp_jvm_layout){0};
    for (const struct table *table = tables; table < tables + VP_COUNT(tables); table++)
        if (!read_table(binary, bias, table, &(struct reader){memory, .layout = layout}))
            return VP_END_RUNTIME_UNREADABLE;
    return is_sufficient(layout) ? VP_END_COMPLETE : VP_END_RUNTIME_UNKNOWN;
}
