// Draws a robot: its picture or a map of its workspace, with a- and a+ on top.

const POLICY = "#2f7ff0", TEACHER = "#f07f16", TRAIL_STEPS = 60;

// Where a robot's positions fall on a canvas, and what a motion on the canvas means to the robot.
export class View {
  constructor(robot, width, height) {
    const { low, high } = robot.hands[0];
    const spans = [0, 1].map((axis) => high[axis] - low[axis] || 1);
    this.picture = robot.projection ? robot.pictures[0] : null;
    this.isMap = !robot.projection;
    this.matrix = robot.projection ?? [[1 / spans[0], 0, -low[0] / spans[0]], [0, -1 / spans[1], (high[1] ?? 0.5) / spans[1]], [0, 0, 1]];
    const aspect = this.isMap ? spans[0] / spans[1] : this.picture ? this.picture.width / this.picture.height : 1;
    this.width = Math.min(width, height * aspect) * (this.isMap ? 0.9 : 1);
    this.height = this.width / aspect;
    [this.left, this.top] = [(width - this.width) / 2, (height - this.height) / 2];
  }

  place(position) {
    const [u, v, w] = this.matrix.map((row) => row.slice(0, -1).reduce((sum, a, i) => sum + a * (position[i] ?? 0), row.at(-1)));
    return [this.left + (this.width * u) / w, this.top + (this.height * v) / w];
  }

  // The motion in x and y that shows as (right, down) pixels at `position`.
  motion(position, right, down) {
    const here = this.place(position), step = 1e-4;
    const [[a, c], [b, d]] = [0, 1].map((axis) =>
      this.place(position.map((value, i) => value + (i === axis) * step)).map((value, i) => (value - here[i]) / step));
    const motion = [d * right - b * down, a * down - c * right].map((value) => value / (a * d - b * c));
    return motion.every(Number.isFinite) ? motion : [0, 0];
  }
}

export function remember(robot) {
  const { status } = robot;
  if (!status) return;
  if (robot.trail.at(-1)?.episode !== status.episode) robot.trail.length = 0;
  if (status.sent.length) robot.trail.push(status);
  robot.trail.splice(0, robot.trail.length - TRAIL_STEPS);
}

// Returns the view, in CSS pixels. A tile is drawn `small`, without the details.
export function draw(canvas, robot, { small = false, hand = 0 } = {}) {
  const { clientWidth: width, clientHeight: height } = canvas, pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  if (!robot?.hands || !width) return null;
  pen.globalAlpha = robot.reachable ? 1 : 0.3;
  if (small && robot.pictures[0]) {
    pen.drawImage(robot.pictures[0], 0, 0, width, height);
    return null;
  }
  const view = new View(robot, width, height), { status } = robot;
  if (view.picture) pen.drawImage(view.picture, view.left, view.top, view.width, view.height);
  else grid(pen, view);
  if (!status || !robot.reachable) return view;

  pen.lineCap = pen.lineJoin = "round";
  status.positions.forEach((position, index) => {
    const here = view.place(position);
    if (!small) {
      robot.trail.forEach((step, age) => {
        const next = robot.trail[age + 1] ?? status;
        pen.globalAlpha = (0.6 * (age + 1)) / robot.trail.length;
        line(pen, [step, next].map((one) => view.place(one.positions[index])), step.driver ? TEACHER : POLICY, 2.5);
      });
      pen.globalAlpha = 1;
      for (const point of status.proposed[index] ?? []) dot(pen, view.place(point), 4, POLICY);
    }
    const teaching = ["takeover", "play"].includes(status.mode);
    if (teaching && status.sent[index]) {
      line(pen, [here, view.place(status.sent[index])], TEACHER, 5);
      dot(pen, view.place(status.sent[index]), 6, TEACHER);
    }
    dot(pen, here, index === hand ? 7 : 5, status.grippers[index] ? "#1b212b" : "#8892a0");
  });
  return view;
}

function grid(pen, { left, top, width, height }) {
  pen.strokeStyle = "#8892a055";
  for (let cell = 0; cell < 64; cell++) {
    pen.strokeRect(left + ((cell % 8) * width) / 8, top + (Math.floor(cell / 8) * height) / 8, width / 8, height / 8);
  }
}

function line(pen, [from, to], colour, width) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width });
  pen.beginPath();
  pen.moveTo(...from);
  pen.lineTo(...to);
  pen.stroke();
}

function dot(pen, [x, y], radius, colour) {
  Object.assign(pen, { fillStyle: colour, strokeStyle: "white", lineWidth: 1.5 });
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
  pen.stroke();
}
