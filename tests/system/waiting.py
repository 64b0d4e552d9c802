"""What the tests of tasks that wait share. Their workload is tests/programs/held_up.c."""

import json

from guests import in_order
from support import count, folded, info, report, share, virtprof


def tasks_in(printed):
    (machine,) = json.loads(printed)["machines"]
    return machine["tasks"]


def stacks(*arguments, **options):
    return tasks_in(virtprof("stacks", "--json", *arguments, **options).stdout)


def the_one(tasks, *functions):
    """The task whose stack has those functions, from the root."""
    found = [task for task in tasks if in_order(*functions)(task["frames"])]
    assert len(found) == 1, (functions, [(task["thread"], task["frames"]) for task in tasks if task["wait"] != "idle"])
    return found[0]


def assert_deadlock(tasks):
    left, right = (the_one(tasks, name, "pthread_mutex_lock") for name in ("pay_left", "pay_right"))
    assert (left["owner"], right["owner"]) == (right["tid"], left["tid"])
    assert left["deadlock"] == right["deadlock"] is not None and left["waits_on"] != right["waits_on"]
    assert {(task["state"], task["wait"], task["stack"], task["waits_on"][:8]) for task in (left, right)} == {("S", "lock", "complete", "mutex 0x")}
    assert [task["tid"] for task in tasks if task["deadlock"]] in ([left["tid"], right["tid"]], [right["tid"], left["tid"]])


def assert_java_locks(tasks):
    """Of tests/programs/runtimes/Contend.java."""
    waiters = [the_one(tasks, "java.lang.Thread.run", f"Contend.{method}") for method in ("auditBooks", "countTill", "awaitOrders")]
    assert [waiter["wait"] for waiter in waiters] == ["lock", "lock", "sleep"]


def waits_of(profile, *filters):
    return report(profile, *filters).get("waits", [])


def assert_wait_shares(profile):
    """Of `held_up shares`. Call it through `eventually`."""
    asleep = [(frames, samples) for frames, samples in folded(profile, "--event", "off-cpu")
              if frames[-1] == "[blocked]" and ("wait_long" in frames or "wait_short" in frames)]
    assert asleep
    rate = next(event["frequency"] for event in info(profile)["events"] if event["name"] == "off-cpu")
    assert count(asleep) >= 8 * min(rate, 499)
    assert abs(share(asleep, lambda frames: "wait_long" in frames) - 75) <= 5
    assert share(asleep, in_order("[guest ", "held_up", "_start", "main", "wait_", "usleep", "do_nanosleep")) == 100


def account_of(profile, name, seconds=3):
    """The guest's account, once that covers so many seconds. Call it through `eventually`."""
    accounts = [machine.get("account") for machine in info(profile)["machines"] if machine["name"] == name]
    assert accounts and accounts[0] and sum(part["seconds"] for part in accounts[0].values()) >= seconds
    assert round(sum(part["percent"] for part in accounts[0].values()), 6) == 100
    return accounts[0]


def blamed_on(account, part, name):
    """The percentage of the guest's time."""
    whole = sum(each["seconds"] for each in account.values())
    return 100 * sum(cause["seconds"] for cause in account[part]["causes"] if cause["name"].startswith(name)) / whole
