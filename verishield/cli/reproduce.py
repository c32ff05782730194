"""`verishield reproduce`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from typing import Any

from verishield.cli.outcome import Grid, Outcome
from verishield.errors import InputError
from verishield.io.numerals import text_above, text_below
from verishield.io.tables import write_table
from verishield.theory.arguments import whole
from verishield.theory.experiments import cost, curves, hitting, memory
lazy from verishield.plots.figures import save_figure
lazy from verishield.reports.reproduction import PLOTS


@dataclass(frozen=True)
class _Part:
    tables: Mapping[str, Sequence[Any]]
    """Rows of dataclasses, by file name."""
    plots: Mapping[str, tuple[str, ...]]
    """For each plot, the tables that it draws."""
    text: Sequence[str | Grid]


def _verdict(agrees: bool) -> str:
    return "yes" if agrees else "MISS"


def _table(options: Namespace) -> _Part:
    rows = hitting.table_one(seed=options.seed)
    header = ["K", "n_explore", "paper", "t_hit", "paper", "closed form", "our mean ± s.e.", "fits", "paper", "fits"]
    cells = [
        [
            *map(str, (row.changes, row.n_explore, row.paper_n_explore, row.t_hit or "never", row.paper_t_hit)),
            f"{row.closed_form:.4f}",
            f"{row.mean:.4f} ± {row.standard_error:.4f}",
            _verdict(row.agrees),
            f"{row.paper_mean:.3f}",
            _verdict(row.paper_agrees),
        ]
        for row in rows
    ]
    misses = [
        f"Not reproduced: at K = {row.changes} the paper has {row.paper_mean:.3f}, which is "
        f"{abs(row.paper_mean - row.closed_form):.4f} from the closed form, or "
        f"{abs(row.paper_mean - row.closed_form) / row.standard_error:.1f} standard errors."
        for row in rows
        if not row.paper_agrees
    ]
    misses += [
        f"Not reproduced: at K = {row.changes} this run did not pass the target at the first check."
        for row in rows
        if row.t_hit != row.paper_t_hit
    ]
    title = (
        "Table 1, with the paper's stopping rule. The paper does not define its agent; this one is a reconstruction."
    )
    return _Part({"table1": rows}, {"table1": ("table1",)}, [title, Grid(header, cells), *misses])


def _stopping(options: Namespace) -> _Part:
    rows = hitting.finer_stopping(seed=options.seed)
    cells = [
        [str(k), *(f"{row.median:,} ({row.low:,} to {row.high:,})" for row in rows if row.changes == k)]
        for k in hitting.CHANGES
    ]
    title = f"t_hit with finer stopping rules: median (10% to 90%) of {rows[0].runs} runs."
    never = [f"{count} runs never passed the target."] if (count := sum(row.never for row in rows)) else []
    grid = Grid(["K", *hitting.FINER_RULES], cells)
    return _Part({"stopping": rows}, {"stopping": ("stopping",)}, [title, grid, *never])


def _figures(options: Namespace) -> _Part:
    tables = {"figure_3": curves.figure_3(), "figure_a4": curves.figure_a4(), "figure_a5": curves.figure_a5()}
    text = "Figures 3, A4 and A5 plot formulas. The paper's captions give no parameters, so these are our own."
    return _Part(tables, {name: (name,) for name in tables}, [text])


def _cost(options: Namespace) -> _Part:
    rows = cost.multiplicative_cost(runs=options.runs, seed=options.seed)
    cells = [
        [
            *(str(row.segments), row.budget, str(row.episodes), f"{row.interactions:,}"),
            *(f"{row.exact:.4f}", f"{row.simulated:.4f}"),
            f"{text_below(row.ci_low, 4)} to {text_above(row.ci_high, 4)}",
            _verdict(row.agrees),
        ]
        for row in rows
    ]
    header = ["m", "budget", "episodes", "interactions", "exact", "simulated", "interval", "agrees"]
    title = (
        f"Multiplicative cost: the chance of learning all m bits, at γ = {cost.GAMMA}; the target is {1 - cost.DELTA}."
    )
    return _Part({"cost": rows}, {"cost": ("cost",)}, [title, Grid(header, cells)])


def _memory(options: Namespace) -> _Part:
    losses, needs = memory.loss_by_bits(), memory.bits_by_horizon()
    by_bits = [
        [str(bits), *(f"{r.loss:.2g} ({text_above(r.bound, 2)})" for r in losses if r.coordinate_bits == bits)]
        for bits in sorted({row.coordinate_bits for row in losses})
    ]
    by_horizon = [[*map(str, (row.horizon, row.bits, row.bound_bits, row.history_bits))] for row in needs]
    text: list[str | Grid] = [
        "Memory collapse: Brier return lost to rounding (and its bound).",
        Grid(["bits a coordinate", *(f"r = {r}, H = {h}" for r, h in memory.CHAINS.items())], by_bits),
        "",
        f"Bits that keep the loss within {needs[0].epsilon:g}, at r = 2.",
    ]
    tables = {"memory_loss": losses, "memory_bits": needs}
    return _Part(tables, {"memory": tuple(tables)}, [*text, Grid(["H", "measured", "bound", "history"], by_horizon)])


_PARTS: dict[str, Callable[[Namespace], _Part]] = {
    "table1": _table,
    "stopping": _stopping,
    "figures": _figures,
    "cost": _cost,
    "memory": _memory,
}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(_PARTS)} (default: all)")
    parser.add_argument("-o", "--output", default="reproduction", metavar="DIR", help="where to write (%(default)s)")
    parser.add_argument("--format", choices=["png", "svg", "pdf"], default="png", help="of the plots (%(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the simulations (%(default)s)")
    parser.add_argument("--runs", type=int, default=cost.RUNS, metavar="N", help="runs in part cost (%(default)s)")


def run(options: Namespace) -> Outcome:
    if unknown := [name for name in options.parts if name not in _PARTS]:
        raise InputError(f"unknown part {unknown[0]!r}; the parts are {', '.join(_PARTS)}")
    whole("seed", options.seed, 0)
    whole("runs", options.runs, 1)
    folder = Path(options.output)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot make this folder: {error.strerror}") from error
    parts = [build(options) for name, build in _PARTS.items() if name in options.parts or not options.parts]
    files = [path for part in parts for path in _write(part, folder, options.format)]
    tables = {name: [asdict(row) for row in rows] for part in parts for name, rows in part.tables.items()}
    failed = [name for name, rows in tables.items() if not all(row.get("agrees", True) for row in rows)]
    text = [item for part in parts for item in (*part.text, "")]
    return Outcome(
        {**tables, "seed": options.seed, "consistent": not failed, "files": [str(path) for path in files]},
        [*text, f"Wrote to {folder}: {', '.join(path.name for path in files)}"],
        status=int(bool(failed)),
        warnings=[f"{name}: a measurement contradicts its exact value or bound" for name in failed],
    )


def _write(part: _Part, folder: Path, kind: str) -> list[Path]:
    paths = []
    for name, rows in part.tables.items():
        paths.append(folder / f"{name}.csv")
        write_table(paths[-1], [field.name for field in fields(rows[0])], map(astuple, rows))
    for name, tables in part.plots.items():
        paths.append(folder / f"{name}.{kind}")
        save_figure(PLOTS[name](*(part.tables[table] for table in tables)), paths[-1])
    return paths
