"""One HTML file that loads nothing and runs no script."""

from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from setfleet.core.errors import InputError
from setfleet.core.files import PathLike
from setfleet.deploy.monitoring.charts import tag

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; media-src data:"


def page_path(given: PathLike) -> Path:
    path = Path(given).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: it must be a .html file in a folder that exists")
    return path


def page(title: str, *parts: Element, style: str = "") -> bytes:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name_="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", files("setfleet.deploy.monitoring").joinpath("report.css").read_text("utf-8"), style),
    )
    whole = tag("html", head, tag("body", tag("h1", title), *parts), lang="en")
    return b"<!doctype html>\n" + tostring(whole, "unicode", method="html").encode(errors="replace")
