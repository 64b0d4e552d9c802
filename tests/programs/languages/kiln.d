module kiln;

struct Oven(T)
{
    pragma(inline, false) T heat(T seed, int[] steps) const
    {
        foreach (i; 0 .. 200_000_000)
            seed = seed * 31 + steps[0];
        return seed;
    }
}

int main()
{
    return Oven!long().heat(1, [1]) == 0;
}
