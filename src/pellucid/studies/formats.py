"""Which outside format a checkpoint is in, and the formats that serve every study."""

from pathlib import Path

from pellucid.core.errors import InputError
from pellucid.studies.study import Checkpoint, Exporter

GENERAL_EXPORTS: dict[str, Exporter] = {}


def read_checkpoint(source: str, study: str | None) -> Checkpoint:
    from pellucid.studies.max_of_list import puzzle

    if source.startswith("hf:"):
        return puzzle.read(_download(source.removeprefix("hf:"), puzzle.FILES), study)
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist; give a checkpoint's path, or hf:OWNER/REPO")
    return puzzle.read(path if path.is_dir() else path.parent, study)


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
