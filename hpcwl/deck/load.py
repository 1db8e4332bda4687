"""Read a TOML deck, and turn what is wrong with it into problems that name their keys."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import tomli_w
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hpcwl.deck.models import Deck
from hpcwl.deck.statistics import Statistics, statistic_class
from hpcwl.errors import InputError, Problem, explained, refuse
from hpcwl.formats.text import read_text
from hpcwl.options import Options

M = TypeVar("M", bound=Options)
_MOST_BYTES = 1 << 20
_REPAIRS = 6
_PLAIN_WORDS = {
    "tuple_type": "Give a list in square brackets.",
    "model_type": "Give a table.",
    "model_attributes_type": "Give a table.",
    "dict_type": "Give a table.",
    "path_type": "Give a path in quotes.",
    "string_pattern_mismatch": "Use up to 64 letters, digits, _, + and -, and start with no sign.",
}


def load_deck(path: Path, settings: Sequence[str], problems: list[Problem]) -> Deck | None:
    """The deck with any KEY=VALUE settings applied. Its faults are added to `problems`.

    Faulty keys are mended or dropped, so that later checks can report their problems too.
    Returns None if no deck is left.
    """
    try:
        raw = tomllib.loads(read_text(path, _MOST_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise refuse(path, f"is not valid TOML ({error}).", "Correct its syntax.") from error
    for setting in settings:
        apply_setting(setting, raw)
    return _validated(Deck, raw, path.parent, problems)


def _validated(
    model: type[M], raw: dict[str, Any], folder: Path, problems: list[Problem]
) -> M | None:
    """Options from plain values, whose paths start at `folder`; otherwise as `load_deck`."""
    for _ in range(_REPAIRS):
        try:
            return model.model_validate(raw, context={"folder": folder})
        except ValidationError as failure:
            faults = [_Fault(error, model, raw) for error in failure.errors()]
        # A key that is missing only because it is misspelt is one problem, not two.
        meant = {(*fault.keys[:-1], fault.meant) for fault in faults}
        faults = [fault for fault in faults if tuple(fault.keys) not in meant]
        fresh = [fault for fault in faults if not _is_reported(fault.problem.where, problems)]
        for fault in fresh:  # Each branch of a union fails on its own; the first says enough.
            if all(fault.problem.where != problem.where for problem in problems):
                problems.append(fault.problem)
        if not all([fault.repair(raw) for fault in faults]):  # noqa: C419
            break
    return None


def checked(model: type[M], raw: dict[str, Any]) -> M:
    """Options from a command line, whose paths start here."""
    problems: list[Problem] = []
    options = _validated(model, raw, Path(), problems)
    if problems or options is None:
        raise InputError(*problems)
    return options


def dump_deck(deck: Deck) -> str:
    return tomli_w.dumps(deck.model_dump(mode="json", exclude_none=True))


def _is_reported(where: str, problems: Iterable[Problem]) -> bool:
    """Whether a problem at this key could be a mere consequence of an earlier one."""
    return any(re.match(rf"{re.escape(where)}($|[.[])", problem.where) for problem in problems)


def suggestion(given: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not one of those known."""
    known = list(known)
    meant = _closest(given, known)
    return f'Did you mean "{meant}"?' if meant else f"Choose from {', '.join(known)}."


def option_models(annotation: Any) -> Iterator[type[Options]]:
    """The option classes that a field's type can hold."""
    if get_origin(annotation) is None and isinstance(annotation, type):
        if issubclass(annotation, Options):
            yield annotation
    else:
        for argument in get_args(annotation):
            yield from option_models(argument)


def _closest(given: str, known: Iterable[str]) -> str | None:
    lower = {name.lower(): name for name in known}
    return next((lower[name] for name in get_close_matches(given.lower(), lower, 1)), None)


def apply_setting(setting: str, raw: dict[str, Any]) -> None:
    key, equals, text = setting.partition("=")
    if not equals:
        raise refuse(f"--set {setting}", "has no value.", "Write --set maps.nside=256, say.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        value = text  # Shells strip the quotes from a string.
    *tables, last = key.strip().split(".")
    for name in tables:
        raw = raw.setdefault(name, {})
        if not isinstance(raw, dict):
            raise refuse(f"--set {key}", f'"{name}" is not a table.', f"Set {name} as a whole.")
    raw[last] = value


class _Fault:
    """One pydantic error, located among the deck's own keys."""

    def __init__(self, error: ErrorDetails, model: type[Options], raw: dict[str, Any]) -> None:
        self.keys: list[str] = []
        self.meant: str | None = None
        self._kind = error["type"]
        known: Iterable[str] = ()
        annotation: Any = model
        value: Any = raw
        item = ""
        for part in error["loc"]:
            models = list(option_models(annotation))
            if isinstance(part, int):
                item += f"[{part}]"
            elif not isinstance(value, dict) or part == "[key]":
                continue  # pydantic's name for a branch of a union.
            elif get_origin(annotation) is dict:
                self.keys.append(part)
                annotation, value = get_args(annotation)[1], value.get(part)
            elif len(models) > 1:  # The part is a kind of suite or of maps.
                annotation = next(m for m in models if part in _kinds(m))
            elif models:
                self.keys.append(part)
                known = fields = models[0].model_fields
                annotation = fields[part].annotation if part in fields else None
                value = value.get(part)
                if models[0] is Statistics and not annotation and isinstance(value, dict):
                    with suppress(ValueError):  # Then the fault is its kind.
                        annotation = statistic_class(value.get("kind", part))
        where = ".".join(self.keys) + item
        if self._kind == "extra_forbidden":
            self.meant = _closest(self.keys[-1], known)
            self.problem = Problem(where, "unknown option.", suggestion(self.keys[-1], known))
        elif self._kind.startswith("union_tag"):
            kinds = [kind for one in option_models(annotation) for kind in _kinds(one)]
            given = str(value.get("kind", ""))
            self.problem = Problem(
                f"{where}.kind", f'"{given}" is no kind.', suggestion(given, kinds)
            )
        else:
            self.problem = _worded(where, error)

    def repair(self, raw: dict[str, Any]) -> bool:
        """Rename or drop the key, if a default can stand in for it."""
        if not self.keys:
            return False
        *tables, last = self.keys
        for name in tables:
            raw = raw.get(name, {})
        if self._kind == "missing" and last not in raw:
            return False
        if not isinstance(raw, dict) or (last not in raw and self._kind != "missing"):
            return False  # The fault is in what a preset supplied.
        value = raw.pop(last, None)
        if self.meant and value is not None:
            raw.setdefault(self.meant, value)
        return True


def _kinds(model: type[Options]) -> tuple[str, ...]:
    return get_args(model.model_fields["kind"].annotation)


def _worded(where: str, error: ErrorDetails) -> Problem:
    if error["type"] == "missing":
        return Problem(where, "is required.", "Add it; docs/deck.md describes it.")
    if error["type"] == "value_error":
        return explained(where, error["ctx"]["error"])
    given = f"{error['input']!r:.60}"
    if error["type"] == "literal_error":
        known = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return Problem(where, f"{given} is not a choice.", suggestion(str(error["input"]), known))
    remedy = _PLAIN_WORDS.get(error["type"], error["msg"].replace("Input should", "It must") + ".")
    return Problem(where, f"{given} is not allowed.", remedy)
