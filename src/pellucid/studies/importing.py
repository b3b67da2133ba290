"""Which outside format a checkpoint is in, and the formats that serve every study."""

from collections.abc import Callable
from pathlib import Path

from pellucid.core import files
from pellucid.core.errors import InputError
from pellucid.core.run import Run
from pellucid.core.task import Tokenized
from pellucid.formats.foreign import ForeignModel
from pellucid.studies.choosing import Chosen
from pellucid.studies.study import Exporter

_WEIGHT_SUFFIXES = (".pt", ".pth", ".bin", ".safetensors")


def _write_transformer_lens(run: Run, folder: Path) -> None:
    from pellucid.formats import transformer_lens

    transformer_lens.write(run, folder)


GENERAL_EXPORTS: dict[str, Exporter] = {"transformer-lens": _write_transformer_lens}


def read_checkpoint(
    source: str,
    wanted: Chosen | None,
    activation: str | None,
    norm: str | None,
    accuracy_of: Callable[[ForeignModel], float],
) -> tuple[ForeignModel, list[str]]:
    """The model, and a sentence for everything assumed. The weights' names tell the format.

    Args:
        source: A checkpoint's file or folder, or `hf:OWNER/REPO`.
        wanted: The study or task to give the model, if the user named one.
        activation: For a TransformerLens file, which may not record it.
        norm: Likewise.
        accuracy_of: Scores a model on the wanted task, to settle what the file leaves open.
    """
    from pellucid.formats import puzzle, transformer_lens
    from pellucid.studies.max_of_list import checkpoints

    if source.startswith("hf:"):
        path = _download(source.removeprefix("hf:"), puzzle.FILES)
    else:
        path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist; give a checkpoint's path, or hf:OWNER/REPO")
    if path.is_dir() or path.name == puzzle.CONFIG:
        path = _weights_in(path if path.is_dir() else path.parent, puzzle.WEIGHTS)
    is_safetensors = path.suffix.lower() == ".safetensors"
    state = files.read_tensors(path)[0] if is_safetensors else files.read_state_dict(path)
    if transformer_lens.holds(state):
        if wanted is None or wanted.name == transformer_lens.NO_STUDY:
            return transformer_lens.read(state, path, activation, norm)
        bare, assumptions = transformer_lens.read(
            state, path, activation, norm, lambda one: accuracy_of(_with_task(one, path, wanted))
        )
        return _with_task(bare, path, wanted), assumptions
    if path.name != puzzle.WEIGHTS:
        raise InputError(
            f"{path} is not a TransformerLens state dict, as it has no embed.W_E; a puzzle "
            f"checkpoint is a folder with {' and '.join(puzzle.FILES)}"
        )
    if wanted and wanted.definition:
        return _with_task(puzzle.read(path.parent, activation, norm), path, wanted), []
    return checkpoints.read(path.parent, wanted.name if wanted else None, activation, norm), []


def _with_task(checkpoint: ForeignModel, path: Path, wanted: Chosen) -> ForeignModel:
    name = wanted.name
    settings = wanted.study.recipe("default").task
    if not isinstance(task := settings.build(), Tokenized):
        raise InputError(f"{name} is not a task on tokens; leave out --study")
    whose, mend = name, "leave out --study"
    if wanted.definition:
        whose, mend = "the task", "give it the model's own layout=, tokens= and outputs="
        # Nobody knows what someone else's model was trained on, so no input counts as held out.
        settings = settings.replace(train_share=1)
    tokens, outputs = (len(checkpoint.weights[f"{end}.weight"]) for end in ("embed", "unembed"))
    context = checkpoint.settings["model"]["context"]
    needed = len(task.vocabulary), len(task.output_vocabulary)
    if needed != (tokens, outputs) or task.context > context:
        raise InputError(
            f"{path} has {tokens} tokens, {outputs} outputs and {context} positions, but {whose} "
            f"needs {needed[0]}, {needed[1]} and {task.context}; {mend}"
        )
    sections = {**checkpoint.settings, "task": settings.model_dump(mode="json")}
    return ForeignModel(name, sections, checkpoint.weights)


def _weights_in(folder: Path, usual: str) -> Path:
    found = sorted(path for path in folder.iterdir() if path.suffix.lower() in _WEIGHT_SUFFIXES)
    if not found or folder / usual in found:
        return folder / usual
    if len(found) > 1:
        raise InputError(f"{folder} holds {len(found)} checkpoints; name one, such as {found[0]}")
    return found[0]


def _download(repository: str, names: tuple[str, ...]) -> Path:
    """Fetch these files and no others: a repository may also hold code."""
    from huggingface_hub import hf_hub_download

    try:
        paths = [Path(hf_hub_download(repository, name)) for name in names]
    except Exception as error:  # The hub's errors, and its HTTP library's, share no base.
        raise InputError(
            f"could not fetch {' and '.join(names)} from hf:{repository} ({type(error).__name__});"
            " check the name and the network, or download them and import their folder"
        ) from None
    return paths[0].parent
