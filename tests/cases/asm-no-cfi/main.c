#include <time.h>

unsigned long scramble(unsigned long rounds);

void seal_block(void)
{
    scramble(2000000);
}

void seal_stream(void)
{
    while (clock() < CLOCKS_PER_SEC)
        seal_block();
}

int main(void)
{
    seal_stream();
    return 0;
}
