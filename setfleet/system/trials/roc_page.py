"""Draws the ROC curves of `tap detect`."""

from pathlib import Path
from typing import Any

import numpy as np

from setfleet.core.files import write_atomically, writing
from setfleet.deploy.monitoring.charts import Series, series_chart, tag
from setfleet.deploy.monitoring.page import page


def write_roc_page(path: Path, result: dict[str, Any]) -> None:
    curves = []
    for name, figures in result["detectors"].items():
        false_alarms, detected = np.array(figures["roc"]).T
        curves.append(
            Series(f"{name} {figures['auroc']:.2f}", 100 * false_alarms, detected, detected, detected)
        )
    caption = "The share of {failures} failures flagged by step {early_steps}, with each AUROC"
    chart = series_chart(curves, "per cent of successes flagged")
    content = page(
        "setfleet: failure detection",
        tag("div", tag("figure", tag("figcaption", caption.format(**result)), chart), class_="row"),
    )
    with writing(path):
        write_atomically(path, content, durable=False)
