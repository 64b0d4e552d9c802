#include "guest/linux/kallsyms.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (unsigned word = 4; word <= 8; word += 4) {
        struct vp_kernel_copy copy = {data, size, word == 8 ? 0xffffffff90000000 : 0xc8000000, word};
        struct vp_kallsyms_tables tables;
        struct vp_ksyms symbols = {0};
        struct vp_symbols functions = {0};
        size_t digits = vp_kallsyms_find_digits(&copy, 0);
        if (digits == SIZE_MAX || !vp_kallsyms_locate(&copy, digits, &tables) ||
            !vp_kallsyms_decode(&copy, &tables, &symbols))
            continue;
        for (size_t i = 1; i < symbols.all.count; i++)
            if (symbols.all.at[i].address < symbols.all.at[i - 1].address)
                abort();
        vp_ksyms_functions(&symbols, &functions);
        vp_symbols_free(&functions);
        vp_ksyms_free(&symbols);
    }
    return 0;
}
