"""Installs the dashboards through Grafana's HTTP API. Doing it again changes nothing."""

import hashlib
import html
import json
import os
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

from setfleet.core.errors import InputError, RunError
from setfleet.deploy.decisions import Entry
from setfleet.deploy.monitoring.dashboards import PROMETHEUS_URL, SOURCE_UID, TAG, build, data_source
from setfleet.deploy.monitoring.panels import DASHBOARDS
from setfleet.deploy.robot.address import is_loopback

T = TypeVar("T")
TOKEN_VARIABLE = "GRAFANA_TOKEN"
_NOT_GRAFANA = "that address does not answer as Grafana's API does; it may redirect, or be a login page"


def push(
    url: str,
    token: str | None,
    prometheus_url: str | None,
    decisions: Sequence[Entry],
    seconds: float,
    insecure: bool,
) -> dict[str, Any]:
    """A data source that is already there keeps its address, unless `prometheus_url` is given."""
    try:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.username:
            raise ValueError(url)
    except ValueError:
        raise InputError(
            "Grafana's address is http://HOST:PORT or https://HOST:PORT, with no password in it"
        ) from None
    if parts.scheme == "http" and not (insecure or is_loopback(parts.hostname)):
        raise InputError(
            f"the token would cross the network to {parts.hostname} unencrypted; use https, or --insecure"
        )
    token = (token or os.environ.get(TOKEN_VARIABLE, "")).strip()
    if not token or not (token.isascii() and token.isprintable()):
        raise InputError(
            f"set {TOKEN_VARIABLE} to the token of a Grafana service account with the Admin role"
        )
    try:
        from grafana_client.api import GrafanaApi
        from grafana_client.client import GrafanaClientError, GrafanaException, GrafanaTimeoutError
    except ImportError as error:
        raise InputError("pushing needs grafana-client: pip install '.[grafana]' in a clone") from error

    def find(get: Callable[[str], object], uid: str) -> dict[str, Any] | None:
        try:
            return _answer(get(uid), dict)
        except GrafanaClientError as error:
            if error.status_code != 404:
                raise
            return None

    # Without the slash, the client would run a sub-path into "api".
    base = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}/"
    api = GrafanaApi.from_url(base, token, seconds)
    provisioned = []
    api.client.s.trust_env = not is_loopback(parts.hostname)  # else $http_proxy would be sent the token
    try:
        if not (source := find(api.datasource.get_datasource_by_uid, SOURCE_UID)):
            api.datasource.create_datasource(data_source(prometheus_url or PROMETHEUS_URL))
        elif source.get("readOnly"):
            provisioned.append("the data source")
        elif prometheus_url:
            api.datasource.update_datasource_by_uid(SOURCE_UID, data_source(prometheus_url))
        if not find(api.folder.get_folder, TAG):
            api.folder.create_folder(TAG, uid=TAG)
        for name in DASHBOARDS:
            if (
                (find(api.dashboard.get_dashboard, f"setfleet-{name}") or {})
                .get("meta", {})
                .get("provisioned")
            ):
                provisioned.append(f"the {name} dashboard")
            else:
                upload = {"dashboard": build(name), "folderUid": TAG, "overwrite": True}
                if _answer(api.dashboard.update_dashboard(upload), dict).get("status") != "success":
                    raise RunError(_NOT_GRAFANA)
        added = sum(_annotate(api, entry) for entry in decisions if entry["what"] in ("promote", "rollback"))
    except GrafanaTimeoutError as error:
        raise RunError(
            f"Grafana at {base} did not answer within {seconds:g} s; pushing again is safe"
        ) from error
    except GrafanaException as error:
        if error.status_code in (401, 403):
            raise InputError(
                f"Grafana refused the token ({error.status_code}); it needs the Admin role"
            ) from error
        raise RunError(f"Grafana at {base}: {str(error.message)[:200]}") from error
    except OSError as error:  # which its HTTP library's errors are
        raise RunError(f"cannot reach Grafana at {base}: {type(error).__name__}") from error
    return {
        "dashboards": [f"{base}d/setfleet-{name}" for name in DASHBOARDS],
        "provisioned": provisioned,
        "annotations": added,
    }


def _answer(given: object, kind: type[T]) -> T:
    if not isinstance(given, kind):
        raise RunError(_NOT_GRAFANA)
    return given


def _annotate(api: Any, entry: Entry) -> bool:
    """Whether it was new. A tag made from the decision finds it again."""
    mark = f"decision-{hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).hexdigest()[:12]}"
    if _answer(api.annotations.find_annotations(tags=[mark]), list):
        return False
    channel = entry.get("channel", "stable")
    text = html.escape(
        f"{entry['by']}: {entry['what']} of {channel} to version {entry['version']}"
    )  # shown as HTML
    at = round(1000 * datetime.fromisoformat(entry["time"]).timestamp())
    api.annotations.add_annotation(time_from=at, time_to=at, tags=[TAG, entry["what"], mark], text=text)
    return True
