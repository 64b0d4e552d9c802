#include "object/derived.h"

#include "base/text.h"

/* Their code is in another file, or leaves by a jump that cannot be told from a switch's. */
static bool never_returns(const void *symbols, uint64_t function)
{
    static const char *const names[] = {"abort",
                                        "exit",
                                        "_exit",
                                        "_Exit",
                                        "quick_exit",
                                        "pthread_exit",
                                        "thrd_exit",
                                        "err",
                                        "errx",
                                        "verr",
                                        "verrx",
                                        "longjmp",
                                        "_longjmp",
                                        "siglongjmp",
                                        "__longjmp_chk",
                                        "__assert_fail",
                                        "__stack_chk_fail",
                                        "__stack_chk_fail_local",
                                        "__chk_fail",
                                        "__fortify_fail",
                                        "__libc_start_main",
                                        "_Unwind_Resume",
                                        "__cxa_throw",
                                        "__cxa_rethrow",
                                        "__cxa_bad_cast",
                                        "__cxa_bad_typeid",
                                        "__cxa_call_unexpected",
                                        "__cxa_throw_bad_array_new_length",
                                        "_ZSt9terminatev"};
    const struct vp_symbol *symbol = vp_symbols_find(symbols, function);
    if (!symbol || symbol->address != function)
        return false;
    size_t length = strcspn(symbol->name, "@");
    for (size_t i = 0; i < VP_COUNT(names); i++)
        if (strlen(names[i]) == length && memcmp(names[i], symbol->name, length) == 0)
            return true;
    return vp_starts_with(symbol->name, "_ZSt") && strstr(symbol->name, "__throw_");
}

struct vp_code_source vp_code_of_file(const struct vp_elf *elf, const struct vp_symbols *symbols)
{
    return (struct vp_code_source){vp_elf_by_address(elf), never_returns, symbols};
}

/* The part of a function that a compiler has moved away starts within its frame. */
uint64_t vp_start_of_frame(const struct vp_symbols *symbols, uint64_t address)
{
    const struct vp_symbol *symbol = vp_symbols_find(symbols, address);
    return symbol && !strstr(symbol->name, ".cold") ? symbol->address : 0;
}
