"""Which outside format a checkpoint is in, and giving its model a task."""

from collections.abc import Callable
from pathlib import Path

from pellucid.core.errors import InputError
from pellucid.core.recipe import TaskSettings
from pellucid.core.task import Tokenized
from pellucid.formats import puzzle, transformer_lens
from pellucid.formats.checkpoint import CONFIG, open_checkpoint, weights_in
from pellucid.formats.foreign import NO_STUDY, ForeignModel
from pellucid.formats.transformer_lens import Named
from pellucid.formats.transformers import reading as transformers
from pellucid.studies.choosing import Chosen
from pellucid.tasks.tokenizer import TOKENIZER

_HUB_WEIGHTS = (puzzle.WEIGHTS, "model_final.pth", "model.safetensors")


def read_checkpoint(
    source: str, wanted: Chosen | None, named: Named, accuracy_of: Callable[[ForeignModel], float]
) -> tuple[ForeignModel, list[str]]:
    """The model, and a sentence for everything assumed.

    Args:
        source: A checkpoint's file or folder, or `hf:OWNER/REPO`.
        wanted: The study or task to give the model, if the user named one.
        named: What the user said of a TransformerLens file, which may not record it.
        accuracy_of: Scores a model on the wanted task, to settle what the file leaves open.
    """
    from pellucid.studies.max_of_list import checkpoints

    path = _downloaded(source[3:]) if source.startswith("hf:") else _found(source)
    checkpoint = open_checkpoint(path)
    task = None if wanted is None or wanted.name == NO_STUDY else wanted

    if transformer_lens.holds(checkpoint.tensors):
        if task is None:
            return transformer_lens.read(checkpoint, named)
        bare, assumptions = transformer_lens.read(
            checkpoint, named, lambda one: accuracy_of(_with_task(one, path, task))
        )
        return _with_task(bare, path, task), assumptions
    if config := transformers.configuration(path.parent):
        named.require_none(f"{path.parent / CONFIG} describes the whole model")
        bare = transformers.read(checkpoint, config)
        if task is None:
            return transformers.with_tokenizer(bare, path.parent)
        return _with_task(bare, path, task), []
    if path.name != puzzle.WEIGHTS:
        raise InputError(
            f"{path} is not a TransformerLens state dict, as it has no embed.W_E or embed.weight; "
            f"weights from Transformers, or a puzzle's {puzzle.WEIGHTS}, need their {CONFIG} "
            "beside them"
        )
    if named.norm == "none":
        named = named._replace(norm=None)
    named.require_none(f"{path.parent} is a puzzle checkpoint, which has no MLP or norm")
    if wanted and wanted.definition:
        return _with_task(puzzle.read(path.parent), path, wanted), []
    return checkpoints.read(path.parent, wanted.name if wanted else None), []


def _found(source: str) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist; give a checkpoint's path, or hf:OWNER/REPO")
    if path.is_file() and path.name != CONFIG:
        return path
    folder = path if path.is_dir() else path.parent
    usual = transformers.WEIGHTS if transformers.configuration(folder) else [puzzle.WEIGHTS]
    return weights_in(folder, usual)


def _downloaded(repository: str) -> Path:
    from pellucid.formats import hub  # The hub's client is slow to import.

    # The configuration comes first, so that nothing large is fetched only to be refused.
    if not transformers.configuration(hub.fetch(repository, CONFIG).parent, f"hf:{repository}"):
        return hub.fetch_weights(repository, _HUB_WEIGHTS)
    hub.fetch_if_there(repository, TOKENIZER, "tokenizer_config.json")
    return hub.fetch_weights(repository, transformers.WEIGHTS)


def _with_task(model: ForeignModel, path: Path, wanted: Chosen) -> ForeignModel:
    settings = wanted.study.recipe("default").task
    if not isinstance(task := settings.build(), Tokenized):
        raise InputError(f"{wanted.name} is not a task on tokens; leave out --study")
    stack = dict(model.settings["model"])
    tokens, outputs = (len(model.weights[f"{end}.weight"]) for end in ("embed", "unembed"))
    needed = len(task.vocabulary), len(task.output_vocabulary)
    spare = tokens - needed[0], outputs - needed[1]
    # Only a task that lists its tokens says which of a larger vocabulary are its own.
    may_have_spare = wanted.definition is not None and wanted.definition.layout.tokens is not None
    tokens_fit = spare == (0, 0) or (may_have_spare and min(spare) >= 0)
    if not tokens_fit or (stack["positions"] == "learned" and task.context > stack["context"]):
        whose, mend = wanted.name, "leave out --study"
        if wanted.definition:
            whose, mend = "the task", "give it the model's own layout=, tokens= and outputs="
        raise InputError(
            f"{path} has {tokens} tokens, {outputs} outputs and {stack['context']} positions, but "
            f"{whose} needs {needed[0]}, {needed[1]} and {task.context}; {mend}"
        )
    if wanted.definition:
        # Nobody knows what someone else's model was trained on, so no input counts as held out.
        settings = settings.replace(train_share=1, spare_tokens=spare[0], spare_outputs=spare[1])
    stack["tied"] = stack["tied"] and _reads_what_it_writes(settings)
    sections = {"model": stack, "task": settings.model_dump(mode="json")}
    return ForeignModel(wanted.name, sections, model.weights)


def _reads_what_it_writes(settings: TaskSettings) -> bool:
    task = settings.build()
    return isinstance(task, Tokenized) and list(task.vocabulary) == list(task.output_vocabulary)
