"""Makes a manual page of a program's help."""

import re

from help_text import Help, Option

ESCAPES = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha", '"': r"\(dq"}


def escape(text: str) -> str:
    return (r"\&" if text.startswith(".") else "") + "".join(ESCAPES.get(letter, letter) for letter in text)


def styled(text: str) -> str:
    """Options in bold, and what stands for a value in italics."""
    parts = re.split(r"((?<![\w-])--?[a-zA-Z%?][\w-]*|\b[A-Z][A-Z_]+\b)", text)
    return "".join(rf"\f{'B' if part[0] == '-' else 'I'}{escape(part)}\fR" if index % 2 else escape(part)
                   for index, part in enumerate(parts))


def paragraph(lines: list[str]) -> list[str]:
    """An indented line is a term and its meaning."""
    out = [".PP"]
    for line in lines:
        if line.startswith(" "):
            term, meaning = line.split(maxsplit=1)
            out += [".TP", styled(term), escape(meaning)]
        else:
            out.append(escape(line))
    return out


def entry(option: Option) -> list[str]:
    spelling = f"-{option.letter}, " * bool(option.letter) + f"--{option.name} {option.value}"
    return [".TP", styled(spelling.strip()), escape(option.help)]


def related(own: Help, everything: list[Help]) -> list[str]:
    """A command refers to virtprof, and a program to the other programs."""
    programs = [other.page for other in everything if " " not in other.name and other is not own]
    return programs[:1] if " " in own.name or own.name == "virtprof-agent" else programs


def page(own: Help, everything: list[Help], closing: str, version: str, date: str, docdir: str) -> str:
    out = [f'.TH {escape(own.page.upper())} 1 {date} "virtprof {version}" "virtprof manual"', ".nh", ".ad l",
           ".SH NAME", rf"{escape(own.page)} \- {escape(own.summary)}",
           ".SH SYNOPSIS", f".B {escape(own.name)}", styled(own.usage),
           ".SH DESCRIPTION", escape(own.summary[0].upper() + own.summary[1:] + ".")]
    for lines in own.paragraphs:
        out += paragraph(lines)
    if own.commands:
        out.append(".SH COMMANDS")
    for name, summary in own.commands.items():
        out += [".TP", f".BR {escape(f'{own.page}-{name}')} (1)", escape(summary)]
    if own.groups:
        out.append(".SH OPTIONS")
    for heading, options in own.groups.items():
        title, _, remark = heading.partition(" (")
        if title != "Options":
            out.append(f".SS {escape(title)}")
        if remark:
            out.append(escape(f"({remark}"))
        out += [line for option in options for line in entry(option)]
    out += closing.splitlines() + [".SH EXAMPLES"]
    for example in own.examples:  # filled, so that a long one wraps
        out += [".HP 4", escape(example)]
    references = ",\n".join(f".BR {escape(name)} (1)" for name in related(own, everything))
    out += [".SH SEE ALSO", references, ".PP", "The whole manual is in", f".IR {escape(docdir)} ."]
    return "\n".join(out) + "\n"
