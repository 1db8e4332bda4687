"""Write the reference of deck options, from their declarations, to the given file."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from hpcwl.deck.load import option_models
from hpcwl.deck.models import Deck
from hpcwl.deck.values import Spread
from hpcwl.options import Options

HEAD = """# Deck reference

<!-- Written by `make docs` from the declarations of the options. -->

A deck is a TOML file. Relative paths start at the deck, and `~` and `$VARIABLES` expand. Where an
option takes files or one value per bin, a single value needs no brackets.
[methods.md](methods.md) lists the parameters.
"""


def choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [f'`"{choice}"`' for choice in get_args(annotation)]
    return [choice for argument in get_args(annotation) for choice in choices(argument)]


def row(name: str, field: FieldInfo) -> str:
    default = field.get_default(call_default_factory=True)
    shown = (
        ""
        if default in (None, {})
        else f"`{json.dumps(default)}`"
        if not field.is_required()
        else "required"
    )
    listed = ", ".join(choices(field.annotation))
    meaning = " ".join((field.description or "").split())
    return f"| `{name}` | {shown} | {meaning}{f' ({listed})' if listed else ''} |"


def section(title: str, model: type[Options], written: dict[type, str]) -> Iterator[str]:
    """A table of the model's own options, then those of the tables inside it, each once."""
    if model in written:
        return
    yield f"\n## {title}\n\n{' '.join((model.__doc__ or '').split())}\n"
    fields = dict(model.model_fields)
    if parent := next((base for base in model.__mro__[1:] if base in written), None):
        yield f"It takes the options of {written[parent]}, and these:\n"
        fields = {name: field for name, field in fields.items() if name not in parent.model_fields}
    written[model] = title
    inner = {
        name: models
        for name, field in fields.items()
        if (models := [one for one in option_models(field.annotation) if one is not Spread])
    }
    if rows := [row(name, field) for name, field in fields.items() if name not in inner]:
        yield from ("| Option | Default | Meaning |", "|---|---|---|", *rows)
    prefix = title.split("`")[1].strip("[]") + "." if "`" in title else ""
    for name, models in inner.items():
        path = prefix + name + (".NAME" if get_origin(fields[name].annotation) is dict else "")
        for one in models:
            kind = one.model_fields.get("kind")
            suffix = (
                f" of kind {choices(kind.annotation)[0]}"
                if kind and choices(kind.annotation)
                else ""
            )
            yield from section(f"`[{path}]`{suffix}", one, written)


def reference() -> str:
    written: dict[type, str] = {}
    parts = *section("Top level", Deck, written), *section("Distributions", Spread, written)
    return HEAD + "\n".join(parts).replace("\n\n\n", "\n\n") + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference())
