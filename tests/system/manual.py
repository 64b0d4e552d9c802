"""The commands that the README and the pages under docs/ show."""

import functools
import re

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
PROGRAM = re.compile(r"(sudo|make|perf record|virtprof|virtprof-agent|op[a-z]+|ocount|(bench|lab|scripts)/\w+)( |$)")


def commands_in(text):
    """Each line of a shell block is a command. In another, it is one after a prompt, or if it looks like one."""
    for language, block in BLOCK.findall(text):
        for line in re.sub(r" *\\\n *", " ", block).splitlines():
            if language in ("sh", "bash") or line.startswith("$ ") or PROGRAM.match(line):
                if command := re.sub(r"^\$ |(^| +)# .*", "", line.strip()):
                    yield command


@functools.cache
def commands():
    return {command for page in PAGES for command in commands_in(page.read_text())}


def shown(command, changes=None):
    """The command, which the manual must have, with the changes that fit it to a test: a shorter time, another name.
    test_manual.py looks for these calls, so the command is written out as a string."""
    assert command in commands(), f"the manual no longer shows: {command}"
    for old, new in (changes or {}).items():
        assert old in command
        command = command.replace(old, str(new))
    return command.removeprefix("sudo ")


def printed_after(command, page):
    """The lines that the page shows under the command, up to a last one of dots."""
    output = re.search(rf"^\$ (?:sudo )?{re.escape(command)}\n(.*?)^(\$ |```)", (ROOT / "docs" / page).read_text(), re.M | re.S)[1]
    return output.removesuffix("...\n")


def as_in_guide(shell, command, guide, changes=None):
    """Runs the command. What it prints must have the guide's lines, but for those with figures."""
    expected = [line.split() for line in printed_after(command, f"guides/{guide}").splitlines() if not re.search(r"\d|^\.\.\.$|^$", line)]
    for old, new in (changes or {}).items():
        command = command.replace(old, new)
    said = shell(command)
    lines = [line.split() for line in said.splitlines()]
    assert expected and [line for line in expected if line not in lines] == [], said
    return said
