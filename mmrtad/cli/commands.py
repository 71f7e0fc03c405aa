"""Each command's call into its workflow, and what it prints."""

import gc
import json
import os
from argparse import Namespace
from dataclasses import fields
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from mmrtad.collector import collector_paused
from mmrtad.errors import some
from mmrtad.workflows.catalogue import find_config, shipped_configs
from mmrtad.workflows.options import DetectOptions, FitOptions

say = partial(print, flush=True)
Options = TypeVar("Options", FitOptions, DetectOptions)


@cache
@collector_paused()
def _load_stack() -> None:
    """Its objects live to the end, and each of MMEngine's collections would walk them all."""
    from mmrtad.workflows.opening import load_stack

    load_stack()
    gc.freeze()


def _load_stack_for(model: Path) -> None:
    from mmrtad.workflows.opening import is_exported

    if model.is_file() and not is_exported(model):
        _load_stack()


def _options(kind: type[Options], args: Namespace) -> Options:
    return kind(**{f.name: getattr(args, f.name) for f in fields(kind) if f.name in args})


def run_demo(args: Namespace) -> None:
    _load_stack()
    from mmrtad.workflows.demo import demo

    _print_phases(demo(args.out, args.device, say), args.out)


def run_fit(args: Namespace) -> None:
    _load_stack()
    from mmrtad.workflows.fit import fit

    _print_phases(fit(_options(FitOptions, args), say), args.out)


def _print_phases(metrics: dict | None, out: Path) -> None:
    from mmrtad.labels.summary import table

    if metrics is None:
        return
    rows = [["phase", "AP", "AP50", "parameters", "GMACs", "pictures/s"]]
    for phase in metrics["phases"]:
        formats = {
            "ap": ".1f",
            "ap50": ".1f",
            "params": ",",
            "gmacs": ".3f",
            "images_per_second": ".1f",
        }
        rows.append([phase["name"], *(format(phase[key], spec) for key, spec in formats.items())])
    say(f"\n{table(rows)}\n")
    if "speedup" in metrics:
        say(f"Exported, the pruned model is {metrics['speedup']:.2f} times as fast on this CPU.")
    say(f"Model:  {out / 'model.pth'}\nReport: {out / 'report.html'}")


def run_compare(args: Namespace) -> None:
    _load_stack()
    from mmrtad.workflows.compare import compare

    markdown = compare(args.models, _options(FitOptions, args), args.seeds, args.sweep, say)
    if markdown is not None:
        say(f"\n{markdown}\nWrote comparison.md, .csv and .svg in {args.out}")


def run_levels(args: Namespace) -> None:
    _load_stack()
    from mmrtad.labels.summary import table
    from mmrtad.workflows.levels import choose_level

    candidates = choose_level(args.source, _options(FitOptions, args), say)
    if candidates is None:
        return
    formats = {"network_ms": ".1f", "params": ",", "ap": ".1f"}
    formats |= dict.fromkeys(("delay_saved", "params_saved", "ap_kept", "sum"), ".2f")
    rows = [
        [
            "without stride",
            "ms",
            "parameters",
            "AP",
            "delay saved",
            "parameters saved",
            "AP kept",
            "sum",
        ]
    ]
    for row in candidates:
        cells = (format(row[key], spec) if key in row else "" for key, spec in formats.items())
        rows.append([f"{row.get('removed', 'none')}{' (chosen)' * ('chosen' in row)}", *cells])
    say(f"\n{table(rows)}\n\nModel: {args.out / 'model.pth'}")


def run_check(args: Namespace) -> None:
    from mmrtad.labels.summary import describe
    from mmrtad.workflows.check import check

    summary = check(args.data, args.species, args.sheet)
    say(json.dumps(summary, indent=2) if args.json else describe(summary))


def run_eval(args: Namespace) -> None:
    from mmrtad.labels.summary import table
    from mmrtad.workflows.evaluate import evaluate
    from mmrtad.workflows.opening import Placement

    if int(os.getenv("RANK", "0")):  # under torchrun, one rank is enough
        return
    _load_stack_for(args.model)
    where = Placement(args.backend, args.device, args.precision)
    result = evaluate(
        args.model,
        args.data,
        args.species,
        args.split,
        args.size,
        where,
        args.report,
        args.corrupted,
    )
    if args.json:
        say(json.dumps(result, indent=2))
        return
    rows = [
        [key.upper(), f"{result[key]:.1f}"]
        for key in ("ap", "ap50", "ap50_voc", "ap75", "f1")
        if key in result
    ]
    rows += [[f"AP, {kind}", f"{s['ap']:.1f}"] for kind, s in result.get("corrupted", {}).items()]
    rows.append(["AP by class", ""])
    for name, ap in result["per_class"].items():
        rows.append([f"  {name}", "no boxes" if ap is None else f"{ap:.1f}"])
    say(f"{result['images']} pictures ({result['split']}) at {result['size']} px\n{table(rows)}")
    for note in result["notes"]:
        say(note)
    if result["problems"]:
        say("The labels have problems; `mmrtad check` lists them.")


def run_export(args: Namespace) -> None:
    _load_stack()
    from mmrtad.workflows.export import export

    figures = export(args.model, args.out, args.size, args.int8, args.data, args.species)
    say(f"Wrote {args.out}. In fp32 its boxes are within {figures['pixels']:.1g} px of PyTorch's.")
    if args.int8:
        say(f"AP: {figures['ap']:.1f} in fp32, {figures['int8_ap']:.1f} in int8.")


def run_detect(args: Namespace) -> None:
    from mmrtad.labels.summary import table
    from mmrtad.workflows.detect import detect

    _load_stack_for(args.model)
    outcome = detect(_options(DetectOptions, args))
    if outcome is None:
        return
    inputs = outcome.inputs
    resumed = f", {outcome.resumed} of them done earlier" if outcome.resumed else ""
    say(
        f"{len(inputs.names)} files{resumed}; counting from a score of {outcome.card.threshold:.2f}"
    )
    rows: list[list] = [["", "files", "animals"]]
    rows += [[name, outcome.files[name], n] for name, n in outcome.animals.most_common()]
    say(table([*rows, ["empty", outcome.empty, ""], ["failed", outcome.failed, ""]]))
    if inputs.other_files:
        kinds = (f"{count} {suffix}" for suffix, count in inputs.other_files.most_common())
        say(f"Passed over, as neither pictures nor videos: {some(kinds)}")
    if inputs.closed_folders:
        say(f"Folders that could not be opened: {some(inputs.closed_folders)}")
    say(*outcome.notes, *(f"Wrote {path}" for path in outcome.written), sep="\n")


def _prepare_tool(args: Namespace) -> None:
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    if args.gpus == 0:
        args.device = "cpu"
    _load_stack()


def run_train(args: Namespace) -> None:
    _prepare_tool(args)
    from mmrtad.workflows.tools import train

    train(args)


def run_test(args: Namespace) -> None:
    _prepare_tool(args)
    from mmrtad.workflows.tools import test

    test(args)


def run_configs(args: Namespace) -> None:
    say(*([find_config(args.name)] if args.name else shipped_configs()), sep="\n")
