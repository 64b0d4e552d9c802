// Slow to compile, which is its use; run, it spends its time in a template.
#include <algorithm>
#include <ctime>
#include <map>
#include <regex>
#include <string>
#include <vector>

namespace shapes
{
template <typename T, int Sides> struct Polygon {
    __attribute__((noinline)) static T perimeter(T side)
    {
        volatile T sum = 0;
        for (int i = 0; i < Sides * 100000; i++)
            sum = sum + side;
        return sum;
    }
};
} // namespace shapes

int main(int argc, char **argv)
{
#ifndef QUICK
    std::map<std::string, std::vector<int>> found;
    for (int i = 1; i < argc; i++)
        if (std::regex_search(argv[i], std::regex("[a-z]+")))
            found[argv[i]].push_back(i);
#endif
    while (std::clock() < CLOCKS_PER_SEC / 5)
        shapes::Polygon<long, 6>::perimeter(argc + (argv[0][0] & 1));
    return 0;
}
