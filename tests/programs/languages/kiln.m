#include <objc/runtime.h>

@interface Oven {
    Class isa;
}
@end

@implementation Oven
+ (int)heat:(int)steps from:(volatile int)total
{
    while (steps-- > 0)
        total ^= steps;
    return total;
}
@end

int main(void)
{
    return [Oven heat:300000000 from:1] == -1;
}
