"""Makes the tables of the completions for bash and zsh from the programs' help."""

import re
import shlex
from dataclasses import dataclass

from help_text import Help, Option

# By what the help calls a value.
KINDS = {"FILE": "file", "PATH": "file", "DEVICE": "file", "OLD": "file", "BINARY": "file", "SPECIFICATION": "file",
         "DIR": "folder", "PID": "pid", "COMMAND": "command"}


@dataclass
class Value:
    kind: str  # of KINDS, or "words", "prefixes", "event" or "text"
    words: tuple[str, ...] = ()
    is_list: bool = False


def value_of(option: Option, own: Help, everything: list[Help]) -> Value:
    name, is_list = option.value.removesuffix(",..."), option.value.endswith(",...")
    text = "\n".join(line for other in everything for lines in other.paragraphs for line in lines)
    if re.fullmatch(r"[a-z|]+", name):
        return Value("words", tuple(name.split("|")))
    if listed := re.search(r"(?:^|: )((?:[a-z-]+, )+[a-z-]+ or [a-z-]+)$", option.help):
        return Value("words", tuple(re.split(", | or ", listed[1])), is_list)
    if name == "KEY":
        return Value("words", tuple(re.findall(r"\w+", re.findall(r"Sort keys:([^.]*)", text)[0])), is_list)
    if name == "KIND=URL":
        return Value("prefixes", tuple(re.findall(r"(\w+=)URL", option.help)))
    if name == "SPEC":
        kinds = re.findall(r"\w+:", option.help) or re.findall(r"([a-z:]+:)[A-Z]", text)
        return Value("prefixes", tuple(dict.fromkeys(kinds)))
    if name == "EVENT" and own.name.startswith("virtprof "):
        return Value("event", is_list=True)
    return Value(KINDS.get(name, "text"), is_list=is_list)


def argument_kind(own: Help) -> str:
    """Of the words that are no option's value."""
    names = re.findall(r"[A-Z]+", re.sub(r"(?<![\w-])--?\w[\w-]* [A-Z][\w,.=]*", "", own.usage))
    return next((KINDS[name] for name in names if name in KINDS), "text")


def spellings(option: Option) -> list[str]:
    return [f"-{option.letter}"] * bool(option.letter) + [f"--{option.name}"]


def bash_table(everything: list[Help]) -> str:
    out = []
    for own in everything:
        values = []
        for option in own.options:
            value = value_of(option, own, everything)
            text = shlex.quote(" ".join([value.kind, "list" if value.is_list else "one", *value.words]))
            values += [f"[{spelling}]={text}" for spelling in spellings(option) if option.value]
        names = " ".join(f"--{option.name}" for option in own.options)
        out += [f"    '{own.name}')",
                f"        options='{names}' commands='{' '.join(own.commands)}' arguments={argument_kind(own)}",
                f"        values=({' '.join(values)}) ;;"]
    return "\n".join(out)


def zsh_action(value: Value) -> str:
    words = " ".join(word.replace(":", r"\:") for word in value.words)
    action = {"file": "_files", "folder": "_files -/", "pid": "_pids", "event": "_virtprof_events", "text": " ",
              "words": f"compadd - {words}", "prefixes": f"_virtprof_prefixed {words}"}[value.kind]
    return f"_sequence {action}" if value.is_list and value.kind != "text" else action


def zsh_table(everything: list[Help]) -> str:
    out = []
    for own in everything:
        specs = []
        for option in own.options:
            explained = "[" + re.sub(r"([][\\])", r"\\\1", option.help) + "]"
            takes = ":" + option.value.replace(":", r"\:") + ":" + zsh_action(value_of(option, own, everything))
            specs += [f"*{spelling}{'=' if spelling[1] == '-' else '+'}{explained}{takes}" if option.value
                      else spelling + explained for spelling in spellings(option)]
        kind = argument_kind(own)
        if own.commands:
            specs += [":command:->command", "*:: :->arguments"]
        elif kind == "command":
            specs += ["(-):command: _command_names -e", "*::argument:_normal"]
        elif kind != "text":
            specs.append(f"*:{kind}:{zsh_action(Value(kind))}")
        commands = [f"{name}:{summary}" for name, summary in own.commands.items()]
        out += [f"  '{own.name}')", f"    subcommands=({shlex.join(commands)})", "    specs=(",
                *(f"      {shlex.quote(spec)}" for spec in specs), "    ) ;;"]
    return "\n".join(out)


def fill(template: str, table: str, everything: list[Help]) -> str:
    programs = " ".join(own.name for own in everything if " " not in own.name)
    return template.replace("    # @TABLE@", table).replace("@PROGRAMS@", programs)
