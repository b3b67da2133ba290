"""Turns a command line into a call of the function that a notebook would use.

An option that is left out is not passed, so each default is stated once: in that function.
"""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from pellucid.core.errors import InputError

_RUN = "a run folder, or zoo:NAME for a shipped model"
_TASK_FILE = "the run's task file, if it has one; this runs the file"
_MEASURE = "also log what `def measure(run)` in this file returns; this runs the file"
_MODELS_DEVICE = "where the model runs: cpu (default), cuda or mps"
_OVER_TRAINING = "also plot these over the snapshots: such as variables or ablation, or a .py file"
_STUDY_OPTIONS = "A study may take more options; its page in the docs lists them."


class Call(NamedTuple):
    function: str
    arguments: list[Any]
    options: dict[str, Any]
    json: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def parse(argv: Sequence[str]) -> Call:
    namespace, unknown = _parser().parse_known_args(argv or ["--help"])
    options = vars(namespace)
    function, as_json, extras = (options.pop(key) for key in ("function", "json", "extras"))
    arguments = [options.pop("run"), *options.pop("inputs")] if "inputs" in options else []
    arguments += options.pop("runs", [])
    if unknown and extras is None:
        raise InputError(f"unknown argument {unknown[0]}; see `pellucid {argv[0]} --help`")
    if unknown:
        lists = _values(unknown, several=extras == "grid")
        pairs = lists if extras == "grid" else {name: own[-1] for name, own in lists.items()}
        options |= pairs if extras == "options" else {"settings": pairs}
    if function == "sweep" and "seeds" in options:
        options["seeds"] = " ".join(options["seeds"])
    return Call(function, arguments, options, as_json)


def _values(words: list[str], several: bool) -> dict[str, list[str]]:
    """`--name value`, `--name=value` and `--flag`, for options that only a study knows."""
    options: list[tuple[str, list[str]]] = []
    for word in words:
        if match := re.fullmatch(r"--([\w.-]+)(?:=(.*))?", word, re.S):
            name = match[1].replace("-", "_").lower()
            options.append((name, [] if match[2] is None else [match[2]]))
        elif options and (several or not options[-1][1]):
            options[-1][1].append(word)
        else:
            raise InputError(f"unexpected argument {word}; put it after the option it belongs to")
    values: dict[str, list[str]] = {}
    for name, own in options:
        values.setdefault(name, []).extend(own or ["true"])
    return values


def _parser() -> _Parser:
    parser = _Parser(
        prog="pellucid",
        description="Train small neural networks, verify whether they are really right, "
        "and explain how they work. Start with `pellucid demo`.",
        epilog="Exit status: 0 fine, 1 a counterexample or a failed check, 2 bad input, 3 a crash.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: str, about: str, extras: str | None = None) -> Any:
        """Adds a command, and returns the function that adds an argument to it."""
        epilogs = {
            "options": _STUDY_OPTIONS,
            "settings": "Change any setting with --model.FIELD, --task.FIELD or --train.FIELD; "
            "`pellucid list STUDY` shows them all.",
            "grid": "Give any setting several values, as in --model.layers 1 2 4. A tuple is one "
            "word, as in --model.mixers attention mamba,attention.",
        }
        sub = commands.add_parser(
            name,
            help=about,
            description=about,
            epilog=epilogs.get(extras or ""),
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        sub.add_argument("--json", action="store_true", default=False, help="print one JSON object")
        sub.set_defaults(function=function, extras=extras)
        return sub.add_argument

    def run_arguments(add: Any, about: str = _RUN) -> None:
        add("run", metavar="RUN", help=about)
        add("--study", metavar="FILE", help=_TASK_FILE)

    def training_options(add: Any) -> None:
        add("--data", metavar="PATH", help="training data, for a study that reads any")
        add("--device", metavar="D", help="cpu (the default), cuda, cuda:N or mps")
        add("--wandb", action="store_true", help="also log to Weights & Biases")

    def pool_options(add: Any, default: str) -> None:
        add("--workers", type=int, metavar="N", help=f"local processes (default: {default})")
        add("--scheduler", metavar="ADDRESS", help="send the work to a Dask scheduler instead")

    add = command("demo", "demo", "train, verify and explain a small model")
    add("--out", metavar="DIR", help="the run folder (default: a new one in runs/)")
    add("--seed", type=int, metavar="N")

    add = command("list", "catalogue", "show the studies, shipped models and exercises")
    add("study", nargs="?", metavar="STUDY", help="show this study's settings instead")
    add("--recipe", metavar="NAME")

    add = command("train", "train", "train a model into a new run folder", "settings")
    add("study", metavar="STUDY", help="a name from `pellucid list`, or a task file")
    add("--recipe", metavar="NAME", help="default: default")
    add("--out", metavar="DIR", help="the run folder (default: a new one in runs/)")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--steps", type=int, metavar="N", help="default: the recipe's")
    add("--measure", metavar="FILE", help=_MEASURE)
    training_options(add)

    add = command("resume", "resume", "go on with a training that stopped")
    run_arguments(add, "a run folder")
    add("--steps", type=int, metavar="N", help="train to this many steps in all")
    add("--measure", metavar="FILE", help=_MEASURE)
    training_options(add)

    add = command("eval", "evaluate", "score a model", "options")
    run_arguments(add)
    add("--device", metavar="D", help=_MODELS_DEVICE)
    add("--data", metavar="PATH", help="a file or folder to score (default: the task's own)")

    add = command("predict", "predict", "answer one input", "options")
    run_arguments(add)
    add("inputs", nargs="+", metavar="INPUT")

    add = command("verify", "verify", "prove a model right, or check it on every input")
    run_arguments(add)
    add("--method", metavar="M", help="proof, exhaustive or search (default: the strongest)")
    add("--search", action="store_true", help="only hunt for failures, for some seconds")
    add("--tries", type=int, metavar="N", help="end a search after this many inputs")
    add("--seconds", type=float, metavar="S", help="end a search after this long")
    add("--fraction", type=float, metavar="F", help="check a random share of the prefixes")
    add("--shard", metavar="I/N", help="check one of N shards; a later plain verify merges them")
    add("--seed", type=int, metavar="N", help="for --search and --fraction")
    add("--device", metavar="D", help="where an exhaustive pass runs: cpu (default), cuda or mps")
    pool_options(add, "one for each core, where that is faster")

    add = command("repair", "repair", "train a copy of a model on its failures, until it has none")
    run_arguments(add)
    add("--out", metavar="DIR", required=True)
    add("--seconds", type=float, metavar="S", help="how long to go on (default: 600)")
    add("--seed", type=int, metavar="N", help="default: 0")

    add = command(
        "probe", "probe", "find a rule's variables, or a game's board, in each layer", "options"
    )
    run_arguments(add)
    add("--device", metavar="D", help=_MODELS_DEVICE)

    add = command("decompile", "decompile", "write a short program that predicts a model")
    run_arguments(add)
    add("--out", metavar="FILE", required=True, help="the program, a .py file")
    add("--quick", action="store_true", help="search for seconds, not for a minute or so")

    add = command("explain", "explain", "write a report on how a model works", "options")
    run_arguments(add)
    add("--out", metavar="FILE", help="default: report.html in the run folder")
    add("--input", nargs="+", metavar="INPUT", help="the input to look into")
    add("--step", type=int, metavar="N", help="explain the snapshot from this step of training")
    add("--over-training", nargs="+", metavar="M", help=_OVER_TRAINING)
    add("--figures", metavar="DIR", help="also write each chart as PDF and each table as CSV")
    add("--data", metavar="PATH", help="data to measure on, for a study that reads any")

    add = command("compare", "compare", "write one report on several runs")
    add("runs", nargs="+", metavar="RUN", help=_RUN)
    add("--study", metavar="FILE", help=_TASK_FILE)
    add("--out", metavar="FILE", help="default: comparison.html")
    add("--data", metavar="PATH", help="a file or folder to score (default: the task's own)")

    add = command("sweep", "sweep", "train over seeds and settings, and compare the runs", "grid")
    add("study", metavar="STUDY", help="a name from `pellucid list`, or a task file")
    add("--recipe", nargs="+", metavar="NAME", help="default: default")
    add("--seeds", nargs="+", metavar="N", help="a count, or seeds such as 3 5 or 4-7 (default: 1)")
    add("--steps", nargs="+", metavar="N", help="default: the recipe's")
    add("--out", metavar="DIR", help="the folder for the runs (default: runs/STUDY-sweep)")
    add("--verify", action="store_true", help="also verify each run")
    add("--search", action="store_true", help="verify by search alone, which takes seconds")
    add("--probe", action="store_true", help="also probe each run")
    training_options(add)
    pool_options(add, "one for each core")

    add = command("import", "import_run", "make a run of someone else's checkpoint")
    add("source", metavar="SOURCE", help="a checkpoint's folder or file, or hf:OWNER/REPO")
    add("--out", metavar="DIR", required=True)
    add("--study", metavar="STUDY", help="default: recognised from the checkpoint")
    add("--activation", metavar="NAME", help="of a TransformerLens file's MLPs, such as relu")
    add("--norm", metavar="NAME", help="of such a file with no norm weights: none, layer or rms")
    add("--heads", type=int, metavar="N", help="in each layer of a TransformerLens 4 file")

    add = command("export", "export", "write a model in an outside format")
    run_arguments(add)
    formats = "transformers, transformer-lens, transformer-lens-4, puzzle or modchallenge"
    add("--format", required=True, metavar="NAME", help=formats)
    add("--out", metavar="DIR", required=True)

    add = command("check", "check", "judge an answer to an exercise; this runs the file")
    add("exercise", metavar="EXERCISE", help="a name from `pellucid list`")
    add("answer", metavar="FILE", help="a .py file or a notebook")
    add("--seconds", type=float, metavar="S", help="the time limit (default: 10)")

    add = command("starter", "starter", "write an exercise's starter notebook")
    add("exercise", metavar="EXERCISE", help="a name from `pellucid list`")
    add("--out", metavar="FILE", help="default: EXERCISE.ipynb")
    return parser
