"""The ``fedvrl`` program. Commands import what is heavy only when they run."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib.metadata import version
from typing import Annotated, Any, get_args

import click
import typer

from fedvrl.cli.console import escape_unencodable, flush_output, out, progress_bars, show_log, tell
from fedvrl.cli.deciding import check_command, compare_command, init_command, split_command
from fedvrl.cli.models import link_command, predict_command, train_command
from fedvrl.cli.nodes import coordinator_command, keygen_command, party_command, rehearse_command
from fedvrl.cli.research import reproduce_command, sweep_command
from fedvrl.cli.upkeep import erase_command, models_command
from fedvrl.errors import FedvrlError
from fedvrl.lazy import ROLES, collect_garbage_seldom, require_unshadowed
from fedvrl.logs import each_once
from fedvrl.machine import limits
from fedvrl.offline import stay_offline
from fedvrl.resources import shortage, unwinding_on_sigterm

_SECTIONS: dict[str, list[Callable[..., None]]] = {
    "Decide": [init_command, check_command, compare_command, split_command],
    "Train and score in one process": [link_command, train_command, predict_command],
    "Run on separate machines": [
        keygen_command,
        coordinator_command,
        party_command,
        rehearse_command,
        models_command,
        erase_command,
    ],
    "Research": [sweep_command, reproduce_command],
}

_ON_LARGE_TABLES = ("link", "train", "compare", "predict", "party", "coordinator")
_LIMITS = {
    "memory": (
        (*_ON_LARGE_TABLES, "check", "rehearse"),
        "SIZE",
        "The most memory to use in all, such as 4GB. Default: half of the machine's.",
    ),
    "ray": (
        _ON_LARGE_TABLES,
        "ADDRESS",
        "Your own Ray cluster, for the heavy steps on a large table. Default: the local cores.",
    ),
}
"""For each argument of ``limits``: the commands that have it as an option, and its help."""


def _show_version(asked: bool) -> None:
    if asked:
        out.print(f"fedvrl {version('fedvrl')}")
        raise typer.Exit


def _options(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Learn one model from several organisations' columns, without showing each other a row."""


def build_app() -> click.Command:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # its tracebacks show variables, and so cells
        rich_markup_mode="markdown",
    )
    app.suggest_commands = False  # click suggests them itself
    app.callback()(_options)
    for section, commands in _SECTIONS.items():
        for function in commands:
            name = function.__name__.removesuffix("_command")
            app.command(name, rich_help_panel=section)(function)
    program = typer.main.get_group(app)
    for command in program.commands.values():
        _describe_arguments(command)
        _add_limits(command)
    return program


def _add_limits(command: click.Command) -> None:
    own = {name: told for name, (takers, *told) in _LIMITS.items() if command.name in takers}
    if not own or (run := command.callback) is None:
        return
    for name, (metavar, text) in own.items():
        option = typer.core.TyperOption(param_decls=[f"--{name}"], metavar=metavar, help=text)
        command.params.append(option)

    @wraps(run)
    def run_within_limits(**options: Any) -> None:
        with limits(**{name: options.pop(name) for name in own}):
            run(**options)

    command.callback = run_within_limits


def _describe_arguments(command: click.Command) -> None:
    """Put back the arguments' help, which click 8.5 erases under the typer that Flower allows."""
    assert command.callback is not None
    declared = inspect.signature(command.callback, eval_str=True).parameters
    for parameter in command.params:
        if isinstance(parameter, typer.core.TyperArgument) and parameter.name in declared:
            parameter.help = get_args(declared[parameter.name].annotation)[1].help


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Exit with 0, with 2 for bad input, or with 1 for a failed run."""
    collect_garbage_seldom()
    stay_offline()
    escape_unencodable()
    show_log()
    try:
        with progress_bars(), each_once(), unwinding_on_sigterm():
            try:
                build_app().main(arguments, prog_name="fedvrl")
            except ImportError:
                require_unshadowed(*ROLES)
                raise
            finally:
                flush_output()
    except Exception as error:
        if (known := error if isinstance(error, FedvrlError) else shortage(error)) is None:
            raise
        tell(str(known), "Error: ", "bold red")
        sys.exit(known.exit_status)
