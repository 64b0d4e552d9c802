#include <stdint.h>

#include "base/memory.h"
#include "object/demangle/by_file.h"
#include "object/demangle/demangle.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_FREED char *symbol = vp_format("%.*s", (int)size, size ? (const char *)data : "");
    free(vp_demangle(symbol));
    for (unsigned language = VP_LANGUAGE_ADA; language <= VP_LANGUAGE_GCCGO; language *= 2)
        free(vp_demangle_as(symbol, language | vp_language_shown_by(symbol)));
    return 0;
}
