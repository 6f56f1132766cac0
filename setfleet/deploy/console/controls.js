// Mouse, touch, keys and gamepad. A person teaches for as long as a control is held.

// Right and down on the screen, up, then turns about x, y and z.
const AXES = [
  [["KeyD", "ArrowRight"], ["KeyA", "ArrowLeft"]],
  [["KeyS", "ArrowDown"], ["KeyW", "ArrowUp"]],
  [["KeyR"], ["KeyF"]],
  [["KeyL"], ["KeyJ"]],
  [["KeyI"], ["KeyK"]],
  [["KeyQ"], ["KeyE"]],
];
const HELD_KEYS = new Set([...AXES.flat(2), "Space", "KeyG"]);
const SPEED = 0.6, FINE_SPEED = 0.2, DEAD_ZONE = 0.15;
const PAD = { grip: 0, clutch: 4, down: 6, up: 7 }; // in the standard layout

export const isTyping = (event) => Boolean(event.target.closest?.("input, dialog"));

export class Controls {
  hand = 0;
  #keys = new Set();
  #fine = false;
  #drag = null;
  #drags = 0;
  #grips = 0;
  #pad = { engaged: false, gripping: false, axes: Array(6).fill(0) };
  #on;

  // `on.press` comes before a control takes hold, `on.change` after any, and `on.loss` when a release may go unseen.
  // `on.aim` gives the view and the hand's position.
  constructor(stage, buttons, on) {
    this.#on = on;
    addEventListener("keydown", (event) => {
      this.#fine = event.shiftKey;
      if (!HELD_KEYS.has(event.code) || isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      if (!event.repeat) this.#press(event.code);
    });
    addEventListener("keyup", (event) => {
      this.#fine = event.shiftKey;
      if (this.#keys.has(event.code)) event.preventDefault(); // or Space would also click a button
      this.#release(event.code);
    });
    for (const button of buttons) {
      button.onpointerdown = (event) => {
        button.setPointerCapture(event.pointerId);
        this.#press(button.dataset.key);
      };
      button.onpointerup = () => this.#release(button.dataset.key);
    }
    stage.onpointerdown = (event) => {
      const aim = on.aim();
      if (event.button || this.#drag || !aim) return;
      on.press();
      stage.setPointerCapture(event.pointerId);
      this.#drag = { ...aim, number: ++this.#drags, pointer: event.pointerId, from: [event.x, event.y], offset: [0, 0] };
      on.change();
    };
    stage.onpointermove = (event) => {
      const drag = this.#drag;
      if (drag?.pointer !== event.pointerId) return;
      drag.offset = drag.view.motion(drag.position, event.x - drag.from[0], event.y - drag.from[1]);
    };
    stage.onpointerup = (event) => {
      if (this.#drag?.pointer !== event.pointerId) return;
      this.#drag = null;
      on.change();
    };
    stage.oncontextmenu = (event) => event.preventDefault();
    for (const type of ["blur", "pointercancel"]) addEventListener(type, () => this.#lose());
  }

  get engaged() {
    return Boolean(this.#drag || this.#keys.size || this.#pad.engaged);
  }

  // Forgets what is held, as when another robot is selected.
  drop() {
    this.#keys.clear();
    this.#drag = null;
    this.#pad.ignored = this.#pad.engaged || this.#pad.ignored;
    this.#pad.engaged = false;
  }

  pollGamepad() {
    const pad = [...(navigator.getGamepads?.() ?? [])].find((one) => one?.connected && one.mapping === "standard");
    if (!pad) return this.#pad.engaged && this.#lose();
    const state = this.#pad, held = pad.buttons[PAD.clutch].pressed, gripping = pad.buttons[PAD.grip].pressed;
    state.ignored &&= held;
    if (held && !state.ignored && !state.engaged) this.#on.press();
    state.engaged = held && !state.ignored;
    this.#grips += state.engaged && gripping && !state.gripping;
    state.gripping = gripping;
    const [right, down, turn, tilt] = pad.axes.map((value) => (Math.abs(value) < DEAD_ZONE ? 0 : value));
    state.axes = [right, down, pad.buttons[PAD.up].value - pad.buttons[PAD.down].value, 0, -tilt, -turn];
  }

  message() {
    const idle = { type: "input", engaged: false, hand: this.hand, grips: this.#grips }, aim = this.#on.aim();
    if (!this.engaged || !aim) return idle;
    const held = (codes) => codes.some((code) => this.#keys.has(code));
    const [right, down, ...rest] = AXES.map(([more, less], axis) =>
      (this.#fine ? FINE_SPEED : SPEED) * (held(more) - held(less)) + (this.#pad.engaged ? this.#pad.axes[axis] : 0));
    const along = aim.view.motion(aim.position, right, down);
    const planar = along.map((value) => (value * Math.hypot(right, down)) / (Math.hypot(...along) || 1));
    const twist = [...planar, ...rest].map((value) => Math.max(-1, Math.min(1, value)));
    return { ...idle, engaged: true, twist, drag: this.#drag && [this.#drag.number, ...this.#drag.offset] };
  }

  #press(code) {
    this.#on.press();
    this.#keys.add(code);
    this.#grips += code === "KeyG";
    this.#on.change();
  }

  #release(code) {
    if (this.#keys.delete(code)) this.#on.change();
  }

  #lose() {
    if (this.engaged) this.#on.loss();
    this.drop();
  }
}
