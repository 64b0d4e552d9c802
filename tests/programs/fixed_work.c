/* The same amount of work each time, so that its duration shows a slowdown. */
static volatile unsigned sink;

__attribute__((noinline)) static void churn(void)
{
    for (unsigned i = 0; i < 1000000; i++)
        sink = sink * 31 + i;
}

int main(void)
{
    for (int round = 0; round < 600; round++)
        churn();
    return 0;
}
