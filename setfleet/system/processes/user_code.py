"""Finds the user's own modules, which a cluster's workers need and cannot be assumed to have."""

import site
import sys
from pathlib import Path


def user_modules(references: list[str]) -> list[str]:
    """The loaded modules and packages that sit beside a referenced module or in the working folder."""
    if not references:
        return []
    roots = {name: root for name in list(sys.modules) if (root := _root(name))}
    named = [reference.split(":")[0].split(".")[0] for reference in references]
    installed = {Path(folder).resolve() for folder in (*site.getsitepackages(), site.getusersitepackages())}
    folders = {Path.cwd().resolve(), *(roots[name].parent for name in named if name in roots)} - installed
    return sorted({str(root) for root in roots.values() if root.parent in folders})


def _root(name: str) -> Path | None:
    """The file of a top-level module, or the folder of a top-level package."""
    spec = getattr(sys.modules[name], "__spec__", None)
    if "." in name or name in ("setfleet", "__main__") or not spec:
        return None
    if folders := list(spec.submodule_search_locations or []):
        return Path(folders[0]).resolve()
    return Path(spec.origin).resolve() if spec.has_location else None
