"""Reads what a program's --help prints."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, field

HELP_COLUMN = 26


@dataclass
class Option:
    name: str
    letter: str
    value: str
    help: str


@dataclass
class Help:
    name: str  # as it is typed: "virtprof record"
    summary: str
    usage: str
    paragraphs: list[list[str]] = field(default_factory=list)
    groups: dict[str, list[Option]] = field(default_factory=dict)  # by heading
    commands: dict[str, str] = field(default_factory=dict)  # their summaries
    examples: list[str] = field(default_factory=list)

    @property
    def options(self) -> list[Option]:
        return [option for group in self.groups.values() for option in group]

    @property
    def page(self) -> str:
        return self.name.replace(" ", "-")


def parse_options(lines: list[str]) -> list[Option]:
    options = []
    while lines:
        line, *lines = lines
        if lines and lines[0].startswith(" " * HELP_COLUMN):
            spelling, text = line, lines.pop(0)
        else:
            spelling, text = line[:HELP_COLUMN], line[HELP_COLUMN:]
        match = re.fullmatch(r"  (?:-(.), |    )--([\w-]+)(?: (\S+))? *", spelling)
        if not match or not text:
            raise ValueError(f"not an option with its help in column {HELP_COLUMN}: {line}")
        options.append(Option(match[2], match[1] or "", match[3] or "", text.strip()))
    return options


def parse(text: str) -> Help:
    (title,), (usage,), *blocks = [block.splitlines() for block in text.split("\n\n")]
    name, summary = title.split(": ", 1)
    found = Help(name, summary, usage.removeprefix(f"Usage: {name} "))
    for heading, *lines in blocks:
        if heading == "Examples:":
            found.examples = [line.strip() for line in lines]
        elif heading == "Commands:":
            found.commands = {line.split()[0]: line.split(maxsplit=1)[1] for line in lines}
        elif heading.endswith(":") and lines[0].lstrip().startswith("-"):
            found.groups[heading[:-1]] = parse_options(lines)
        else:
            found.paragraphs.append([heading, *lines])
    return found


def ask(executable: str, *words: str) -> list[Help]:
    """The help of the executable when it is called by those words, and then that of each of its commands."""
    emulator = os.environ.get("EMULATOR")  # QEMU's, for another CPU's programs
    start = [emulator, "-0", words[0], executable] if emulator else [words[0]]
    with tempfile.TemporaryDirectory(dir=".") as home:  # opcontrol makes a folder there
        text = subprocess.run([*start, *words[1:], "--help"], executable=emulator or executable, env={"HOME": home}, text=True, check=True,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    own = parse(text)
    return [own, *(found for command in own.commands for found in ask(executable, *words, command))]
