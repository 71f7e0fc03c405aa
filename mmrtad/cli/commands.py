"""Each command's call into its workflow, and what it prints."""

import json
import os
import warnings
from argparse import Namespace
from dataclasses import fields
from functools import partial
from pathlib import Path

from mmrtad.workflows.catalogue import find_config, shipped_configs
from mmrtad.workflows.options import FitOptions

say = partial(print, flush=True)


def _load_stack() -> None:
    """Import mmdet, and so the plugin, without the deprecation notices of their libraries."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import mmdet  # noqa: F401


def run_demo(args: Namespace) -> None:
    _load_stack()
    from mmrtad.workflows.demo import demo

    _print_phases(demo(args.out, args.device, say), args.out)


def run_fit(args: Namespace) -> None:
    _load_stack()
    from mmrtad.workflows.fit import fit

    options = FitOptions(**{field.name: getattr(args, field.name) for field in fields(FitOptions)})
    _print_phases(fit(options, say), args.out)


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
    say(f"\n{table(rows)}\n\nModel:  {out / 'model.pth'}\nReport: {out / 'report.html'}")


def run_check(args: Namespace) -> None:
    from mmrtad.labels.summary import describe
    from mmrtad.workflows.check import check

    summary = check(args.data, args.species, args.sheet)
    say(json.dumps(summary, indent=2) if args.json else describe(summary))


def run_eval(args: Namespace) -> None:
    _load_stack()
    from mmrtad.labels.summary import table
    from mmrtad.workflows.evaluate import evaluate

    result = evaluate(
        args.model, args.data, args.species, args.split, args.size, args.device, args.report
    )
    if result is None:
        return
    if args.json:
        say(json.dumps(result, indent=2))
        return
    rows = [
        [key.upper(), f"{result[key]:.1f}"] for key in ("ap", "ap50", "ap75", "f1") if key in result
    ]
    for name, ap in result["per_class"].items():
        rows.append([f"  {name}", "no boxes" if ap is None else f"{ap:.1f}"])
    say(f"{result['images']} pictures ({result['split']}) at {result['size']} px\n{table(rows)}")
    for note in result["notes"]:
        say(note)
    if result["problems"]:
        say("The labels have problems; `mmrtad check` lists them.")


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
