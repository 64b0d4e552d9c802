#include "daemon/sender.h"

#include "daemon/parts.h"

#define LONGEST_BACKOFF (60 * VP_SECOND)
/* Pyroscope's default is 4 MB a second, uncompressed. */
#define TIME_PER_BYTE (VP_SECOND / 3500000)
enum { SMALLEST_PART = 4096, LARGEST_REQUEST = 64 << 20 };

/* From one second, doubling, with up to a half more so that a fleet's retries spread out. */
static uint64_t backoff(unsigned attempts)
{
    uint64_t base = VP_MIN(VP_SECOND << VP_MIN(attempts - 1, 8u), LONGEST_BACKOFF);
    return base + vp_hash_mix(vp_hash_seed, vp_now()) % (base / 2);
}

enum outcome { SETTLED, SPLIT, ENDED };

static enum outcome send_part(struct vp_sender *sender, const struct vp_push_part *part, bool divisible)
{
    VP_SCOPED(vp_request_to_send_free)
    struct vp_request_to_send request = vp_destination_request(sender->destination, sender->labels, part);
    for (unsigned doubts = 0;;) {
        struct vp_answer answer =
            part->plain_size <= LARGEST_REQUEST
                ? vp_client_post(sender->client, &request)
                : (struct vp_answer){VP_REJECTED, .text = "one stack takes over 64 MiB, and is not sent"};
        enum vp_verdict verdict = answer.verdict;
        if (verdict <= VP_PARTLY_REJECTED) {
            sender->metrics->requests++;
            sender->metrics->bytes += request.body.count;
            sender->metrics->rejected += verdict == VP_PARTLY_REJECTED;
            sender->attempts = 0;
            return verdict == VP_ACCEPTED ||
                           sender->failed(sender->context,
                                          &(struct vp_send_failure){verdict, .answer = &answer})
                       ? SETTLED
                       : ENDED;
        }
        sender->metrics->failures++;
        if (verdict == VP_TOO_LARGE && divisible && part->plain_size > SMALLEST_PART) {
            sender->max_bytes = part->plain_size / 2;
            return SPLIT;
        }
        bool again = verdict == VP_TRY_AGAIN || verdict == VP_SET_UP_WRONG ||
                     (verdict == VP_TRY_ONCE_MORE && doubts++ == 0);
        struct vp_send_failure failure = {verdict, &answer, ++sender->attempts, 0};
        uint64_t delay = verdict == VP_SET_UP_WRONG ? LONGEST_BACKOFF : backoff(failure.attempts);
        failure.delay = again ? VP_MAX(delay, answer.retry_after) : 0;
        sender->metrics->rejected += !again;
        sender->attempts = again ? sender->attempts : 0;
        if (!sender->failed(sender->context, &failure))
            return ENDED;
        if (!again)
            return SETTLED;
    }
}

bool vp_send_profile(struct vp_sender *sender, struct vp_profile *profile, size_t position)
{
    vp_parts_prepare(profile, sender->destination->kind);
    VP_SCOPED(vp_labels_free) struct vp_labels labels = {.profile = profile};
    while (position < profile->samples.count) {
        struct vp_push_part part;
        struct vp_part_orders orders = {sender->destination->kind, sender->labels,
                                        sender->max_bytes ? sender->max_bytes : VP_MAX_PART_BYTES};
        size_t end = vp_parts_make(profile, &labels, position, &orders, &part);
        enum outcome outcome = send_part(sender, &part, end - position > 1);
        vp_buffer_free(&part.body);
        if (outcome == ENDED || (outcome == SETTLED && !sender->advanced(sender->context, position = end)))
            return false;
        struct timespec pace = vp_timespec(part.plain_size * TIME_PER_BYTE);
        nanosleep(&pace, NULL);
    }
    return true;
}
