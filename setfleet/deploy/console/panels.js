// Everything on the page but the drawings. Names come from other people, and only ever become text.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Keeps each item's node from one update to the next, so that a click is not lost between them.
export function showList(parent, items, keyOf, make, update) {
  const nodes = new Map([...parent.children].map((node) => [node.dataset.key, node]));
  const wanted = items.map((item) => {
    const node = nodes.get(String(keyOf(item))) ?? make(item);
    node.dataset.key = keyOf(item);
    update(node, item);
    return node;
  });
  if (wanted.length !== nodes.size || wanted.some((node, index) => node !== parent.children[index])) parent.replaceChildren(...wanted);
}

export function notify(text) {
  const notice = $("notices").appendChild(element("p", {}, text));
  setTimeout(() => notice.remove(), 4000);
}

// A colour's name and a few words.
export function standing({ reachable, status }) {
  if (!reachable) return ["stopped", "unreachable"];
  if (status.stopped) return ["stopped", status.holding?.startsWith("fault") ? "fault" : "stopped"];
  if (!status.armed) return ["hold", "not armed"];
  const words = { autonomous: "policy drives", takeover: `${status.driver ?? "script"} teaches`, play: "free play" };
  return [status.mode, words[status.mode] ?? (status.holding === "resetting" ? "resetting" : "holding")];
}

// As a bar along the tile, which is full where the robot asks for help.
export function showRisk(tile, risk) {
  tile.style.setProperty("--risk", Math.min(1, Math.max(0, risk ?? 0)));
  tile.classList.toggle("at-risk", risk >= 1);
}

const duration = (seconds) => (seconds < 90 ? `${seconds} s` : `${Math.round(seconds / 60)} min`);

export function showQueue(board, nameOf, select) {
  showList($("queue"), board.queue, (entry) => entry.robot,
    (entry) => element("li", {}, element("button", { onclick: () => select(entry.robot) }, ...["b", "span", "small"].map((tag) => element(tag)))),
    (node, entry) => {
      [nameOf(entry.robot), duration(entry.seconds), `${entry.reason}${entry.proposed ? " · go next" : ""}`].forEach((text, index) => (node.firstChild.children[index].textContent = text));
    });
}

export function showCorrections(board, nameOf, restore) {
  showList($("corrections"), board.corrections, (one) => one.id,
    () => element("li", {}, element("span"), element("small"), element("button", { className: "quiet operator" }, "Undo")),
    (node, one) => {
      const [what, fate, undo] = node.children, hidden = one.retraction !== null, arrived = one.seconds !== null;
      what.textContent = `${one.operator} on ${nameOf(one.robot)}, ${((one.stop - one.first) / board.rate).toFixed(1)} s`;
      fate.textContent = hidden ? (one.is_discarded ? "discarded" : "retracted")
        : arrived ? `on ${one.arms === 1 ? "the robot" : `all ${one.arms} planning robots`} after ${one.seconds} s (v${one.version})`
        : one.version ? `in v${one.version}${one.arms ? `, on ${one.arms} robots so far` : ""}` : "being learned";
      node.className = hidden ? "discarded" : arrived ? "arrived" : "";
      Object.assign(undo, { hidden: !one.is_discarded, onclick: () => restore(one.retraction) });
    });
}

export function showRun({ task, progress, weights }) {
  $("task").textContent = task;
  const success = progress.success == null ? null : `${Math.round(100 * progress.success)}% of ${progress.evaluated_episodes}`;
  const figures = { episodes: progress.episodes, "taught steps": progress.teacher_steps, updates: progress.updates, "alone, in simulation": success };
  $("progress").replaceChildren(...Object.entries(figures).filter(([, value]) => value != null).map(([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value.toLocaleString()))));
  const latest = weights.fixed ? "being served; nothing is learned here" : weights.pinned ? "pinned" : weights.gate_is_shut ? "newer ones fail the gate" : "following the learner";
  const named = (version) => `v${version}${weights.withdrawn?.includes(version) ? " (learned retracted steps)" : ""}`;
  $("weights").textContent = weights.latest == null ? "None yet."
    : `${named(weights.latest)}, ${latest}.${weights.stable ? ` Stable is ${named(weights.stable)}.` : ""}`;
  $("weight-actions").hidden = $("discard").hidden = Boolean(weights.fixed);
  $("unpin").hidden = !weights.pinned;
}

export function showBanner(connected, ended, board, nameOf) {
  const unconfirmed = board?.unconfirmed.length ? ` Stop not confirmed by: ${board.unconfirmed.map(nameOf).join(", ")}.` : "";
  const stopped = board?.stopped_by ? `The fleet is stopped by ${board.stopped_by}.` : "";
  const away = ended ? "The run has ended, so its robots get no more plans. This page waits for it to resume."
    : "No connection to the gateway, so Stop cannot reach the robots. Trying again.";
  $("banner-text").textContent = connected ? stopped + unconfirmed : away;
  $("banner").hidden = !$("banner-text").textContent;
  $("lift-stop").hidden = !connected || !stopped;
}

// What to do next, in one line.
export function hintFor(robot, { mine, engaged, viewing }) {
  if (!robot) return "Waiting for a robot to connect.";
  const { status } = robot;
  if (!robot.reachable) return "This robot cannot be reached. It holds once its plan runs out.";
  if (!status.armed) return status.holding;
  if (robot.operator && !mine) return `${robot.operator} has this robot.`;
  if (viewing || status.driver || status.holding === "resetting") return "";
  if (engaged) return "Let go and press again to teach.";
  if (status.paused) return `It ${status.holding ?? "is paused"}. Press Enter to resume.`;
  const ordinary = [null, "planning", "waits for an operator", "waits to be driven"].includes(status.holding);
  if (!ordinary) return `Holding: ${status.holding}`;
  return `Press and drag to teach. Let go to ${status.activity === "policy" ? "hand back" : "hold"}.`;
}
