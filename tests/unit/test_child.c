#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/file.h"
#include "base/sandbox.h"
#include "unit/check.h"

static struct vp_child start(struct vp_child_options options)
{
    struct vp_child child;
    struct vp_err err = {0};
    options.what = "a child";
    if (!vp_child_start(&child, &options, &err))
        fail_msg("%s", err.cause);
    return child;
}

static int exit_status_of(struct vp_child_options options)
{
    struct vp_child child = start(options);
    assert_true(vp_child_ended(&child, true));
    vp_fd_drop(&child.link);
    return vp_shell_status(child.status);
}

/* A bit for each of three descriptors. */
static int which_are_open(void *context, int link)
{
    (void)link;
    const int *fds = context;
    int bits = 0;
    for (int i = 0; i < 3; i++)
        bits |= (fcntl(fds[i], F_GETFD) >= 0) << i;
    return bits;
}

static void a_child_has_only_the_descriptors_asked_for(void **state)
{
    (void)state;
    int fds[] = {open("/", O_RDONLY | O_CLOEXEC), open("/", O_RDONLY), open("/", O_RDONLY | O_CLOEXEC)};
    struct vp_child_options options = {.run = which_are_open, .context = fds, VP_KEPT(-1, fds[0])};
    assert_int_equal(exit_status_of(options), 1);
    options.keeps_inherited = true;
    assert_int_equal(exit_status_of(options), 3);
    for (size_t i = 0; i < VP_COUNT(fds); i++)
        close(fds[i]);
}

static void a_program_gets_its_streams_or_fails_with_a_cause(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    const char *words[] = {"sh", "-c", "cat; echo out; echo lost >&2; exit 7", NULL};
    assert_int_equal(
        exit_status_of((struct vp_child_options){.argv = words, .stdio = (int[]){-1, ends[1], -1}}), 7);
    close(ends[1]);
    char text[16] = "";
    assert_int_equal(read(ends[0], text, sizeof text - 1), 4);
    assert_string_equal(text, "out\n");
    close(ends[0]);

    struct vp_child child;
    struct vp_err err;
    words[0] = "/no/such/program";
    assert_false(vp_child_start(&child, &(struct vp_child_options){.argv = words}, &err));
    assert_int_equal(child.pid, 0);
    assert_string_equal(err.cause, "cannot run /no/such/program: No such file or directory");
}

static int try_to_open(void *context, int link)
{
    (void)context;
    (void)link;
    return open("/", O_RDONLY) < 0 && errno == EPERM ? 5 : 6;
}

static bool refuse(unsigned long allowed_ioctl, struct vp_err *err)
{
    return vp_fail(err, VP_E_UNSUPPORTED, NULL, "no sandbox for %lu", allowed_ioctl);
}

static void a_child_runs_in_its_sandbox_or_not_at_all(void **state)
{
    (void)state;
    struct vp_child_options options = {.run = try_to_open, .sandbox = vp_sandbox_enter};
    assert_int_equal(exit_status_of(options), 5);
    options.sandbox = refuse;
    options.allowed_ioctl = 9;
    struct vp_child child;
    struct vp_err err;
    assert_false(vp_child_start(&child, &options, &err));
    assert_string_equal(err.cause, "no sandbox for 9");
    assert_int_equal(vp_shell_status(child.status), 1);
}

static int wait_on_pipe(void *context, int link)
{
    (void)link;
    return vp_read_all(*(int *)context, &(char){0}, 1);
}

static int leave_a_confined_orphan(void *context, int link)
{
    struct vp_child child = start((struct vp_child_options){.run = wait_on_pipe,
                                                            .context = context,
                                                            VP_KEPT(*(int *)context),
                                                            .death_signal = SIGKILL,
                                                            .sandbox = vp_sandbox_enter});
    return !vp_write_all(link, &child.pid, sizeof child.pid);
}

/* As root the sandbox changes the user, which makes the kernel forget the signal. */
static void a_confined_child_dies_with_its_parent(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    struct vp_child orphan = {0}, parent = start((struct vp_child_options){.run = leave_a_confined_orphan,
                                                                           .context = ends,
                                                                           .link_type = SOCK_STREAM,
                                                                           VP_KEPT(ends[0])});
    assert_true(vp_read_all(parent.link, &orphan.pid, sizeof orphan.pid));
    assert_true(vp_child_ended(&parent, true));
    close(ends[1]); /* An orphan that survived now exits with 0. */
    assert_true(vp_child_ended(&orphan, true));
    char how[64];
    assert_string_equal(vp_how_it_ended(how, orphan.status), "was killed by signal 9 (SIGKILL)");
    close(ends[0]);
    close(parent.link);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_has_only_the_descriptors_asked_for),
        cmocka_unit_test(a_program_gets_its_streams_or_fails_with_a_cause),
        cmocka_unit_test(a_child_runs_in_its_sandbox_or_not_at_all),
        cmocka_unit_test(a_confined_child_dies_with_its_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
