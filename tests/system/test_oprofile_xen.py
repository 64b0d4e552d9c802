"""Xenoprof's command lines, in the lab's dom0."""

import re

import pytest
from op_lab import FILES, SET_UP, line, typed
from support import build_program
from xen_lab import XenHost

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    programs = [build_program(name, folder) for name in ("split.c", "guest_load.c")]
    with XenHost(files=[*FILES, programs[1]], domu_files=[*FILES, *programs], domu_modules=["algif_hash", "wp512"]) as xen:
        xen.shell(SET_UP)
        words = re.findall(r"=(/\S+)", " ".join(line(part) for part in ("CPU_IO_", "3.0.4-1", "GLOBAL_POWER", "BUS_IO_WAIT")))
        for path in set(words):
            xen.shell(f"mkdir -p $(dirname {path}); ln -s /guest/{'xen-syms' if 'xen-syms' in path else 'vmlinux'} {path}")
        xen.shell("domain one pv")
        yield xen


@pytest.fixture
def xen(booted):
    booted.shell("opcontrol --shutdown; rm -rf /root/.oprofile /var/lib/oprofile")
    return booted


def test_events_that_the_cpu_lacks(xen):
    assert 'No such event "CPU_IO_REQUESTS_TO_MEMORY_IO"' in typed(xen, "CPU_IO_", status=1)
    assert 'No such event "BUS_IO_WAIT"' in typed(xen, "BUS_IO_WAIT", status=1)
    assert "Daemon not running" in xen.shell("opcontrol --status")


def test_what_cannot_be_set_up_starts_no_daemon(xen):
    for options, words in (("--passive-domains=9", "no Xen domain"), ("--active-domains=9", "no domain 9"),
                           ("--passive-domains=1 --passive-images=/bin/virtprof", "does not match"), ("--xen=/absent", "/absent")):
        assert words in xen.shell(f"opcontrol --start {options}", status=1)
        assert "Daemon not running" in xen.shell("opcontrol --status")


def test_a_passive_domain_has_symbols(xen):
    xen.ask("one", "for module in $(cat /mod/order); do insmod $module; done")
    typed(xen, "3.0.4-1")
    assert "Daemon paused" in xen.shell("opcontrol --status")
    xen.shell("opcontrol --start")
    with xen.running("one", "split", "guest_load calls", "guest_load hash wp512"), xen.running(None, "guest_load faults"):
        xen.interrupt(200, 0.025)
    xen.shell("opcontrol --shutdown")
    summary, symbols = xen.shell("opreport"), xen.shell("opreport -l")
    assert {"domain1-kernel", "domain1-modules", "domain1-apps"} <= set(re.findall(r"domain[0-9]+-[a-z]+", summary))
    for row in r"domain1-apps +sixty", r"domain1-modules +wp512_\w+", r"domain1-kernel +\w+", r"xen-syms-3\.0\.4-1 +\w+":
        assert re.search(rf" {row}\n", symbols), symbols[:3000]
    assert "could not be found" not in summary + symbols and "Counted CPU_CLK_UNHALTED" in summary


def test_active_domains_record_themselves(xen):
    xen.shell("for name in two three; do xl create -q -p /guest/common.cfg \"name='$name'\" \"type='pv'\"; done; xl destroy two")
    typed(xen, "GLOBAL_POWER")
    assert "Event 0: GLOBAL_POWER_EVENTS:1000000:1:1:1" in xen.shell("opcontrol --status; opcontrol --xen-range=80100000,801fe5ee")
    links = "for name in opcontrol oprofiled opreport; do ln -s virtprof-oprofile /bin/$name; done"
    assert "sixty" in xen.ask("one", f"{links}; opcontrol -e CPU_CLK:50000000 --start; split 1; opcontrol -h; opreport -l -t 5")
