"""What `ppjax list` prints."""

import textwrap

from ppjax import presets
from ppjax.analysis.measures import MEASURES
from ppjax.analysis.metrics import BUILT_IN, OUTCOMES
from ppjax.cli.config import Config
from ppjax.core.errors import unknown
from ppjax.presets import listing
from ppjax.presets.agents import AGENTS
from ppjax.presets.learners import LEARNERS, of_each_player
from ppjax.presets.preset import Preset


def everything() -> str:
    blocks = [listing.own_keys(name, it.__doc__, it.keys[0]) for name, it in presets.PRESETS.items()]
    blocks += [
        listing.keys_of_every_preset({}),
        listing.all_choices("learner", LEARNERS),
        listing.all_choices("agents", AGENTS),
        _words("--metric NAME:", [name for name in BUILT_IN if name not in OUTCOMES]),
        _words("Metrics of people, most of which also come as holdout_NAME, and all as NAME_by_group:", list(MEASURES)),
        "`ppjax list PRESET [--set learner=NAME]` shows only the keys that matter there.",
    ]
    return "\n\n".join(blocks)


def of_preset(name: str, asked: Config) -> str:
    if not isinstance(preset := asked.factory, Preset):
        return listing.of_factory(name, preset)
    preset.require_keys(asked.settings, asked.sweep)
    for key, choices in ("learner", LEARNERS), ("agents", AGENTS):
        for chosen in of_each_player(asked.settings.get(key, [])):
            if chosen not in choices:
                raise unknown(key, chosen, choices)
    return preset.describe(asked.settings, asked.sweep)


def _words(heading: str, words: list[str]) -> str:
    return f"{heading}\n" + textwrap.fill(" ".join(words), 116, initial_indent="  ", subsequent_indent="  ")
