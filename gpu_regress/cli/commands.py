"""The commands, and their help."""

from collections.abc import Callable
from dataclasses import MISSING
from functools import partial
from inspect import Parameter, Signature
from types import GenericAlias
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from gpu_regress import __version__
from gpu_regress.cli.flags import Flag, flag
from gpu_regress.cli.job import Job, Prediction, Settings
from gpu_regress.cli.messages import messages
from gpu_regress.errors import RegressError, listing

Chosen = TypeVar("Chosen", bound=Settings)
_FIT = "gpu-regress fit sales.parquet 'log(units) ~ log(price)' --by sku -o out/"
_SHORT_FLAGS = {"output": ["-o"], "quiet": ["-q"]}
_PREDICT = "gpu-regress predict out/ next_week.csv -o forecast.csv"


def _examples(*lines: str) -> str:
    return "\n\n".join(["Examples:", *lines])


class _WithoutTypes:
    """Help names a value by what it is, as in `--by COLUMN`. Typer would add Python's types."""

    def format_help(self: Any, context: Any, formatter: Any) -> None:
        for parameter in self.get_params(context):
            parameter.display_type = lambda _: ""
        super().format_help(context, formatter)  # type: ignore[misc]


class _Command(_WithoutTypes, TyperCommand):
    pass


class _Group(_WithoutTypes, TyperGroup):
    pass


app = typer.Typer(
    cls=_Group,
    help="Thousands to millions of independent regressions at once, on a CUDA GPU or the CPU.",
    epilog=_examples(_FIT, _PREDICT, "gpu-regress run jobs.toml", "gpu-regress devices"),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
_command = partial(app.command, cls=_Command)


def _parameter(name: str, declared: Flag) -> Parameter:
    kind, flags = declared.types[0], [flag(name), *_SHORT_FLAGS.get(name, ())]
    if declared.default is MISSING:
        default = typer.Argument(**declared.shown)
    elif declared.takes_one_value:  # a list, or Typer would silently keep the last of several
        default, kind = typer.Option(None, *flags, **declared.shown), GenericAlias(list, kind)
    else:
        default = typer.Option(declared.default, *flags, **declared.shown)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind)


def _settings(kind: type[Chosen], given: dict[str, Any]) -> Chosen:
    for name, declared in kind.flags().items():
        if declared.takes_one_value:
            values = given[name] or [declared.default]
            if len(values) > 1:
                raise RegressError(
                    f"{flag(name)} takes one value, but is given {len(values)}: {listing(values)}."
                )
            given[name] = values[0]
    return kind.of(given)


def _options_from(kind: type[Settings]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def decorate(command: Any) -> Any:
        parameters = [_parameter(*each) for each in kind.flags().items()]
        command.__signature__ = Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpu-regress {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@_command(
    epilog=_examples(
        "gpu-regress fit examples/gapminder.csv 'lifeExp ~ year' --by country",
        _FIT,
        "gpu-regress fit 'trials/*.csv' 'cured ~ dose' --by site --family binomial",
        "gpu-regress fit prices/ 'ret ~ market' --by stock --order day --window 252",
    )
)
@_options_from(Job)
def fit(**options: Any) -> None:
    """Fit a regression to each group.

    Without -o, it prints the coefficients, or else the table that a flag such as --test asks for.
    A pipe gets that as CSV.
    """
    with messages(options["quiet"]) as say:
        job = _settings(Job, options)
        job.mend_output()
        job.spec()  # report a mistake in the options before the slow imports
        from gpu_regress.cli.fitting import fit_command

        fit_command(job, say)


@_command(epilog=_examples(_PREDICT, "gpu-regress predict out/ - --level 0.8 < new.csv"))
@_options_from(Prediction)
def predict(**options: Any) -> None:
    """Predict new rows from a saved model.

    Each row keeps its own columns, and gains its fitted value, intervals and status.
    """
    with messages(options["quiet"]) as say:
        prediction = _settings(Prediction, options)
        from gpu_regress.cli.predicting import predict_command

        predict_command(prediction, say)


@_command(epilog=_examples("gpu-regress run jobs.toml", "gpu-regress run jobs.toml --resume"))
def run(
    file: Annotated[str, typer.Argument(help="A TOML file: defaults, then a table for each job.")],
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Skip finished jobs whose inputs and options are unchanged."),
    ] = False,
    quiet: Annotated[
        bool,
        typer.Option("--quiet", "-q", help="Print only warnings, errors and the table of jobs."),
    ] = False,
) -> None:
    """Run the models of a job file, whose keys are the flags of `fit`."""
    with messages(quiet) as say:
        from gpu_regress.cli.running import run_command

        status = run_command(file, resume, say)
    raise typer.Exit(status)


@_command("compile", epilog=_examples("GPU_REGRESS_CACHE_DIR=kernels gpu-regress compile"))
def compile_kernels(
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only errors.")] = False,
) -> None:
    """Compile every CPU kernel now, on all cores, so that no job has to wait for one."""
    with messages(quiet) as say:
        from gpu_regress.backends import host
        from gpu_regress.backends.precompiling import missing_kernels, precompile
        from gpu_regress.execution.progress import Stage

        missing = missing_kernels()
        stage = Stage("Compiling", len(missing))
        for _ in precompile(missing, host().threads):
            stage.advance(1)
        say(f"Every kernel is ready; {len(missing)} had to be compiled.")


@_command(epilog=_examples("gpu-regress devices"))
def devices() -> None:
    """List what this machine can compute on."""
    with messages(quiet=False):
        from gpu_regress.backends.devices import list_devices

        for device in list_devices():
            state = "usable" if device.usable else "not usable"
            print(f"{device.backend:<7}{state:<12}{device.description}")
