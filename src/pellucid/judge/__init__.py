"""Exercises on the pieces that Pellucid is built from, and a judge that says what is wrong."""

from pellucid.judge.exercises import EXERCISES

__all__ = ["summaries"]


def summaries() -> dict[str, str]:
    """Each exercise's name, with a line about it."""
    return {name: exercise.summary for name, exercise in EXERCISES.items()}
