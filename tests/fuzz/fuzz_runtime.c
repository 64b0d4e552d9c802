/* Every runtime's reader, from the samples in tests/replays/runtimes. */
#include "tools/saved_runtime.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static FILE *nowhere;
    nowhere = nowhere ? nowhere : fopen("/dev/null", "w");
    replay_runtime(nowhere, data, size);
    return 0;
}
