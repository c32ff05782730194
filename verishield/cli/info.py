"""`verishield info`."""

import argparse

import numpy as np

from verishield.cli.models import add_model_arguments, describe, load_model
from verishield.cli.outcome import Outcome
from verishield.model.names import plain, some
from verishield.model.valuations import Valuations


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add_model_arguments(parser, timed=False)


def run(options: argparse.Namespace) -> Outcome:
    """Without --unsafe, a PRISM model is explored whole."""
    model = load_model(options, cut_off=False)
    mdp = model.fully_observed
    asked, layout, given = mdp.specification, mdp.layout, mdp.uncertainty
    actions = [layout.actions[index] for index in np.flatnonzero(np.bincount(layout.action)).tolist()]
    masks = {"unsafe": None if asked.unsafe is None else mdp.unsafe, "goal": mdp.goal, "terminal": layout.terminal}
    marked = {role: None if mask is None else int(np.count_nonzero(mask)) for role, mask in masks.items()}
    starts = [layout.states[state] for state in mdp.initial[:4].tolist()]
    lines = {
        "initial": f"{len(mdp.initial):,}: {some(starts, 3)}",
        "unsafe": asked.unsafe and f"{marked['unsafe']:,}: {asked.unsafe}",
        "goal": asked.goal and f"{marked['goal']:,}: {asked.goal}",
        "terminal": f"{marked['terminal']:,}",
        "actions": f"{len(actions):,}: {some(actions, 12)}",
        "variables": isinstance(layout.states, Valuations) and some([v.name for v in layout.states.variables], 30),
        "modes": given and len(given.modes) > 1 and f"{len(given.modes):,}: {some(given.modes)}",
        "intervals": given
        and given.has_intervals
        and f"on {np.any(given.low != given.high, axis=0).sum():,} transitions",
        "labels": some(mdp.labels, 30),
        "rewards": some(list(mdp.reward_sources)),
    }
    data = {**model.counts(), "initial_states": len(mdp.initial), **{f"{role}_states": n for role, n in marked.items()}}
    data |= {"actions": plain(tuple(actions)), "labels": plain(mdp.labels), "rewards": plain(tuple(mdp.reward_sources))}
    text = [describe(model), *(f"  {name:10}{line}" for name, line in lines.items() if line)]
    return Outcome(data | mdp.caveats(), text, warnings=mdp.warnings)
