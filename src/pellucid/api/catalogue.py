"""What there is to train and to load."""

import inspect

from pydantic import BaseModel

from pellucid import judge, studies
from pellucid.api.runs import locate, zoo_names
from pellucid.core.errors import InputError
from pellucid.core.results import Result
from pellucid.core.run import read_record
from pellucid.studies.choosing import StudyLike, choose


class StudyEntry(BaseModel):
    summary: str
    recipes: dict[str, str]


class Catalogue(Result):
    studies: dict[str, StudyEntry]
    zoo: dict[str, str]
    exercises: dict[str, str]

    def __str__(self) -> str:
        lines = ["Studies and their recipes (pellucid train STUDY --recipe NAME)"]
        for name, study in self.studies.items():
            lines.append(f"  {name}: {study.summary}")
            lines += [f"    {recipe:<23} {text}" for recipe, text in study.recipes.items()]
        lines += ["", "Shipped models (pellucid explain zoo:NAME)"]
        lines += [f"  {name:<25} {text}" for name, text in self.zoo.items()]
        lines += ["", "Exercises (pellucid starter NAME, then pellucid check NAME FILE)"]
        lines += [f"  {name:<25} {text}" for name, text in self.exercises.items()]
        return "\n".join(lines)


class RecipeSettings(Result):
    settings: dict[str, object]
    help: dict[str, str]

    def __str__(self) -> str:
        options = {name: f"--{name} {value}" for name, value in self.settings.items()}
        return "\n".join(f"{text:<31} {self.help[name]}".rstrip() for name, text in options.items())


def catalogue(
    study: StudyLike | None = None, recipe: str | None = None
) -> Catalogue | RecipeSettings:
    """The studies and shipped models, or every setting of one recipe.

    Args:
        study: The study whose settings to show: a name, a task file or a task.
        recipe: Which of its recipes.
    """
    if recipe and not study:
        raise InputError("a recipe belongs to a study; write `pellucid list STUDY --recipe NAME`")
    if study:
        chosen = choose(study).study.recipe((recipe or "default").lower())
        settings, help = {}, {}
        for section, values in chosen.dump().items():
            for name, about in type(getattr(chosen, section)).model_fields.items():
                if about.repr:
                    settings[f"{section}.{name}"] = values[name]
                    help[f"{section}.{name}"] = _first_line(about.description)
        return RecipeSettings(settings=settings, help=help)

    entries = {}
    for name in studies.names():
        if not (found := studies.get(name)).trainable:
            continue
        recipes = {key: _first_line(inspect.getdoc(make)) for key, make in found.recipes.items()}
        entries[name] = StudyEntry(summary=found.summary, recipes=recipes)
    records = {name: read_record(locate(name)) for name in zoo_names()}
    zoo = {name: f"{r.study}, recipe {r.recipe}, seed {r.seed}" for name, r in records.items()}
    return Catalogue(studies=entries, zoo=zoo, exercises=judge.summaries())


def _first_line(text: str | None) -> str:
    return (text or "").partition("\n")[0]
