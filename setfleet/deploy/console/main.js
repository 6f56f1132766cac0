// Holds what the gateway has said, and ties the controls and the panels to it.

import { showCharts } from "./charts.js";
import { Controls, isTyping } from "./controls.js";
import { Link, rolesOf } from "./link.js";
import * as panels from "./panels.js";
import { draw, remember } from "./stage.js";

const { $, element } = panels;
const HEARTBEAT_MS = 30;
const robots = new Map(), names = new Map(), redraw = new Set();
let link, board, selected = null, view = null, connected = false, ended = false, viewing = true, claiming = null, frame = 0;

const nameOf = (number) => names.get(number) ?? "a robot that has left";
const byName = () => [...robots.values()].sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
const isMine = () => selected !== null && (board?.claimed === selected || claiming === selected);
const send = (type, fields = {}) => !viewing && link?.send({ type, ...fields });
const order = (type) => selected !== null && send(type, { robot: selected });

const controls = new Controls($("stage"), $("touch").children, {
  press: () => isMine() || claim(),
  change: heartbeat,
  loss: () => letGo("abandon"),
  aim: () => {
    const position = robots.get(selected)?.status?.positions[controls.hand];
    return view && position ? { view, position } : null;
  },
});

function heartbeat() {
  if (isMine() && !document.hidden) send("input", controls.message());
}

function claim() {
  if (!order("claim")) return;
  claiming = selected;
  send("input", { ...controls.message(), engaged: false }); // a robot takes only a press that it has seen begin
}

// After "release" the policy drives on. After "abandon" the robot holds.
function letGo(how) {
  send(how);
  claiming = null;
  if (board) board.claimed = null;
  controls.drop();
  render();
}

function select(number) {
  if (number === selected) return;
  if (isMine()) letGo("release");
  controls.drop();
  [selected, controls.hand] = [number, 0];
  link.send({ type: "watch", robot: number });
  render();
}

const heard = {
  open() {
    [connected, ended] = [true, false];
    link.send({ type: "watch", robot: selected });
  },
  close(reason) {
    connected = false;
    ended ||= reason === "ended";
    for (const robot of robots.values()) redraw.add(Object.assign(robot, { reachable: false }).number);
    letGo("abandon");
  },
  refusal: ({ reason }) => panels.notify(reason),
  state(changes) {
    for (const news of changes.robots) {
      const robot = Object.assign(robots.get(news.number) ?? { pictures: [], trail: [] }, news);
      robots.set(robot.number, robot);
      names.set(robot.number, robot.name);
      remember(robot);
      if (!robot.pictures.length) redraw.add(robot.number);
    }
    board = changes.board || board;
    for (const number of robots.keys()) if (!board.robots.includes(number)) robots.delete(number);
    if (changes.notices.length || board.claimed === claiming) claiming = null;
    if (changes.history?.length) showCharts(changes.history);
    changes.notices.forEach(panels.notify);
    if (!robots.has(selected)) select(byName()[0]?.number ?? null);
    render();
  },
  picture(number, camera, picture) {
    const pictures = robots.get(number)?.pictures ?? [];
    pictures[camera]?.close();
    pictures[camera] = picture;
    redraw.add(number);
    render();
  },
};

function render() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    panels.showBanner(connected, ended, board, nameOf);
    if (board) {
      panels.showRun(board);
      panels.showQueue(board, nameOf, select);
      panels.showCorrections(board, nameOf, (retraction) => send("restore", { retraction }));
      document.title = `${board.queue.length ? `(${board.queue.length}) ` : ""}setfleet`;
    }
    showTiles();
    showBench(robots.get(selected));
  });
}

function showTiles() {
  const sorted = byName();
  panels.showList($("tiles"), sorted, (robot) => robot.number,
    (robot) => element("button", { className: "tile", title: robot.name, onclick: () => select(robot.number) },
      element("canvas"), element("b", {}, robot.name), element("small")),
    (tile, robot) => {
      const [mode, words] = panels.standing(robot);
      tile.dataset.mode = mode;
      tile.ariaPressed = robot.number === selected;
      tile.lastChild.textContent = robot.operator && mode === "autonomous" ? `${robot.operator} watches` : words;
      panels.showRisk(tile, robot.risk);
    });
  sorted.forEach((robot, index) => redraw.delete(robot.number) && draw($("tiles").children[index].firstChild, robot, { small: true }));
  $("arm-all").hidden = sorted.filter(canBeArmed).length < 2 || Boolean(board?.stopped_by);
}

const canBeArmed = (robot) => robot.reachable && !robot.status.armed;

function showBench(robot) {
  const status = robot?.reachable ? robot.status : null, mine = isMine(), hand = robot?.hands?.[controls.hand];
  const [mode, words] = robot ? panels.standing(robot) : ["hold", "waiting"];
  $("bench").dataset.mode = mode;
  $("robot-name").textContent = robot?.name ?? "No robot yet";
  $("robot-mode").textContent = words;
  $("robot-facts").textContent = status ? `episode ${status.episode} · ${robot.channel}${status.version ? ` v${status.version}` : ""} · ${status.clips} clips${robot.risk === null ? "" : ` · risk ${Math.max(0, robot.risk).toFixed(1)}`}` : "";
  $("hint").textContent = panels.hintFor(robot, { mine, engaged: controls.engaged, viewing });
  view = draw($("stage"), robot, { hand: controls.hand });
  const cameras = [...(robot?.pictures.entries() ?? [])].filter(([index, picture]) => picture && (index || !robot.projection));
  panels.showList($("cameras"), cameras, ([index]) => index, () => element("canvas"), (canvas, [, picture]) =>
    Object.assign(canvas, { width: picture.width, height: picture.height }).getContext("2d").drawImage(picture, 0, 0));

  const free = Boolean(status) && (mine || !robot.operator);
  $("claim").firstChild.textContent = mine ? "Release" : "Claim";
  for (const control of [$("claim"), $("arm"), $("resume"), $("activity")]) control.disabled = !free;
  for (const label of document.querySelectorAll("[data-label]")) label.disabled = !free || !status.armed;
  $("stop").disabled = !robot;
  $("arm").hidden = !status || status.armed;
  $("resume").hidden = !status?.paused || !status.armed;
  $("forget").hidden = !robot || robot.reachable || !connected;
  $("hand").hidden = !(robot?.hands?.length > 1);
  if (status && document.activeElement !== $("activity")) $("activity").value = status.activity;
  const abilities = { spatial: hand?.low.length > 2, turns: hand?.turns, grips: hand?.grips };
  for (const [name, has] of Object.entries(abilities)) for (const node of document.querySelectorAll(`.${name}`)) node.hidden = !has;
  $("touch").hidden = !Object.values(abilities).some(Boolean);
}

const clicks = {
  "stop-fleet": () => send("stop_fleet"),
  "lift-stop": () => send("lift_stop"),
  "arm-all": () => [...robots.values()].filter(canBeArmed).forEach((robot) => send("arm", { robot: robot.number })),
  claim: () => (isMine() ? letGo("release") : claim()),
  hand: () => !controls.engaged && (controls.hand = (controls.hand + 1) % robots.get(selected).hands.length),
  discard: () => send("discard"),
  rollback: () => send("rollback"),
  unpin: () => send("unpin"),
  promote: () => send("promote"),
  me: () => {
    localStorage.removeItem("name");
    location.reload();
  },
};
for (const [id, act] of Object.entries(clicks)) $(id).onclick = act;
for (const button of document.querySelectorAll("[data-order]")) button.onclick = () => order(button.dataset.order);
addEventListener("pointerup", () => document.activeElement.matches("button") && document.activeElement.blur()); // so that Enter means resume
$("activity").onchange = ({ target }) => {
  order(target.value);
  target.blur();
};

const SHORTCUTS = {
  Escape: "#stop-fleet", KeyC: "#claim", KeyH: "#hand", KeyN: "#queue button", Backspace: "#discard", Enter: "#resume",
  Digit1: "[data-order=success]", Digit2: "[data-order=failure]", Digit3: "[data-order=needs_reset]",
};
addEventListener("keydown", (event) => {
  const button = document.querySelector(SHORTCUTS[event.code] ?? "#none");
  const elsewhere = isTyping(event) || event.ctrlKey || event.metaKey || (event.code === "Enter" && event.target.matches("button"));
  if (button && !button.hidden && !event.repeat && (!elsewhere || event.code === "Escape")) button.click();
});
document.addEventListener("visibilitychange", () => document.hidden && isMine() && letGo("abandon"));
addEventListener("resize", () => {
  for (const number of robots.keys()) redraw.add(number);
  render();
});
setInterval(() => {
  controls.pollGamepad();
  heartbeat();
}, HEARTBEAT_MS);

// The token comes in the link's fragment, which is never sent to a server, and is taken out of the address bar.
async function enter() {
  const given = new URLSearchParams(location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
  let token = given.get("token") ?? sessionStorage.token ?? "", name = given.get("name") ?? localStorage.name ?? "";
  let roles = await rolesOf(token);
  while (!roles.includes("viewer") || (roles.includes("operator") && !name)) {
    $("token-field").hidden = roles.includes("viewer");
    $("door-problem").textContent = token && !roles.includes("viewer") ? "That token is not an operator's or a viewer's." : "";
    $("name").value = name;
    $("door").showModal();
    await new Promise((resolve) => ($("door").onclose = resolve));
    [name, token] = [$("name").value.trim(), $("token").value.trim() || token];
    roles = await rolesOf(token);
  }
  viewing = !roles.includes("operator");
  sessionStorage.token = token;
  if (name) localStorage.name = name;
  document.body.classList.toggle("viewing", viewing);
  $("me").textContent = viewing ? "viewing only" : name;
  link = new Link(token, name || "viewer", heard);
}

enter();
