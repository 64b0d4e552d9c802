#include "base/remedy.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

static const char *const needless[] = {"run as root", "record as root", "run the agent as root",
                                       "or as root"};

static void cut(char *at, size_t length)
{
    memmove(at, at + length, strlen(at + length) + 1);
}

/* The length of the words at `text` that join two clauses; or 0. */
static size_t joint_length(const char *text)
{
    static const char *const joints[] = {", or: ", ", or ", ", and ", "; or "};
    for (size_t i = 0; i < VP_COUNT(joints); i++)
        if (vp_starts_with(text, joints[i]))
            return strlen(joints[i]);
    return 0;
}

/* Leaves the other clauses, if they make sense alone. */
static void drop_clause(char *remedy, char *clause, size_t length)
{
    char *rest = clause + length;
    size_t joint = joint_length(rest);
    if (joint && !vp_starts_with(rest + joint, "as ") && !vp_starts_with(rest + joint, "only ")) {
        cut(clause, length + joint);
    } else if (vp_starts_with(rest + (*rest == ','), " with ")) {
        char *verb_end = strchrnul(clause, ' ');
        cut(verb_end, (size_t)(rest - verb_end) + (*rest == ','));
    } else {
        while (clause > remedy && !(joint_length(clause) && clause + joint_length(clause) == rest - length))
            clause--;
        *clause = 0;
    }
}

void vp_remedy_for_root(char *remedy, size_t size)
{
    if (!*remedy)
        return;
    for (size_t i = 0; i < VP_COUNT(needless); i++)
        for (char *at; (at = strstr(remedy, needless[i]));)
            drop_clause(remedy, at, strlen(needless[i]));
    for (char *at; (at = strstr(remedy, ", as root;"));)
        cut(at, strlen(", as root"));
    for (char *at; (at = strstr(remedy, "sudo "));)
        cut(at, strlen("sudo "));
    if (!*remedy)
        snprintf(
            remedy, size,
            "a container, a service's unit or a security module may limit even root; see virtprof doctor");
}

void vp_fit_remedy(char *remedy, size_t size)
{
    /* Asked only where it matters, since a sandbox may forbid the call. */
    if ((strstr(remedy, "as root") || strstr(remedy, "sudo ")) && geteuid() == 0)
        vp_remedy_for_root(remedy, size);
}
