"""Fetching files by name from the Hugging Face Hub. A repository's code is never asked for."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import errors, hf_hub_download

from pellucid.core.errors import InputError
from pellucid.formats.checkpoint import INDEX, shards_of


def fetch(repository: str, *names: str) -> Path:
    """The first of these files that the repository has."""
    if path := fetch_if_there(repository, *names):
        return path
    raise InputError(f"hf:{repository} has no {' or '.join(names)}; check that it holds a model")


def fetch_weights(repository: str, names: Sequence[str]) -> Path:
    """As `fetch`, and if that file is an index, all the shards that it lists."""
    path = fetch(repository, *names)
    if path.name.endswith(INDEX):
        for shard in shards_of(path):
            fetch(repository, shard)
    return path


def fetch_if_there(repository: str, *names: str) -> Path | None:
    """As `fetch`, but None if the hub says that the repository has none of them."""
    unreached = None
    for name in names:
        try:
            return Path(hf_hub_download(repository, name))
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.LocalEntryNotFoundError as error:
            # A later name may have been downloaded before.
            if not _known_to_be_absent(repository, name):
                unreached = error
        except Exception as error:  # The hub's errors, and its HTTP library's, share no base.
            raise _explained(repository, error) from None
    if unreached:
        raise _explained(repository, unreached.__cause__ or unreached)
    return None


def _known_to_be_absent(repository: str, name: str) -> bool:
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

    return try_to_load_from_cache(repository, name) is _CACHED_NO_EXIST


def _explained(repository: str, error: BaseException) -> InputError:
    source = f"hf:{repository}"
    if isinstance(error, errors.HFValidationError):
        return InputError(f"{source} is not a repository's name; write hf:OWNER/REPO")
    if isinstance(error, errors.GatedRepoError):
        return InputError(
            f"{source} is gated; accept its terms on its page, and log in with `hf auth login`"
        )
    if isinstance(error, errors.RepositoryNotFoundError):
        return InputError(
            f"{source} is missing from the hub; check the name or, if it is private, log in with "
            "`hf auth login`"
        )
    if isinstance(error, errors.HfHubHTTPError):
        return InputError(
            f"the hub refused {source} with status {error.response.status_code}; check the name "
            "and your access, or try again later"
        )
    if isinstance(error, OSError) and error.errno and error.filename:
        return InputError(f"{source} could not be stored: {error}; check the hub's cache folder")
    return InputError(
        f"you are offline or the hub cannot be reached ({type(error).__name__}), and {source} has "
        "not been downloaded; connect, or import a folder that holds its files"
    )
