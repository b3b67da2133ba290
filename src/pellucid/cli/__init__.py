"""The `pellucid` command: arguments in, results out."""

import sys
from collections.abc import Sequence

import pellucid
from pellucid.cli.arguments import parse
from pellucid.core.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        call = parse(sys.argv[1:] if argv is None else argv)
        result = getattr(pellucid, call.function)(*call.arguments, **call.options)
    except (InputError, OSError) as error:
        print("pellucid:", *str(error).split(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    print(result.model_dump_json() if call.json else result)
    return int(result.failed)
