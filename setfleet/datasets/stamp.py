"""What an export says about itself beyond its format, so that it reads back as it was written."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from setfleet.core.errors import InputError, NewerFormatError
from setfleet.core.spec import TaskSpec
from setfleet.datasets.bounds import narrowed
from setfleet.datasets.recording import Recording

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Stamp:
    """Other people's files get the empty one."""

    spec: TaskSpec | None = None
    names: Mapping[str, str] = field(default_factory=dict)  # each observation's name in the file

    @classmethod
    def of(cls, spec: TaskSpec, name: Callable[[str], str]) -> Self:
        names = {key: name(key) for key in (*spec.observations, *spec.images)}
        if len(set(names.values())) < len(names):
            raise InputError(f"two of {', '.join(names)} get one name in this format; choose with --keys")
        return cls(spec, names)

    @classmethod
    def parse(cls, text: str | bytes | None) -> Self:
        if text is None:
            return cls()
        stored = json.loads(text)
        if stored["format_version"] > FORMAT_VERSION:
            raise NewerFormatError("this export", stored["format_version"])
        return cls(TaskSpec.from_dict(stored["spec"]), stored["names"])

    def to_json(self) -> str:
        spec = self.spec and self.spec.to_dict()
        return json.dumps({"format_version": FORMAT_VERSION, "spec": spec, "names": self.names})

    def by_key(self, names: Iterable[str]) -> dict[str, str]:
        """The names that a file has, by the keys that they stand for, in the spec's order."""
        present = list(names)
        known = {key: name for key, name in self.names.items() if name in present}
        return known | {name: name for name in present if name not in known.values()}

    def applied_to(self, recording: Recording) -> Recording:
        """Gives it the spec, unless another tool has since changed what the file holds."""
        if self.spec is None:
            return recording
        spec = narrowed(self.spec, [*recording.vectors, *recording.images])
        sizes = {key: box.size for key, box in spec.observations.items()}
        same_observations = sizes == recording.vectors and spec.images == recording.images
        if same_observations and spec.action.size == recording.action_size:
            return replace(recording, spec=spec)
        problem = "its spec no longer fits it, and is ignored"
        return replace(recording, problems=(*recording.problems, problem))
