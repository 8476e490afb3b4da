"""What a server sends to set a client up for a run, and what the client must be able to do.

A client is sent only the settings that differ from the protocol's defaults, and lists its
capabilities when it joins. So a feature that a run does not use never stops an older client.
"""

import hashlib
import math
from collections.abc import Collection
from typing import Any

import pydantic_core

from fedbeam import plugins
from fedbeam.errors import InputError
from fedbeam.learning.codecs import Codec
from fedbeam.learning.strategy import Strategy
from fedbeam.learning.transforms import UpdateTransform
from fedbeam.settings.commands import RunSettings, SharedSettings, SiteSettings
from fedbeam.settings.training import UeSettings
from fedbeam.wire.v1 import federation_pb2 as pb

_KNOWS_DEFAULTS = "defaults"
SITE = "site"
"""The capability of an edge that will fit the trained model to its own UEs."""
# Every client understands these. One that does not know their defaults is sent them all.
_BASIC_SETTINGS = (
    *("snr_db", "noise_floor_db", "phase_bits", "power_step_db", "report_snr_db", "label"),
    *("train_snr_db", "seed", "batch_size", "bits", "keep", "downlink_bits", "downlink_keep"),
    *("downlink_weights", "local_rate"),
)
# Each edge's operator decides how long it waits.
_NOT_FOR_EDGES = {"patience_s"}


def capabilities(is_edge: bool, is_site: bool = False) -> list[str]:
    """Return what this process can do: its settings beyond the basic ones, and its plug-ins."""
    kinds = (Codec, Strategy if is_edge else UpdateTransform)
    return [
        _KNOWS_DEFAULTS,
        *[SITE] * is_site,
        *(key for key in UeSettings.model_fields if key not in _BASIC_SETTINGS),
        *(f"{kind.kind}:{name}" for kind in kinds for name in plugins.names(kind)),
    ]


class Setup:
    """The bundle and the settings of a run, as its clients get them.

    Args:
        num_updates: what an edge's parent has planned for each UE.
    """

    def __init__(
        self, bundle: bytes, settings: RunSettings, strategy: type[Strategy], num_updates: int = 0
    ) -> None:
        self.num_updates = num_updates or planned_updates(settings)
        self.bundle, self.bundle_sha256 = bundle, hashlib.sha256(bundle).digest()
        self.split_rule = settings.split_rule
        for_ues = UeSettings.of(settings)
        changed = for_ues.model_dump(exclude_defaults=True)
        self._for_ues, self._spelled_out = _as_json(changed), _spelled_out(for_ues)
        acts_at_edges = (strategy.select, strategy.aggregate) != (
            Strategy.select,
            Strategy.aggregate,
        )
        self._for_edges = SharedSettings.of(settings).model_dump_json(
            exclude_defaults=True,
            exclude=_NOT_FOR_EDGES | (set() if acts_at_edges else {"strategy"}),
        )
        self._for_sites = SiteSettings.of(settings).model_dump_json(
            exclude_defaults=True, exclude=_NOT_FOR_EDGES
        )
        needs = [key for key in changed if key not in _BASIC_SETTINGS]
        needs += [f"codec:{settings.codec}"] if settings.codec else []
        self._ues_need = [*needs, *(f"transform:{name}" for name in settings.transforms)]
        self._edges_need = needs + [f"strategy:{settings.strategy}"] * acts_at_edges
        self._sites_need = needs + [f"strategy:{settings.strategy}"] * bool(settings.strategy)

    def message_for(self, hello: pb.Hello) -> bytes:
        """Return the answer to a hello. It leaves out a bundle that the client holds already."""
        message = pb.Setup(
            bundle_sha256=self.bundle_sha256,
            settings_json=self.settings_for(hello.name, hello.is_edge, hello.capabilities),
            split_rule=self.split_rule,
        )
        if "epsilon" in hello.capabilities:
            message.num_updates = self.num_updates
        if hello.bundle_sha256 != self.bundle_sha256:
            message.bundle = self.bundle
        return pb.JoinResponse(setup=message).SerializeToString()

    def settings_for(self, name: str, is_edge: bool, capabilities: Collection[str]) -> str:
        """Return a client's settings as JSON, or refuse the client for what it cannot do."""
        is_site = is_edge and SITE in capabilities
        needs = self._sites_need if is_site else self._edges_need if is_edge else self._ues_need
        for lacking in (need for need in reversed(needs) if need not in capabilities):
            kind, is_plugin, plugin = lacking.partition(":")
            if is_plugin:
                raise InputError(
                    f"This run uses the {kind} '{plugin}', which {name} does not have. "
                    "Start it with --plugins FILE.py, or upgrade it."
                )
            raise InputError(f"This run sets '{lacking}', which {name} does not know. Upgrade it.")
        if is_edge:
            return self._for_sites if is_site else self._for_edges
        return self._for_ues if _KNOWS_DEFAULTS in capabilities else self._spelled_out


def planned_updates(settings: RunSettings) -> int:
    """Return how many updates a UE will be asked for at most, unless rounds are repeated.

    Where only some UEs take part in a round, it is three standard deviations above the mean.
    """
    num_rounds, team = settings.rounds, settings.team_size or 1
    is_fixed = not (settings.active_tuner or settings.optimizer or settings.asynchronous)
    if settings.participants and is_fixed and settings.schedule != "speed":
        asked = team * (math.ceil(settings.participants / team) + math.ceil(settings.spares / team))
        mean = num_rounds * (asked + team * settings.edges) / settings.ues
        num_rounds = min(num_rounds, math.ceil(mean + 3 * math.sqrt(mean)))
    to_target = settings.edges_run_to_target
    return num_rounds * (settings.max_edge_rounds if to_target else settings.edge_rounds)


def run_key(bundle: bytes, settings: UeSettings) -> str:
    """Return a hash that tells one run's saved state from another's, in every release."""
    return hashlib.sha256(bundle + _spelled_out(settings).encode()).hexdigest()


def _spelled_out(settings: UeSettings) -> str:
    basic = {key: getattr(settings, key) for key in _BASIC_SETTINGS}
    return _as_json(basic | settings.model_dump(exclude_defaults=True))


def _as_json(values: dict[str, Any]) -> str:
    return pydantic_core.to_json(values).decode()
