#include <gmp.h>
#include <time.h>

enum { LONG_LIMBS = 400, SHORT_LIMBS = 12 };

static mp_limb_t a[LONG_LIMBS], b[SHORT_LIMBS], product[LONG_LIMBS + SHORT_LIMBS];

/* One factor is short, so GMP does it all in its schoolbook routine. */
void multiply_batch(void)
{
    for (int i = 0; i < 1000; i++)
        mpn_mul(product, a, LONG_LIMBS, b, SHORT_LIMBS);
}

void multiply_all(void)
{
    while (clock() < CLOCKS_PER_SEC)
        multiply_batch();
}

int main(void)
{
    mpn_random(a, LONG_LIMBS);
    mpn_random(b, SHORT_LIMBS);
    multiply_all();
    return 0;
}
