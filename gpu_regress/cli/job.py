"""The options of `fit`, which are also the keys of a job file."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self, get_args

from gpu_regress.cli.flags import Flag, argument, flag, flags_of, model_flags, option, switch
from gpu_regress.data.files.options import Files
from gpu_regress.data.files.replacing import finish_replacing
from gpu_regress.errors import RegressError
from gpu_regress.inference.cov_types import CLASSICAL, COVARIANCES
from gpu_regress.models.estimator import Method
from gpu_regress.models.refusals import not_offered
from gpu_regress.models.registry import MODELS, spec_of
from gpu_regress.spec import Spec, one_of

FORMATS = ("parquet", "csv", "xlsx")
ROW_READERS = ("diagnostics", "lack_of_fit", "means")  # the tables that read the input again
_OWN_FILE = (*ROW_READERS, "anova", "test", "optimum", "score", "shrink", "fama_macbeth")
# Flags that only say how another's table is made.
_GOES_WITH = {
    "prefix": "wide",
    "keep": "diagnostics",
    "type": "anova",
    "alternative": "test",
    "difference": "means",
    "within": "shrink",
}
_TABLES, _READING, _RUNNING = "Results", "Reading", "Running"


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
    memory: str | int | None = option(_RUNNING, "SIZE", "Such as 2GB. Larger data is spilled.")
    temp_dir: str | None = option(_RUNNING, "DIR", "Where to spill.")
    scheduler: str | None = option(_RUNNING, "ADDRESS", "Run on this Dask cluster.")
    quiet: bool = switch(_RUNNING, "Print only warnings and errors.")

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        """The command's arguments and flags, with the shared settings last."""
        listed = sorted(fields(cls), key=lambda each: each in fields(Settings))
        return flags_of(cls, {each.name: each for each in listed if each.metadata})

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        return cls(**given)

    def files(self, paths: list[str]) -> Files:
        return Files(paths, **{f.name: getattr(self, f.name) for f in fields(Files)[1:]})


@dataclass(frozen=True, kw_only=True)
class Job(Settings):
    data: list[str] = argument("Files, folders or globs, or - for standard input.")
    formula: str = argument("Such as 'log(units) ~ log(price) + promo'.")
    options: dict[str, Any]  # those of `model_flags` that are given
    model: str | None = option("Model", "NAME", f"{', '.join(MODELS)}; else the flags choose.")
    expanding: bool = switch("Other models", "Windows of all rows so far.")
    output: str | None = option(_TABLES, "DIR", "Write the tables and the model here.")
    format: str | None = option(_TABLES, "NAME", "parquet (the default), csv or xlsx.")
    wide: bool = switch(_TABLES, "A row of coefficients for each group.")
    prefix: str | None = option(_TABLES, "TEXT", "Before each term's name in --wide.")
    moderated: bool = switch(_TABLES, "Pool the groups' variances, as limma does.")
    level: float = option(_TABLES, "X", "Of confidence intervals; 0.95 by default.", 0.95)
    adjust: str | None = option(_TABLES, "NAME", "Add p_adjusted: bh, holm or bonferroni.")
    diagnostics: bool = switch(_TABLES, "Each row's residual.")
    keep: list[str] | None = option(_TABLES, "COLUMN", "Copy it to --diagnostics; repeat for more.")
    anova: bool = switch(_TABLES, "A test of each term.")
    type: int | None = option(_TABLES, "1|2", "Of --anova: in sequence, or after the others.")
    test: str | None = option(_TABLES, "TEXT", "A Wald test, such as 'a = 1, b = 0'.")
    alternative: str | None = option(_TABLES, "NAME", "For a one-sided --test: less or greater.")
    lack_of_fit: bool = switch(_TABLES, "Against the scatter of repeated rows.")
    means: str | None = option(_TABLES, "COLUMN", "Adjusted means at its levels.")
    difference: bool = switch(_TABLES, "Each of --means less the baseline's.")
    score: str | None = option(_TABLES, "FILE", "The errors of prediction on these rows.")
    shrink: bool = switch(_TABLES, "Pull the estimates towards their mean.")
    within: list[str] | None = option(_TABLES, "COLUMN", "Which --by the means of --shrink share.")
    optimum: bool = switch(_TABLES, "Of a quadratic surface.")
    fama_macbeth: bool = switch(_TABLES, "Means over periods.")
    time: str | None = option(_TABLES, "COLUMN", "Which --by is the period of --fama-macbeth.")
    no_model: bool = switch(_TABLES, "Leave out the saved model.")
    report: bool = switch(_TABLES, "A page of plots, report.html.")

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        return model_flags() | super().flags()

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        options = {}
        for name, declared in model_flags().items():
            if not declared.is_unset(value := given.pop(name, None)):
                options[name] = value
        return cls(options=options, **given)

    def _kind(self) -> str:
        """The model that --model names, or that a flag or the formula implies, or the first."""
        if ("window" in self.options) + ("span" in self.options) + self.expanding > 1:
            raise RegressError("Give only one of --window, --span and --expanding.")
        if self.model is not None:
            return self.model
        implied = {
            kind: flag(name)
            for kind, model in MODELS.items()
            for name, declared in model.declared().items()
            if name in self.options and declared.metadata["chooses"]
        }
        implied |= {kind: "the formula" for kind in MODELS if MODELS[kind].claim_on(self.formula)}
        if self.expanding:
            implied[next(kind for kind in MODELS if MODELS[kind].per_window)] = "--expanding"
        if len(implied) > 1:
            raise RegressError(
                f"{' and '.join(implied.values())} each choose a kind of model, and cannot be "
                f"combined: this asks for {' and '.join(implied)}."
            )
        return next(iter(implied or MODELS))

    @property
    def file_format(self) -> str:
        return one_of("format", self.format or FORMATS[0], FORMATS)

    def spec(self) -> Spec:
        """The model, once the options are checked against each other."""
        given = dict(self.options)
        if self.fama_macbeth:  # which has --lags to itself, unless the covariance wants them too
            cov = one_of("cov", given.get("cov", CLASSICAL.name), COVARIANCES)
            if not COVARIANCES[cov].takes("lags"):
                given.pop("lags", None)
        spec = spec_of(self.formula, self._kind(), **given)
        estimator = spec.estimator
        if self.expanding and not estimator.per_window:
            raise RegressError(
                f"`expanding` is not offered for {estimator.name} models, only for rolling."
            )
        for name in filter(self._asks_for, get_args(Method)):
            instead = name == "anova" and estimator.tests_terms
            if name not in estimator.methods and not (instead and self.type == 2):
                raise not_offered(estimator, name, flag(name), self.type)
        self._check_questions(spec)
        if self.fama_macbeth and not spec.by:
            raise RegressError("--fama-macbeth averages over periods, so it needs --by.")
        if self.time is not None and not self.fama_macbeth:
            raise RegressError("--time goes with --fama-macbeth. Rows are put in order by --order.")
        adjusts = self.test is not None or self.type is not None
        has_intervals = any(map(self._asks_for, ("test", "means", "shrink")))
        if self.wide and (
            (self.adjust and not adjusts) or (self.level != 0.95 and not has_intervals)
        ):
            raise RegressError("--adjust and --level do not apply to the --wide table.")
        if len(asked := ["wide"] * self.wide + self.further_tables()) > 1 and not self.output:
            raise RegressError(
                f"{flag(asked[0])} and {flag(asked[1])} each make a table, and only one can be "
                "printed. Name a folder with -o."
            )
        needs_folder = ["--report"] * self.report
        if self.file_format != "csv" and self.format is not None:
            needs_folder.append(f"--format {self.format}")
        if needs_folder and not self.output:
            raise RegressError(f"{needs_folder[0]} writes a file, so name a folder with -o.")
        return spec

    def _check_questions(self, spec: Spec) -> None:
        for name, main in _GOES_WITH.items():
            if self._asks_for(name) and not self._asks_for(main):
                raise RegressError(f"{flag(name)} goes with {flag(main)}.")
        if self.type not in (None, 1, 2):
            raise RegressError(f"--type must be 1 (sequential) or 2, not {self.type}.")
        if self.moderated and spec.estimator.covariance.is_robust:
            raise RegressError(
                "--moderated pools residual variances, so it needs classical errors."
            )
        for name in self.within or ():
            variants = spec.estimator.variants
            if name not in (*spec.by, "response", variants and variants.key):
                raise RegressError(f"--within takes some of the --by columns, not {name!r}.")

    def mend_output(self) -> None:
        """Finish what a killed run was writing. Call it first, in case this run fails too."""
        if self.output:
            finish_replacing(Path(self.output).expanduser())

    def _asks_for(self, name: str) -> bool:
        return getattr(self, name, None) not in (None, False, [])

    def further_tables(self) -> list[str]:
        """Those that flags ask for, beside the coefficients and metrics."""
        return list(filter(self._asks_for, _OWN_FILE))

    def tables(self) -> dict[str, dict[str, Any]]:
        """The methods of `Fit` whose tables are wanted, and their arguments."""
        inference = {"level": self.level, "adjust": self.adjust}
        tables: dict[str, dict[str, Any]] = {
            "coefficients": {"wide": True, "prefix": self.prefix or ""} if self.wide else inference,
            "metrics": {},
            "anova": {"type": self.type or 1, "adjust": self.adjust if self.type else None},
            "test": {
                "hypothesis": self.test,
                "alternative": self.alternative or "two-sided",
                **inference,
            },
            "lack_of_fit": {},
            "means": {"column": self.means, "difference": self.difference, "level": self.level},
            "score": {"new": self.files([self.score])} if self.score else {},
            "shrink": {"within": self.within, "level": self.level},
            "optimum": {},
            "fama_macbeth": {"lags": self.options.get("lags", 0), "time": self.time},
            "diagnostics": {"keep": self.keep},
        }
        return {n: given for n, given in tables.items() if n not in _OWN_FILE or self._asks_for(n)}


@dataclass(frozen=True, kw_only=True)
class Prediction(Settings):
    model: str = argument("The folder that `fit -o` wrote.")
    data: list[str] = argument("The new rows: files, folders or globs, or -.")
    output: str | None = option(_TABLES, "FILE", "A .parquet, .csv or .xlsx file.")
    format: str | None = option(_TABLES, "NAME", "If the file's name does not tell.")
    level: float = option(_TABLES, "X", "Of the intervals; 0.95 by default.", 0.95)
