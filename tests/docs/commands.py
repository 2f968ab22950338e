"""Checks a shell example without running it."""

import re
import shlex
import subprocess
from itertools import takewhile

import click

from statemachine.cli import main
from tests.support.needs import ROOT


def check_script(script):
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for program, *arguments in commands(script):
        if program.rpartition("/")[2] == "statemachine":
            check_arguments(arguments)
        elif program == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text(), "no such target"
        elif program == "python" and re.match(r"-m (benchmarks|tests)\.", " ".join(arguments)):
            path = ROOT / arguments[1].replace(".", "/")
            source = (
                path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
            ).read_text()
            for flag in (each for each in arguments if each.startswith("--")):
                assert f'"{flag}"' in source, f"{arguments[1]} has no {flag}"


def commands(script):
    """The words of each simple command."""
    script = re.sub(r"\\\n|(?<!\S)#.*", "", script)
    lexer = shlex.shlex(script, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    words = []
    for word in [*lexer, "\n"]:
        if not word or word.strip(lexer.punctuation_chars):
            if words or not re.match(r"\w+=|xargs$", word):
                words.append(word)
        elif words:
            yield words
            words = []


def check_arguments(arguments):
    """That the command and its flags exist. The values may be placeholders."""
    command, context = main, click.Context(main)
    for word in takewhile(lambda word: word[:1].islower(), arguments):
        if isinstance(command, click.Group):
            command = command.get_command(context, word)
            assert command, f"{word} is not a command"
    known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    for flag in (each.partition("=")[0] for each in arguments if each.startswith("--")):
        assert flag in {*known, "--help"}, f"{command.name} has no {flag}"
