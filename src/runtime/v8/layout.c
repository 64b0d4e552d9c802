#include "runtime/v8/layout.h"

#include <stdio.h>

/* From V8's objects/code.h, code-kind.h, bytecode-array.tq and deoptimization-data.h, heap/memory-chunk.h,
 * snapshot/embedded/embedded-data.h and codegen/source-position-table.cc. */
static const struct vp_v8_release releases[] = {
    {10, 2, 16, 24, 48, 40, 0, 3, 32, 2, 6, 8, 28, VP_V8_PLAIN_POSITIONS},   /* Node 18 */
    {11, 3, 16, 24, 48, 56, 40, 3, 32, 2, 6, 8, 32, VP_V8_PLAIN_POSITIONS},  /* 20 */
    {12, 4, 8, 16, 48, 52, 40, 3, 24, 2, 6, 0, 12, VP_V8_PLAIN_POSITIONS},   /* 22 */
    {13, 6, 8, 16, 52, 56, 40, 3, 24, 3, 7, 0, 12, VP_V8_NONE_IN_MAGLEV},    /* 24 */
    {14, 1, 8, 16, 52, 56, 40, 3, 24, 3, 7, 0, 12, VP_V8_FLAGGED_POSITIONS}, /* 25 */
    {14, 6, 8, 16, 52, 56, 40, 4, 24, 3, 7, 0, 12, VP_V8_FLAGGED_POSITIONS}, /* 26 */
};

static const struct vp_v8_cpu *const cpus[VP_ABI_COUNT] = {
    [VP_ABI_X86_64] = &vp_v8_x86_64, [VP_ABI_ARM64] = &vp_v8_arm64};

enum { LARGEST_OFFSET = 1024, LARGEST_TYPE = UINT16_MAX };

static bool read_number(const struct vp_binary *binary, const char *symbol, uint32_t *out)
{
    uint64_t address = vp_binary_symbol(binary, symbol);
    return address && vp_binary_read(binary, address, out, sizeof *out);
}

static bool read_constants(struct vp_v8_layout *layout, const struct vp_binary *binary)
{
    uint16_t tagged_size = 0;
    bool apart = layout->release.code_start != 0;
    const struct {
        uint16_t *out;
        uint32_t most;
        const char *names[3]; /* in one version or another */
    } constants[] = {
        {&tagged_size, VP_V8_WORD, {"TaggedSize"}},
        {&layout->type.map, LARGEST_TYPE, {"type_Map__MAP_TYPE"}},
        {&layout->type.shared, LARGEST_TYPE, {"type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE"}},
        {&layout->type.scope, LARGEST_TYPE, {"type_ScopeInfo__SCOPE_INFO_TYPE"}},
        {&layout->type.script, LARGEST_TYPE, {"type_Script__SCRIPT_TYPE"}},
        {&layout->type.debug_info, LARGEST_TYPE, {"type_DebugInfo__DEBUG_INFO_TYPE"}},
        {&layout->type.bytecode, LARGEST_TYPE, {"type_BytecodeArray__BYTECODE_ARRAY_TYPE"}},
        {&layout->type.interpreter_data, LARGEST_TYPE, {"type_InterpreterData__INTERPRETER_DATA_TYPE"}},
        {&layout->type.code, LARGEST_TYPE, {"type_Code__CODE_TYPE"}},
        {&layout->type.positions,
         LARGEST_TYPE,
         {"type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE", "type_ByteArray__BYTE_ARRAY_TYPE"}},
        {&layout->type.instructions,
         LARGEST_TYPE,
         {apart ? "type_InstructionStream__INSTRUCTION_STREAM_TYPE" : "type_Code__CODE_TYPE"}},
        {&layout->baseline_kind, LARGEST_TYPE, {"CodeKindBaseline"}},
        {&layout->wasm_frame, LARGEST_TYPE, {"frametype_WasmFrame"}},
        {&layout->instructions_header,
         LARGEST_OFFSET,
         {apart ? "class_InstructionStream__instruction_start__uintptr_t"
                : "class_Code__instruction_start__uintptr_t"}},
        {&layout->bytecode_header, LARGEST_OFFSET, {"class_BytecodeArray__data__uintptr_t"}},
        {&layout->function_shared, LARGEST_OFFSET, {"class_JSFunction__shared__SharedFunctionInfo"}},
        {&layout->shared_scope,
         LARGEST_OFFSET,
         {"class_SharedFunctionInfo__name_or_scope_info__Object",
          "class_SharedFunctionInfo__name_or_scope_info__Tagged_Object_",
          "class_SharedFunctionInfo__name_or_scope_info__Tagged_NameOrScopeInfoT_"}},
        {&layout->shared_script,
         LARGEST_OFFSET,
         {"class_SharedFunctionInfo__script_or_debug_info__HeapObject",
          "class_SharedFunctionInfo__script__Tagged_HeapObject_"}},
        {&layout->scope_locals, LARGEST_OFFSET, {"scopeinfo_idx_first_vars"}},
    };
    for (size_t i = 0; i < VP_COUNT(constants); i++) {
        uint32_t value = 0;
        bool found = false;
        for (size_t j = 0; j < VP_COUNT(constants[i].names) && constants[i].names[j] && !found; j++) {
            VP_FREED char *symbol = vp_format("v8dbg_%s", constants[i].names[j]);
            found = read_number(binary, symbol, &value);
        }
        if (!found || value > constants[i].most)
            return false;
        *constants[i].out = (uint16_t)value;
    }
    layout->scope_locals = (uint16_t)((1 + layout->scope_locals) * VP_V8_WORD);
    return tagged_size == VP_V8_WORD;
}

static void read_bytecode_sizes(struct vp_v8_layout *layout, const struct vp_binary *binary)
{
    const struct vp_export *table =
        vp_exports_find(&binary->exports, "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE");
    size_t widths = VP_COUNT(layout->bytecode_sizes);
    for (size_t i = 0; table && table->size <= sizeof layout->bytecode_sizes && i < widths; i++)
        vp_binary_read(binary, table->address + i * (table->size / widths), layout->bytecode_sizes[i],
                       (size_t)table->size / widths);
}

bool vp_v8_read_layout(struct vp_v8_layout *layout, const struct vp_binary *binary,
                       char version[static VP_VERSION_TEXT])
{
    uint32_t major, minor;
    if (!read_number(binary, "_ZN2v88internal7Version6major_E", &major) ||
        !read_number(binary, "_ZN2v88internal7Version6minor_E", &minor))
        return false;
    snprintf(version, VP_VERSION_TEXT, "%u.%u", major, minor);
    for (size_t i = 0; i < VP_COUNT(releases); i++)
        if (releases[i].major == major && releases[i].minor == minor)
            layout->release = releases[i];
    read_bytecode_sizes(layout, binary);
    layout->arch = vp_arch_of(binary->abi);
    layout->cpu = layout->arch ? cpus[binary->abi] : NULL;
    return layout->cpu && layout->release.major && read_constants(layout, binary);
}
