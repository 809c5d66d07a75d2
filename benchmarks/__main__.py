"""Run benchmark suites and print Markdown tables. Exits with 1 if any answers disagree."""

import argparse
import json
import pkgutil
import platform
import sys
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks import suites
from benchmarks.harness import Bench


def main(arguments: list[str] | None = None) -> int:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="*", help=f"any of: {', '.join(known)} (default: all)")
    parser.add_argument("--only", default="", metavar="TEXT", help="cases with TEXT in their name")
    parser.add_argument("--scale", type=float, default=1.0, help="share of full size, such as 0.01")
    parser.add_argument("--repeats", type=int, default=Bench.repeats, help="most timed repeats")
    parser.add_argument("--no-peers", action="store_true", help="time only gpu-regress")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--append", action="store_true", help="keep what the JSON file has")
    options = parser.parse_args(arguments)
    for name in options.suite:
        if name not in known:
            parser.error(f"there is no suite {name!r}; there are: {', '.join(known)}")

    machine = (
        f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} logical cores, "
        f"Python {platform.python_version()}"
    )
    print(f"# Benchmarks at scale {options.scale:g} on {machine}")
    bench = Bench(options.scale, options.only, options.repeats, peers=not options.no_peers)

    earlier = json.loads(options.json.read_text("utf-8")) if options.append else {}

    def save() -> None:
        results = earlier.get("results", []) + bench.records
        report = earlier | {"machine": machine, "scale": options.scale, "results": results}
        options.json.write_text(json.dumps(report, indent=1), encoding="utf-8")

    if options.json:  # after each case, so that an interrupted run keeps its results
        bench.recorded = save
        save()
    for name in options.suite or known:
        suite = import_module(f"{suites.__name__}.{name}")
        bench.start(name, (suite.__doc__ or name).splitlines()[0].removesuffix("."))
        suite.run(bench)
    return int(any(record["result"] == "WRONG" for record in bench.records))


if __name__ == "__main__":
    sys.exit(main())
