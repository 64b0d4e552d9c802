#include "query/period.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "query/weights.h"

/* Moves past them only if there are exactly that many digits, of a value within the bounds. */
static bool take_digits(const char **text, size_t count, int least, int most, int *out)
{
    if (strspn(*text, "0123456789") < count)
        return false;
    int value = 0;
    for (size_t i = 0; i < count; i++)
        value = 10 * value + (*text)[i] - '0';
    if (value < least || value > most)
        return false;
    *text += count;
    *out = value;
    return true;
}

static bool take(const char **text, const char *any_of)
{
    bool there = **text && strchr(any_of, **text);
    *text += there;
    return there;
}

static bool take_time(const char **text, struct tm *parts, uint64_t *fraction)
{
    parts->tm_sec = 0;
    if (!take_digits(text, (*text)[0] && (*text)[1] == ':' ? 1 : 2, 0, 23, &parts->tm_hour) ||
        !take(text, ":") || !take_digits(text, 2, 0, 59, &parts->tm_min) ||
        (take(text, ":") && !take_digits(text, 2, 0, 60, &parts->tm_sec)))
        return false;
    int digit;
    if (take(text, "."))
        for (uint64_t unit = VP_SECOND / 10; take_digits(text, 1, 0, 9, &digit); unit /= 10)
            *fraction += (uint64_t)digit * unit;
    return true;
}

static bool parse_date(const char *text, uint64_t *out)
{
    struct tm parts = {.tm_isdst = -1};
    uint64_t fraction = 0;
    if (!take_digits(&text, 4, 1970, 2200, &parts.tm_year) || !take(&text, "-") ||
        !take_digits(&text, 2, 1, 12, &parts.tm_mon) || !take(&text, "-") ||
        !take_digits(&text, 2, 1, 31, &parts.tm_mday) ||
        (take(&text, "T ") && !take_time(&text, &parts, &fraction)))
        return false;
    parts.tm_year -= 1900;
    parts.tm_mon--;
    struct tm day = {.tm_year = parts.tm_year, .tm_mon = parts.tm_mon, .tm_mday = parts.tm_mday};
    timegm(&day);
    int sign = *text == '-' ? -1 : 1, hours = 0, minutes = 0;
    bool has_offset = take(&text, "+-"), has_zone = has_offset || take(&text, "Z");
    if (has_offset && (!take_digits(&text, 2, 0, 23, &hours) ||
                       ((take(&text, ":") || *text) && !take_digits(&text, 2, 0, 59, &minutes))))
        return false;
    if (*text || day.tm_mday != parts.tm_mday)
        return false;
    int64_t seconds =
        has_zone ? (int64_t)timegm(&parts) - (int64_t)sign * (hours * 60 + minutes) * 60 : mktime(&parts);
    *out = (uint64_t)VP_MAX(seconds, 0) * VP_SECOND + fraction;
    return true;
}

/* The last one up to `now`; or, if that is not after `after`, the first one that is. */
static bool parse_time_of_day(const char *text, uint64_t now, uint64_t after, uint64_t *out)
{
    struct tm today = {0};
    uint64_t fraction = 0;
    localtime_r(&(time_t){(time_t)(now / VP_SECOND)}, &today);
    if (!take_time(&text, &today, &fraction) || *text)
        return false;
    for (int days = -1; days <= 1; days++) {
        struct tm parts = today;
        parts.tm_mday += days;
        parts.tm_isdst = -1;
        time_t seconds = mktime(&parts);
        uint64_t moment = (uint64_t)VP_MAX(seconds, 0) * VP_SECOND + fraction;
        if (days < 0 || moment <= now || *out <= after)
            *out = moment;
    }
    return true;
}

static bool parse_moment(const char *text, uint64_t now, uint64_t after, uint64_t *out, struct vp_err *err)
{
    uint64_t ago = 0;
    if (!text || !*text || parse_date(text, out) || parse_time_of_day(text, now, after, out) ||
        (*text == '@' && vp_parse_seconds(text + 1, out)))
        return true;
    if (strcasecmp(text, "now") != 0 && !vp_parse_duration(text, 0, &ago))
        return vp_fail(err, VP_E_USAGE, "write 30s, 10min, 2h, 3d, 02:00, 2026-03-14 or 2026-03-14T02:00:30Z",
                       "'%s' is not a time%s", text, vp_parse_seconds(text, &ago) ? ": it needs a unit" : "");
    *out = now - VP_MIN(ago, now);
    return true;
}

bool vp_period_parse(const char *since, const char *until, uint64_t now, struct vp_period *out,
                     struct vp_err *err)
{
    *out = VP_ALL_TIME;
    if (!parse_moment(since, now, 0, &out->since, err) ||
        !parse_moment(until, now, out->since, &out->until, err))
        return false;
    char from[32], to[32];
    return out->since < out->until ||
           vp_fail(err, VP_E_USAGE, "the earlier time comes first, as in since 20m until 10m",
                   "there is no time from %s until %s", vp_moment_text(from, out->since),
                   vp_moment_text(to, out->until));
}

const char *vp_moment_text(char out[static 32], uint64_t realtime)
{
    struct tm parts = {0};
    localtime_r(&(time_t){(time_t)(realtime / VP_SECOND)}, &parts);
    strftime(out, 32, "%Y-%m-%d %H:%M:%S", &parts);
    return out;
}

void vp_profile_keep_within(struct vp_profile *profile, uint64_t from, uint64_t to)
{
    vp_vec_filter(sample, &profile->samples, sample->time >= from && sample->time < to);
    vp_vec_filter(lost, &profile->losses, lost->time >= from && lost->time < to);
    vp_vec_filter(exits, &profile->exits, exits->time >= from && exits->time < to);
    vp_profile_weigh(profile);
}

bool vp_profile_crop(struct vp_profile *profile, struct vp_period period)
{
    uint64_t began = profile->start_realtime, length = profile->end - profile->start;
    uint64_t skipped = period.since > began ? period.since - began : 0;
    if (period.until <= began || skipped > length)
        return false;
    uint64_t reach = VP_MIN(period.until - began, length);
    uint64_t from = skipped ? profile->start + skipped : 0;
    uint64_t to = period.until - began <= length ? profile->start + reach : UINT64_MAX;
    vp_profile_keep_within(profile, from, to);
    for (size_t i = 0; reach - skipped < length && i < profile->costs.count; i++) {
        struct vp_cost *cost = &profile->costs.at[i];
        double part = (double)(reach - skipped) / (double)length;
        cost->cpu_time = (uint64_t)(part * (double)(cost->cpu_time >> 1)) << 1;
        cost->pause_time = (uint64_t)(part * (double)(cost->pause_time >> 1)) << 1;
        cost->pauses = (uint64_t)(part * (double)(cost->pauses >> 1)) << 1;
        cost->skipped = (uint64_t)(part * (double)(cost->skipped >> 1)) << 1;
    }
    profile->end = profile->start + reach;
    profile->start += skipped;
    profile->start_realtime += skipped;
    return true;
}
