"""Turns what a search found with parameters left open into real agents and a real path."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from repofs.errors import UsageError
from repofs.policy import Agent, Policy, Role, TooCostly
from repofs.policy.globs import STAR, Atom, Glob, Parameter
from repofs.policy.model import Sketch
from repofs.policy.search import Found

_MAX_LEADS = 30
_MAX_READINGS = 6

Assignment = dict[str, tuple[str, ...]]


class Unconfirmed(TooCostly):
    """Neither a proof nor a witness."""

    def __init__(self) -> None:
        super().__init__(
            "it depends on how parameter values relate; spell each parameter's segment the same "
            "way in every rule, as in `Strategy-{slot}`"
        )


class Witness(NamedTuple):
    agents: tuple[Agent, ...]
    path: str


class Cast(NamedTuple):
    """An agent to make real: whose it is, and which side of the search holds its values."""

    policy: Policy
    sketch: Sketch
    side: int = 0


def confirm(
    leads: Iterable[Found], casts: Sequence[Cast], test: Callable[..., str | None]
) -> Witness | None:
    """The first real agents for which `test` gives a path. None is a proof that there are none."""
    tried = False
    for found in islice(leads, _MAX_LEADS):
        tried = True
        for agents in _agents(found, casts):
            if path := test(*agents):
                return Witness(agents, path)
    if tried:
        raise Unconfirmed
    return None


def example_agent(policy: Policy, role: Role) -> Agent:
    return policy.agent(role.name, {key: 1 for key in role.parameters if key not in role.defaults})


def _agents(found: Found, casts: Sequence[Cast]) -> Iterator[tuple[Agent, ...]]:
    sides = range(max(cast.side for cast in casts) + 1)
    for stretch, use_defaults in product((False, True), (True, False)):
        for chosen in product(*(_assignments(found, side, stretch) for side in sides)):
            try:
                yield tuple(_agent(cast, chosen[cast.side], use_defaults) for cast in casts)
            except UsageError:  # no launch accepts these values
                continue


def _agent(cast: Cast, known: Assignment, use_defaults: bool) -> Agent:
    role, omitted, _ = cast.sketch
    filler = f"{'' if use_defaults else 'other'}{cast.side + 1}"
    values = {
        key: known.get(key, (filler,))
        for key in role.parameters
        if key not in role.defaults or (key not in omitted and (key in known or not use_defaults))
    }
    return cast.policy.agent(role.name, values)


def _assignments(found: Found, side: int, stretch: bool) -> list[Assignment]:
    """Values under which each symbol that was taken to match its name does so."""
    options = []
    for step in found.steps:
        name = step.name
        symbols = sorted(frozenset().union(*step.symbols), key=lambda symbol: symbol.text)
        if stretch and symbols:
            # `{a}-{b}` can read `x-x-x` in two ways, but not the shortest name, `x-x`.
            name += symbols[0].sample
        for symbol in symbols:
            if symbol in step.symbols[side]:
                options.append(list(islice(_readings(symbol, name), _MAX_READINGS)))
    assignments = []
    for readings in islice(product(*options), _MAX_READINGS):
        assignment: Assignment = {}
        for key, value in (pair for reading in readings for pair in reading.items()):
            assignment[key] = tuple(dict.fromkeys((*assignment.get(key, ()), value)))
        assignments.append(assignment)
    return assignments


def _readings(symbol: Glob, name: str) -> Iterator[dict[str, str]]:
    """Each way in which `symbol` can match `name`, as its parameters' values."""
    pending: list[tuple[tuple[Atom, ...], str, dict[str, str]]] = [(symbol.atoms, name, {})]
    for _ in range(10_000):
        if not pending:
            return
        atoms, rest, values = pending.pop()
        if not atoms:
            if not rest:
                yield values
            continue
        atom, after = atoms[0], atoms[1:]
        if atom is STAR:
            pending += [(after, rest[cut:], values) for cut in range(len(rest), -1, -1)]
        elif isinstance(atom, Parameter):
            pending += [
                (after, rest[cut:], {**values, atom.name: rest[:cut]})
                for cut in range(1, len(rest) + 1)
                if values.get(atom.name, rest[:cut]) == rest[:cut]
            ]
        elif rest and (rest[0] == atom if isinstance(atom, str) else atom.has(rest[0])):
            pending.append((after, rest[1:], values))
