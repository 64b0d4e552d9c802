#define PCRE2_CODE_UNIT_WIDTH 8
#include <err.h>
#include <pcre2.h>
#include <time.h>

static PCRE2_UCHAR text[1 << 16];

void scan_text(const pcre2_code *pattern, pcre2_match_data *match)
{
    if (pcre2_jit_match(pattern, text, sizeof(text), 0, 0, match, NULL) != PCRE2_ERROR_NOMATCH)
        errx(1, "the text should not match");
}

void scan_all(const pcre2_code *pattern)
{
    pcre2_match_data *match = pcre2_match_data_create_from_pattern(pattern, NULL);

    while (clock() < CLOCKS_PER_SEC)
        scan_text(pattern, match);
}

int main(void)
{
    int error;
    PCRE2_SIZE where;
    pcre2_code *pattern =
        pcre2_compile((PCRE2_SPTR) "([a-z]+) ([a-z]+)[0-9]", PCRE2_ZERO_TERMINATED, 0, &error, &where, NULL);

    if (!pattern || pcre2_jit_compile(pattern, PCRE2_JIT_COMPLETE))
        errx(77, "PCRE2's JIT does not work here");
    for (size_t i = 0; i < sizeof(text); i++)
        text[i] = i % 9 ? 'a' + i % 26 : ' ';
    scan_all(pattern);
    return 0;
}
