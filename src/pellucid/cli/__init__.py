"""The `pellucid` command: arguments in, results out."""

import contextlib
import io
import sys
import traceback
from collections.abc import Sequence

import pellucid
from pellucid.cli.arguments import parse
from pellucid.core.allocator import import_for_good, keep_freed_memory
from pellucid.core.errors import InputError, within_memory


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows a pipe would get a narrow code page.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        call = parse(sys.argv[1:] if argv is None else argv)
        keep_freed_memory()
        import_for_good("pellucid.api")
        with within_memory("this job", "give it less to do, or a smaller model"):
            result = getattr(pellucid, call.function)(*call.arguments, **call.options)
    except (InputError, OSError) as error:
        print("pellucid:", *str(error).split(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:  # Python's own status for this is 1, which here means a counterexample.
        traceback.print_exc()
        return 3
    from pellucid.core.progress import is_leader  # Rich is slow to import.

    if is_leader():
        with contextlib.suppress(BrokenPipeError):  # As when piped to `head`.
            print(result.model_dump_json() if call.json else result, flush=True)
    return int(result.failed)
