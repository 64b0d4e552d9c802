#include <stdio.h>

#include "base/memory.h"
#include "base/remedy.h"
#include "unit/check.h"

#define LIMITED "a container, a service's unit or a security module may limit even root; see virtprof doctor"

TEST(root_is_left_the_rest_of_a_remedy)
{
    static const char *const cases[][2] = {
        {"run as root", LIMITED},
        {"run as root, to record other users' processes", LIMITED},
        {"run as root, or as QEMU's user with kernel.yama.ptrace_scope=0", LIMITED},
        {"run as the socket's owner, or as root", LIMITED},
        {"run as root, or: sudo sysctl a=0", "sysctl a=0"},
        {"sudo sysctl a=1, and run as root", "sysctl a=1"},
        {"run as root, and let Xen's security policy allow it", "let Xen's security policy allow it"},
        {"run as root, with xenstored running", "run with xenstored running"},
        {"run as root with xenfs mounted, or give FILE", "run with xenfs mounted, or give FILE"},
        {"raise it, or record as root, so that BPF copies it", "raise it"},
        {"record it as kvm:PID, as root; or run the agent", "record it as kvm:PID; or run the agent"},
        {"start the agent in the guest, as root, and wait",
         "start the agent in the guest, as root, and wait"},
        {"", ""},
    };
    for (size_t i = 0; i < VP_COUNT(cases); i++) {
        char remedy[320];
        snprintf(remedy, sizeof remedy, "%s", cases[i][0]);
        vp_remedy_for_root(remedy, sizeof remedy);
        assert_string_equal(remedy, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(root_is_left_the_rest_of_a_remedy)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
