"""Finds the `semel` commands in a shell script, and parses them as the command line would. Nothing is run."""

import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile, groupby

import click

from semel_cli.main import app

HERE_DOCUMENT = re.compile(
    r"<<-?\s*['\"]?(?P<end>\w+)['\"]?(?P<rest>.*\n)(?P<text>(?:.*\n)*?)\s*(?P=end)$", re.MULTILINE
)
SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
REDIRECTION = re.compile(r"\s\d?[<>]{1,3}&?\s*[^\s;|&'\"]+(?=[^'\"\n]*$)", re.MULTILINE)
BEFORE_A_COMMAND = re.compile(r"\w+=.*|!|\{|if|then|else|until|while|do|time|watch|exec|\S*python3?|-m", re.DOTALL)
SEPARATORS = "();|&\n"


def semel_commands(script: str) -> Iterator[list[str]]:
    """The arguments of each call, those in a substitution or after another command's `--` included."""
    script = HERE_DOCUMENT.sub(r"\g<rest>", script).replace("\\\n", " ")
    script = re.sub(r"(^|\s)#\s.*", "", script)  # shlex would take the line's end along with a comment
    while inner := SUBSTITUTION.search(script):
        yield from semel_commands(inner[1])
        script = script.replace(inner[0], "$OUTPUT")
    lexer = shlex.shlex(REDIRECTION.sub("", script), posix=True, punctuation_chars=SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    for _, group in groupby(lexer, lambda word: bool(word) and not word.strip(SEPARATORS)):
        words = list(group)
        for start in (0, *(at + 1 for at, word in enumerate(words) if word == "--")):
            command = list(dropwhile(BEFORE_A_COMMAND.fullmatch, words[start:]))
            if len(command) > 1 and command[0].rpartition("/")[2] == "semel":
                yield command[1:]


def usage_error(arguments: list[str]) -> click.UsageError | None:
    command, context = app, None
    arguments = list(arguments)
    try:
        while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
            context = click.Context(command, context)
            _, command, arguments = command.resolve_command(context, arguments)
        command.make_context(command.name, arguments, context).close()
    except click.UsageError as error:
        of_a_variable = type(error) is click.BadParameter and "'$" in error.message  # its value is not known here
        return None if of_a_variable else error
    except click.exceptions.Exit:  # --help
        pass
    return None
