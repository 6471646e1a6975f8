"""A command's flags, and its errors without a traceback. It imports nothing slow."""

import collections
import contextlib
import gc
import logging
import os
import signal
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from absl import flags

from sgjax.config.spec import Spec
from sgjax.errors import UsageError, did_you_mean


class Launcher:
    """One command's flags. They are its own, so other libraries' flags stay out of its help."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._values = flags.FlagValues()
        self._values.set_gnu_getopt()
        self._help: dict[str, list[str]] = {}
        self._prefixes: tuple[str, ...] = ()  # Any flag that starts with one of these is known.
        self._bare: dict[str, str] = {}  # A bool setting is also a bare flag.
        self.words: list[str] = []

    def add(self, name: str, help: str, group: str = "Flags", switch: bool = False) -> None:
        define: Any = flags.DEFINE_bool if switch else flags.DEFINE_string
        define(name, None, help, flag_values=self._values)
        entry = textwrap.fill(
            help, 100, initial_indent=f"  --{name:<20}", subsequent_indent=" " * 24
        )
        self._help.setdefault(group, []).append(entry)

    def add_spec(self, spec: Spec, group: str, sweepable: bool = False) -> None:
        choices = f" Choices: {', '.join(spec.choices)}." if spec.choices else ""
        flag = f"{spec.prefix}NAME" if spec.prefix else spec.flag
        self._prefixes += (f"--{spec.prefix}",) if spec.prefix else ()
        if spec.kind is bool and sweepable:
            self._bare |= {f"--{flag}": f"--{flag}=true", f"--no{flag}": f"--{flag}=false"}
        self.add(flag, spec.help + choices, group, switch=spec.kind is bool and not sweepable)

    def parse(self, arguments: Sequence[str] | None = None) -> tuple[dict[str, Any], list[str]]:
        """The flags that were given, and the other arguments. Flagfiles are read in place."""
        if arguments is None:  # The process is ours.
            arguments = sys.argv[1:]
            # Python drops a KeyboardInterrupt that falls into a callback, as JAX's for the garbage
            # collector. Training has its own handler, and all else survives being killed.
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            gc.freeze()  # Tracing makes much garbage, and each collection would walk the imports.
        if {"--help", "-h", "--helpfull"} & set(arguments):
            groups = (f"{group}:\n" + "\n".join(lines) for group, lines in self._help.items())
            print(self._description.strip(), *groups, sep="\n\n")
            raise SystemExit(0)
        try:
            self.words = self._values.read_flags_from_files(arguments)
            for word in self.words:
                name = word.removeprefix("--").partition("=")[0]
                if word.startswith(self._prefixes) and name not in self._values:
                    self.add(name, "A field.")
            rest = self._values(["", *(self._bare.get(word, word) for word in self.words)])[1:]
        except flags.UnrecognizedFlagError as error:
            hint = did_you_mean(error.flagname, self._values, "--") or " See --help."
            raise UsageError(f"--{error.flagname} is not a flag of this command.{hint}") from None
        except flags.CantOpenFlagFileError as error:
            raise UsageError(
                f"--flagfile cannot be read: {error.__context__}. Name a file, such as study.flags."
            ) from None
        except flags.Error as error:
            raise UsageError(f"{error}. See --help.") from None
        _warn_of_repeats(arguments)
        given = {name: self._values[name].value for name in self._values}
        return {name: value for name, value in given.items() if value is not None}, rest

    def parse_flags(self, arguments: Sequence[str] | None = None) -> dict[str, Any]:
        given, rest = self.parse(arguments)
        if rest:
            raise UsageError(
                f"{rest[0]!r} belongs to no flag. Write lists with commas and no spaces, "
                "as in --seeds=0,1."
            )
        return given


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """Sends sgjax's log to standard error, and ends a user's mistake with one line there."""
    logger = logging.getLogger("sgjax")
    handler = logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # Orbax gives the root logger a handler, which would repeat each line.
    try:
        yield
        sys.stdout.flush()  # So that a closed pipe shows here.
    except BrokenPipeError:  # A reader such as `head` has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
        raise SystemExit(141) from None
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except OSError as error:
        print(f"Error: {error}. Fix that and run the same command again.", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt as error:
        print(f"{str(error) or 'Stopped.'} Run the same command to go on.", file=sys.stderr)
        raise SystemExit(130) from None
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def _warn_of_repeats(arguments: Sequence[str]) -> None:
    """Overriding a flagfile is meant. Typing --test twice is meant to give two files."""
    typed = collections.Counter(word.split("=")[0] for word in arguments if word.startswith("--"))
    for flag, times in typed.items():
        if times > 1 and flag != "--flagfile":
            logging.getLogger(__name__).warning(
                f"Only the last {flag} counts. To give several values, join them with commas."
            )
