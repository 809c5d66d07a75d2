"""The options of `fit`, which are also the keys of a job file."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from types import UnionType
from typing import Any, get_args

from gpu_regress.data.files.options import Files
from gpu_regress.data.files.replacing import finish_replacing
from gpu_regress.errors import RegressError
from gpu_regress.models.registry import MODELS, spec_of
from gpu_regress.spec import Spec, one_of

FORMATS = ("parquet", "csv", "xlsx")
_KINDS_WITH = {
    "adjust": ("ols", "glm", "rolling"),
    "anova": ("ols",),
    "test": ("ols", "glm"),
    "optimum": ("ols",),
    "fama_macbeth": ("ols",),
}
_OWN_FILE = ("diagnostics", "anova", "test", "optimum", "fama_macbeth", "report")
_MODEL, _ERRORS, _OTHERS = "Model", "Standard errors", "Other models"
_TABLES, _READING, _RUNNING = "Results", "Reading", "Running"


def argument(text: str) -> Any:
    return field(metadata={"help": text})


def option(panel: str, metavar: str | None, text: str, default: Any = None) -> Any:
    shown = {"help": text, "metavar": metavar, "rich_help_panel": panel, "show_default": False}
    return field(default=default, metadata=shown)


def switch(panel: str, text: str) -> Any:
    return option(panel, None, text, False)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to read and where to run: what `fit` and `predict` share."""

    encoding: str = option(_READING, "NAME", "Of text files; UTF-8 by default.", "utf-8")
    separator: str | None = option(_READING, "CHAR", "Between fields, if not , ; | or tab.")
    decimal: str | None = option(_READING, "point|comma", "The other separates thousands.")
    header_line: int | None = option(_READING, "N", "The line with the column names.")
    last_line: int | None = option(_READING, "N", "The table's last line.")
    na: list[str] | None = option(_READING, "TEXT", "A code for a missing value; repeat for more.")
    day_first: bool = switch(_READING, "01/02/2024 is in February.")
    month_first: bool = switch(_READING, "01/02/2024 is in January.")
    date_format: str | None = option(_READING, "FORM", "Of other dates, such as '%d %b %Y'.")
    sheet: str | None = option(_READING, "NAME", "Of an Excel workbook.")
    backend: str = option(_RUNNING, "NAME", "auto (the default), cpu, gpu or gpu:1.", "auto")
    threads: int | None = option(_RUNNING, "N", "CPU threads; all by default.")
    memory: str | None = option(_RUNNING, "SIZE", "Such as 2GB. Larger data is spilled.")
    temp_dir: str | None = option(_RUNNING, "DIR", "Where to spill.")
    scheduler: str | None = option(_RUNNING, "ADDRESS", "Run on this Dask cluster.")
    quiet: bool = switch(_RUNNING, "Print only warnings and errors.")

    def files(self, paths: list[str]) -> Files:
        return Files(paths, **{f.name: getattr(self, f.name) for f in fields(Files)[1:]})


@dataclass(frozen=True, kw_only=True)
class Job(Settings):
    data: list[str] = argument("Files, folders or globs, or - for standard input.")
    formula: str = argument("Such as 'log(units) ~ log(price) + promo'.")
    by: list[str] | None = option(_MODEL, "COLUMN", "A fit for each value; repeat for more keys.")
    weights: str | None = option(_MODEL, "COLUMN", "Precision weights.")
    frequency: str | None = option(_MODEL, "COLUMN", "Repeat counts.")
    min_obs: int | None = option(_MODEL, "N", "Leave smaller groups unestimated.")
    responses: list[str] | None = option(_MODEL, "COLUMN", "For '~ x'; repeat it, or use 'gene_*'.")
    absorb: list[str] | None = option(_MODEL, "COLUMN", "Fixed effects; repeat for more.")
    cov: str = option(_ERRORS, "KIND", "classical, HC0 to HC3, cluster or HAC.", "classical")
    cluster: str | None = option(_ERRORS, "COLUMN", "Cluster the errors by it.")
    lags: int | None = option(_ERRORS, "N", "For --cov HAC and --fama-macbeth.")
    order: str | None = option(_ERRORS, "COLUMN", "Time, for HAC and rolling windows.")
    family: str | None = option(_OTHERS, "NAME", "A GLM: gaussian, binomial, poisson, gamma.")
    link: str | None = option(_OTHERS, "NAME", "Such as probit or log; R's by default.")
    offset: str | None = option(_OTHERS, "COLUMN", "Added to a GLM's linear predictor.")
    penalty: float | None = option(_OTHERS, "X", "Lasso, ridge or elastic net.")
    l1_ratio: float | None = option(_OTHERS, "X", "1 for lasso (the default), 0 for ridge.")
    positive: bool = switch(_OTHERS, "No negative slopes.")
    window: int | None = option(_OTHERS, "N", "Rolling windows of this many rows.")
    span: str | None = option(_OTHERS, "LENGTH", "Windows of 30d, 3mo, or a length of --order.")
    expanding: bool = switch(_OTHERS, "Windows of all rows so far.")
    output: str | None = option(_TABLES, "DIR", "Write the tables and the model here.")
    format: str | None = option(_TABLES, "NAME", "parquet (the default), csv or xlsx.")
    wide: bool = switch(_TABLES, "A row of coefficients for each group.")
    level: float = option(_TABLES, "X", "Of confidence intervals; 0.95 by default.", 0.95)
    adjust: str | None = option(_TABLES, "NAME", "Add p_adjusted: bh, holm or bonferroni.")
    diagnostics: bool = switch(_TABLES, "Each row's residual.")
    anova: bool = switch(_TABLES, "Sequential sums of squares.")
    test: str | None = option(_TABLES, "TEXT", "A Wald test, such as 'a = 1, b = 0'.")
    optimum: bool = switch(_TABLES, "Of a quadratic surface.")
    fama_macbeth: bool = switch(_TABLES, "Means over periods.")
    time: str | None = option(_TABLES, "COLUMN", "Which --by is the period of --fama-macbeth.")
    no_model: bool = switch(_TABLES, "Leave out the saved model.")
    report: bool = switch(_TABLES, "A page of plots, report.html.")

    @property
    def kind(self) -> str:
        windows = sum((self.window is not None, self.span is not None, self.expanding))
        if windows > 1:
            raise RegressError("Give only one of --window, --span and --expanding.")
        chosen = {
            "glm": self.family is not None,
            "penalized": self.penalty is not None or self.positive,
            "rolling": windows,
        }
        kinds = [kind for kind in chosen if chosen[kind]]
        if len(kinds) > 1:
            raise RegressError(
                "--family, --penalty and --window (or --span or --expanding) each choose a kind "
                f"of model, and cannot be combined: this asks for {' and '.join(kinds)}."
            )
        return kinds[0] if kinds else "ols"

    @property
    def file_format(self) -> str:
        return one_of("format", self.format or FORMATS[0], FORMATS)

    def spec(self) -> Spec:
        """The model, once the options are checked against each other."""
        declared = [*Spec.declared(), *(n for model in MODELS.values() for n in model.declared())]
        options = {n: getattr(self, n) for n in declared if getattr(self, n) is not getattr(Job, n)}
        if self.cov.lower() == "classical":
            options.pop("cov", None)
        if self.fama_macbeth and self.cov.upper() != "HAC":
            options.pop("lags", None)
        spec = spec_of(self.formula, self.kind, **options)
        for name, kinds in _KINDS_WITH.items():
            if self._asks_for(name) and spec.estimator.name not in kinds:
                raise RegressError(f"{flag(name)} has no meaning for a {self.kind} model.")
        if self.fama_macbeth and not spec.by:
            raise RegressError("--fama-macbeth averages over periods, so it needs --by.")
        if self.time is not None and not self.fama_macbeth:
            raise RegressError("--time goes with --fama-macbeth. Rows are put in order by --order.")
        if self.wide and self.test is None and (self.adjust is not None or self.level != 0.95):
            raise RegressError("--adjust and --level do not apply to the --wide table.")
        needs_folder = list(map(flag, filter(self._asks_for, _OWN_FILE)))
        if self.file_format != "csv" and self.format is not None:
            needs_folder.append(f"--format {self.format}")
        if needs_folder and not self.output:
            raise RegressError(f"{needs_folder[0]} writes a file, so name a folder with -o.")
        return spec

    def mend_output(self) -> None:
        """First of all, so that the results of a killed run are whole even if this one fails."""
        if self.output:
            finish_replacing(Path(self.output).expanduser())

    def _asks_for(self, name: str) -> bool:
        return getattr(self, name) not in (None, False)

    def tables(self) -> dict[str, dict[str, Any]]:
        """The methods of `Fit` whose tables are wanted, and their arguments."""
        inference = {"level": self.level, "adjust": self.adjust}
        tables: dict[str, dict[str, Any]] = {
            "coefficients": {"wide": True} if self.wide else inference,
            "metrics": {},
            "anova": {},
            "test": {"hypothesis": self.test, **inference},
            "optimum": {},
            "fama_macbeth": {"lags": self.lags or 0, "time": self.time},
            "diagnostics": {},
        }
        return {n: given for n, given in tables.items() if n not in _OWN_FILE or self._asks_for(n)}


def value_type(hint: Any) -> Any:
    """The `X` of `X | None`."""
    return get_args(hint)[0] if isinstance(hint, UnionType) else hint


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Prediction(Settings):
    model: str = argument("The folder that `fit -o` wrote.")
    data: list[str] = argument("The new rows: files, folders or globs, or -.")
    output: str | None = option(_TABLES, "FILE", "A .parquet, .csv or .xlsx file.")
    format: str | None = option(_TABLES, "NAME", "If the file's name does not tell.")
    level: float = option(_TABLES, "X", "Of the intervals; 0.95 by default.", 0.95)
