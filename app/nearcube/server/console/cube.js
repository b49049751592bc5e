// Draws the first three axes of the top cube on a canvas. Dragging turns it.

const MOST_GRID_LINES = 20;
const CORNERS = [[0, 0], [1, 0], [1, 1], [0, 1]];

export class CubeView {
  #canvas;
  #picture = null;
  #turn = 0.55;
  #tilt = 0.35;

  constructor(canvas) {
    this.#canvas = canvas;
    canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
    canvas.addEventListener("pointermove", (event) => {
      if (!event.buttons) return;
      this.#turn += event.movementX / 150;
      this.#tilt = Math.max(-1.5, Math.min(1.5, this.#tilt + event.movementY / 150));
      this.#draw();
    });
    new ResizeObserver(() => this.#draw()).observe(canvas);
  }

  show(picture) {
    this.#picture = picture;
    this.#draw();
  }

  #project([x, y = 0.5, z = 0.5]) {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    const across = (x - 0.5) * Math.cos(this.#turn) + (z - 0.5) * Math.sin(this.#turn);
    const deep = (z - 0.5) * Math.cos(this.#turn) - (x - 0.5) * Math.sin(this.#turn);
    const up = (y - 0.5) * Math.cos(this.#tilt) - deep * Math.sin(this.#tilt);
    const scale = Math.min(width, height) * 0.66;
    return [width / 2 + across * scale, height / 2 - up * scale];
  }

  #draw() {
    const canvas = this.#canvas;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!this.#picture) return;
    const { positions, buckets, probe } = this.#picture;
    const pen = canvas.getContext("2d");
    const colour = (name) => getComputedStyle(canvas).getPropertyValue(name);
    pen.scale(devicePixelRatio, devicePixelRatio);
    this.#drawGrid(pen);
    if (!probe) {
      // Steps of the golden angle keep consecutive buckets apart in hue.
      const hue = (bucket) => (bucket < 0 ? "gray" : `hsl(${(bucket * 137.5) % 360} 65% 52%)`);
      positions.forEach((position, n) => this.#dot(pen, position, 1.6, hue(buckets[n])));
      return;
    }
    const lit = positions.filter((_, n) => probe.lit[n]);
    for (const position of positions) this.#dot(pen, position, 1.2, "#8893a650");
    this.#shadeCells(pen, lit, colour("--accent"));
    for (const position of lit) this.#dot(pen, position, 2, colour("--accent"));
    pen.strokeStyle = "white";
    for (const position of probe.neighbors) {
      this.#dot(pen, position, 4.5, colour("--neighbour"));
      pen.stroke();
    }
    const [x, y] = this.#project(probe.position);
    const diamond = new Path2D(`M${x} ${y - 8}l8 8l-8 8l-8 -8z`);
    pen.fillStyle = colour("--query");
    pen.fill(diamond);
    pen.stroke(diamond);
  }

  #dot(pen, position, radius, colour) {
    pen.beginPath();
    pen.arc(...this.#project(position), radius, 0, 2 * Math.PI);
    pen.fillStyle = colour;
    pen.fill();
  }

  // The outline of a box's slice across `axis`, at `level`.
  #slice(pen, low, high, axis, level) {
    pen.beginPath();
    for (const corner of CORNERS) {
      const point = [0, 1, 2].map((other) => {
        const isHigh = corner[(other - axis + 2) % 3];
        return other === axis ? level : (isHigh ? high : low)[other];
      });
      pen.lineTo(...this.#project(point));
    }
    pen.closePath();
  }

  #drawGrid(pen) {
    const { dims, epsilon } = this.#picture;
    const step = epsilon * Math.ceil(1 / epsilon / MOST_GRID_LINES - 1e-9);
    for (let axis = 0; axis < 3; axis++) {
      const walls = [0, 1];
      for (let level = step; axis < dims && level < 1 - 1e-9; level += step) walls.push(level);
      for (const level of walls) {
        pen.strokeStyle = level % 1 ? "#8893a648" : "#8893a690";
        this.#slice(pen, [0, 0, 0], [1, 1, 1], axis, level);
        pen.stroke();
      }
    }
  }

  // Tints each ε-cell by how many of the lit points it holds.
  #shadeCells(pen, lit, colour) {
    const { dims, epsilon } = this.#picture;
    const last = Math.ceil(1 / epsilon - 1e-9) - 1;
    const cellOf = (position) => position.slice(0, 3).map((value) => Math.min(Math.floor(value / epsilon), last));
    const cells = [...Map.groupBy(lit.map(cellOf), String).values()];
    const fullest = Math.max(...cells.map((members) => members.length));
    pen.fillStyle = colour;
    for (const members of cells) {
      const low = [0, 1, 2].map((axis) => (members[0][axis] ?? 0) * epsilon);
      const high = low.map((value, axis) => (axis < dims ? Math.min(value + epsilon, 1) : 1));
      pen.globalAlpha = 0.015 + (0.06 * members.length) / fullest;
      for (let face = 0; face < 6; face++) {
        this.#slice(pen, low, high, face % 3, (face < 3 ? low : high)[face % 3]);
        pen.fill();
      }
    }
    pen.globalAlpha = 1;
  }
}
