/* ophelp: lists and checks events. */
#include <inttypes.h>

#include "compat/oprofile/events.h"
#include "compat/oprofile/xml.h"

static bool works(const struct op_known_event *known, const char **timer_reason)
{
    *timer_reason = NULL;
    struct op_event event = {.name = known->name, .mask = "0", .kernel = true, .user = true, .known = known};
    return op_event_works(&event, timer_reason, &(struct vp_err){0});
}

static const char *cpu_type(void)
{
    const char *timer_reason;
    return works(&op_known_events[0], &timer_reason) && !timer_reason ? op_cpu_name()
                                                                      : "CPU with timer interrupt";
}

static void list_as_text(const struct op_known_event *known, const char *description)
{
    printf("%s: (counter: all)\n\t%s (min count: %" PRIu32 ")\n", known->name, description, known->least);
    if (known->mask)
        printf("\tUnit masks (default 0x%" PRIx32 ")\n\t----------\n\t0x%02" PRIx32 ": No unit mask\n",
               known->mask, known->mask);
}

static void list_as_xml(const struct op_known_event *known, const char *description)
{
    fputs("<event", stdout);
    op_xml_attribute(stdout, "event_name", known->name);
    op_xml_attribute(stdout, "desc", description);
    printf(" counter_mask=\"255\" min_count=\"%" PRIu32 "\">\n<unit_masks default=\"%" PRIu32
           "\" category=\"mandatory\">\n"
           "<unit_mask mask=\"%" PRIu32 "\" desc=\"No unit mask\"/>\n</unit_masks>\n</event>\n",
           known->least, known->mask, known->mask);
}

static int list(bool xml, bool all)
{
    static const char more[] = "'virtprof list' has this CPU's other events, which work here too.";
    if (xml) {
        fputs("<?xml version=\"1.0\" ?>\n<help_events schemaversion=\"2.1\">\n<header", stdout);
        op_xml_attribute(stdout, "title", cpu_type());
        op_xml_attribute(stdout, "doc", more);
        puts("/>");
    } else {
        printf("oprofile: available events for CPU type \"%s\"\n\n%s\n\n", cpu_type(), more);
    }
    for (const struct op_known_event *known = op_known_events; known < op_known_events + op_known_event_count;
         known++) {
        const char *timer_reason;
        if (works(known, &timer_reason) || all)
            (xml ? list_as_xml : list_as_text)(
                known,
                op_keep("%s%s", known->description, timer_reason ? "; here the timer takes its place" : ""));
    }
    fputs(xml ? "</help_events>\n" : "", stdout);
    return 0;
}

static int describe(char **specs, int mode, bool has_count)
{
    for (size_t i = 0; specs[i]; i++) {
        struct op_event event;
        struct vp_err err;
        const char *timer_reason;
        if (!op_event_parse(specs[i], has_count && strchr(specs[i], ':'), &event, &err) ||
            (mode == 'e' && !op_event_works(&event, &timer_reason, &err)))
            return op_print_error(&err);
        if (mode == 'e' && has_count && !strchr(specs[i], ':'))
            return op_error("No count specified for event %s", event.name);
        if (mode == 'e')
            printf("%zu ", i);
        else
            printf("%llu\n", mode == 'u' ? strtoull(event.mask, NULL, 0)
                             : mode == 0 ? op_event_code(&event)
                                         : 0);
    }
    fputs(mode == 'e' ? "\n" : "", stdout);
    return 0;
}

int op_help_main(int argc, char **argv)
{
    static const struct option options[] = {{"get-cpu-type", 0, 0, 'r'},
                                            {"get-default-event", 0, 0, 'd'},
                                            {"cpu-type", 1, 0, 'c'},
                                            {"check-events", 0, 0, 'e'},
                                            {"callgraph", 1, 0, 'g'},
                                            {"unit-mask", 0, 0, 'u'},
                                            {"extra-mask", 0, 0, 'E'},
                                            {"ignore-count", 0, 0, 'i'},
                                            {"xml", 0, 0, 'X'},
                                            {"version", 0, 0, 'v'},
                                            {"help", 0, 0, 'h'},
                                            {"usage", 0, 0, 'h'},
                                            {0}};
    int mode = 0;
    bool has_count = true, xml = false, all = false;
    for (int letter; (letter = op_next_option(argc, argv, "rdc:euEiXvh", options)) != -1;) {
        if (letter == 'v')
            return op_print_version(stdout);
        if (letter == 'r' || letter == 'd')
            return puts(letter == 'r' ? cpu_type() : op_default_event()) < 0;
        if (letter == 'h' || letter == '?')
            return letter == '?' && optopt != '?' ? op_print_usage() : op_print_help(stdout);
        mode = strchr("euE", letter) ? letter : mode;
        has_count &= letter != 'i';
        xml |= letter == 'X';
        all |= letter == 'c';
    }
    if (mode && optind == argc)
        return op_error("no event is given");
    return optind < argc ? describe(argv + optind, mode, has_count) : list(xml, all);
}
