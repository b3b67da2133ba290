"""Is the model really right? By proof, by checking every input, or by search."""

from pellucid.verification.choose import known_verdict, store, verify
from pellucid.verification.exhaustive import Scope

__all__ = ["Scope", "known_verdict", "store", "verify"]
