#include "source/folded/counts.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "stream/sample.h"

#define DIGITS "0123456789"
enum { MOST_DECIMALS = 15 };
/* Past nine digits there is mostly the noise of binary fractions, as in 0.30000000000000004. */
static const double precision = 1e-9;

static bool is_plain(const char *word)
{
    return !word[strspn(word, DIGITS)];
}

static bool parse_decimal(const char *word, double *out)
{
    char *end;
    *out = strtod(word, &end);
    return !*end && !word[strspn(word, DIGITS ".eE+-")] && *word != '-' && isfinite(*out);
}

void vp_count_scale_see(struct vp_count_scale *scale, const char *word, uint64_t line)
{
    double value;
    if (!parse_decimal(word, &value))
        return;
    scale->total += value;
    if (is_plain(word)) {
        scale->has_plain = true;
        return;
    }
    size_t whole = strspn(word, DIGITS);
    bool like_thousands = whole <= 3 && *word != '0' && word[whole] == '.' && strlen(word) == whole + 4 &&
                          is_plain(word + whole + 1);
    scale->like_thousands = like_thousands && !scale->like_thousands ? line : scale->like_thousands;
    scale->has_clear_fraction |= !like_thousands;
    scale->has_fraction |= value != round(value);
    for (double scaled; scale->decimals < MOST_DECIMALS; scale->decimals++) {
        scaled = value * pow(10, scale->decimals);
        if (fabs(scaled - round(scaled)) <= scaled * precision)
            break;
    }
}

bool vp_count_scale_settle(struct vp_count_scale *scale, struct vp_err *err)
{
    scale->factor = 1;
    for (unsigned i = 0;
         i < scale->decimals && scale->total * (double)scale->factor * 20 < (double)VP_MAX_SAMPLE_COUNT; i++)
        scale->factor *= 10;
    return !scale->like_thousands || scale->has_clear_fraction ||
           (scale->has_fraction && !scale->has_plain) ||
           vp_fail(err, VP_E_CORRUPT,
                   "leave out what separates thousands, or give one fraction a fourth digit",
                   "line %" PRIu64 ": the point in its count may start a fraction, or separate thousands",
                   scale->like_thousands);
}

bool vp_parse_count(const struct vp_count_scale *scale, const char *word, uint64_t *out)
{
    double value;
    if (scale->factor == 1 && is_plain(word))
        return vp_parse_number(word, 0, VP_MAX_SAMPLE_COUNT, out);
    if (!parse_decimal(word, &value) || (value *= (double)scale->factor) > (double)VP_MAX_SAMPLE_COUNT)
        return false;
    *out = (uint64_t)round(value);
    return true;
}
