// The run's course, as small charts of shares from 0 to 100%.

import { $, element, showList } from "./panels.js";

const SERIES = { success: "Success alone", takeover_share: "Taught share", inside_share: "Inside its sets" };

export function showCharts(history) {
  const [first, last] = [history[0].seconds, history.at(-1).seconds];
  const measured = Object.keys(SERIES).filter((key) => history.some((point) => point[key] !== null));
  $("charts-title").hidden = !measured.length;
  $("charts-span").textContent = last - first < 120 ? `${Math.round(last - first)} s` : `${Math.round((last - first) / 60)} min`;
  showList($("charts"), measured, (key) => key,
    (key) => element("div", { className: key }, element("span", {}, SERIES[key]), $("chart").content.cloneNode(true), element("b")),
    (row, key) => {
      const known = history.filter((point) => point[key] !== null);
      const places = known.map((point) => `${(100 * (point.seconds - first)) / (last - first || 1)},${100 - 100 * point[key]}`);
      row.querySelector("polyline").setAttribute("points", [places[0], ...places].join(" "));
      row.lastChild.textContent = `${Math.round(100 * known.at(-1)[key])}%`;
    });
}
