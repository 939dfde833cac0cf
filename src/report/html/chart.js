// Elements, tables and charts. Text only ever becomes a text node.

// One for each line of a chart. Further lines are not drawn.
const COLOURS = [
  "#1f6fd0", "#d9730d", "#1d9a6c", "#c2367d", "#7556d0", "#8a6a3a", "#159fb5", "#6b7684", "#a3a300",
];
const [BLUE, ORANGE] = COLOURS;
const RED = "#c0392b";
const GRID_GREY = "#e3e7ee";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "line", "text", "polyline", "circle", "rect", "title"]);

// Places in a chart's own coordinates, in which y grows downwards.
const VIEW_BOX = "0 0 550 266";
const PLOT = { left: 66, right: 520, top: 14, bottom: 222 };
const GRID = { left: 58, right: 530 };
const LABELS = { yTicksRight: 52, xTicksBaseline: 241, xNameBaseline: 260, marksBaseline: 28 };

// Ticks any closer than this would have their numbers run together.
const LEAST_TICK_GAP = 34;
const MOST_TICK_STEPS = 5;

// A line with more points than this has small dots.
const MOST_LARGE_DOTS = 30;

// Children may be in nested arrays. Those that are null are left out.
function make(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS(SVG_NAMESPACE, tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter(child => child != null));
  return node;
}

// A number has three significant digits, or is rounded to a whole one if that is more.
function shown(value) {
  if (value == null) return "–";
  if (typeof value != "number") return String(value);
  if (Math.abs(value) >= 100) return value.toLocaleString("en", { maximumFractionDigits: 0 });
  return value.toLocaleString("en", { maximumSignificantDigits: 3 });
}

// The first row is the header, and `kind` is a class in the style sheet.
function table(rows, kind = "") {
  const lines = rows.map((row, place) => {
    const tag = place == 0 ? "th" : "td";
    return make("tr", {}, row.map(value => make(tag, {}, shown(value))));
  });
  return make("div", { class: "scroll" }, make("table", { class: kind }, lines));
}

// An axis is its `ticks`, and a function `at` that places a value between `from` and `to`.
// This one has round ticks from zero.
function linearAxis(values, from, to) {
  const most = Math.max(...values) || 1;
  const power = 10 ** Math.floor(Math.log10(most / MOST_TICK_STEPS));
  const roundSteps = [1, 2, 5, 10].map(digit => digit * power);
  const step = roundSteps.find(size => most / size <= MOST_TICK_STEPS);
  const steps = Math.ceil(most / step);
  return {
    at: value => from + (to - from) * value / (steps * step),
    ticks: Array.from({ length: steps + 1 }, (_, tick) => tick * step),
  };
}

// Its ticks are the values themselves, thinned until they fit.
function logAxis(values, from, to) {
  const least = Math.min(...values);
  const most = Math.max(...values);
  const fitsALogScale = least > 0 && most > least;
  if (!fitsALogScale) return linearAxis(values, from, to);

  const at = value => from + (to - from) * Math.log(value / least) / Math.log(most / least);
  const ticks = [];
  for (const value of [...new Set(values)].sort((a, b) => a - b)) {
    if (ticks.length == 0 || at(value) - at(ticks.at(-1)) > LEAST_TICK_GAP) {
      ticks.push(value);
    }
  }
  return { at, ticks };
}

function label(words, x, y, anchor) {
  return make("text", { x, y, "text-anchor": anchor }, words);
}

// An empty chart that fits these values: its element, and its two axes.
function frame(xValues, yValues, xName, xAxis = linearAxis) {
  const x = xAxis(xValues, PLOT.left, PLOT.right);
  const y = linearAxis(yValues, PLOT.bottom, PLOT.top);
  const svg = make("svg", { viewBox: VIEW_BOX, role: "img" });
  for (const tick of y.ticks) {
    const level = y.at(tick);
    const rule = { x1: GRID.left, x2: GRID.right, y1: level, y2: level, stroke: GRID_GREY };
    svg.append(make("line", rule), label(shown(tick), LABELS.yTicksRight, level + 4, "end"));
  }
  for (const tick of x.ticks) {
    svg.append(label(shown(tick), x.at(tick), LABELS.xTicksBaseline, "middle"));
  }
  svg.append(label(xName, (PLOT.left + PLOT.right) / 2, LABELS.xNameBaseline, "middle"));
  return { x, y, svg };
}

function figure(title, svg, legend) {
  const caption = make("figcaption", {}, title);
  return make("figure", {}, caption, svg, make("div", { class: "legend" }, legend));
}

// `lines` are { name, points }, and a point is { x, y, ring, low, high }. `marks` are [x, words].
// There is no chart unless some line has two points.
function chart(title, xName, lines, { xAxis = linearAxis, marks = [] } = {}) {
  const drawable = lines.map(withKnownPoints).filter(line => line.points.length > 0);
  if (!drawable.some(line => line.points.length > 1)) return null;

  const drawn = drawable.slice(0, COLOURS.length);
  const points = drawn.flatMap(line => line.points);
  const xValues = points.map(point => point.x);
  const yValues = points.map(point => point.high ?? point.y);
  const plot = frame(xValues, yValues, xName, xAxis);
  // The map keeps one mark for each place.
  for (const [value, words] of new Map(marks)) {
    if (value >= Math.min(...xValues) && value <= Math.max(...xValues)) {
      drawMark(plot, value, words);
    }
  }
  for (const [place, line] of drawn.entries()) {
    drawLine(plot, line, COLOURS[place], xName);
  }
  return figure(title, plot.svg, legend(drawn, drawable.length - drawn.length));
}

function withKnownPoints(line) {
  return { ...line, points: line.points.filter(point => point.x != null && point.y != null) };
}

function drawMark({ x, svg }, value, words) {
  const at = x.at(value);
  const ends = { x1: at, x2: at, y1: PLOT.top, y2: PLOT.bottom };
  svg.append(make("line", { ...ends, stroke: RED, "stroke-dasharray": "4 3" }));
  svg.append(label(words, at - 4, LABELS.marksBaseline, "end"));
}

function drawLine({ x, y, svg }, line, colour, xName) {
  const outline = { fill: "none", stroke: colour, "stroke-width": 2 };
  const corners = line.points.map(point => `${x.at(point.x)},${y.at(point.y)}`);
  svg.append(make("polyline", { points: corners.join(" "), ...outline }));

  const radius = line.points.length > MOST_LARGE_DOTS ? 2 : 3.5;
  for (const point of line.points) {
    const cx = x.at(point.x);
    const cy = y.at(point.y);
    if (point.high != null) {
      const interval = { x1: cx, x2: cx, y1: y.at(point.low), y2: y.at(point.high) };
      svg.append(make("line", { ...interval, stroke: colour }));
    }
    if (point.ring) {
      svg.append(make("circle", { cx, cy, r: 8, ...outline }));
    }
    const tip = make("title", {}, `${line.name} ${xName} ${shown(point.x)}: ${shown(point.y)}`);
    svg.append(make("circle", { cx, cy, r: radius, fill: colour }, tip));
  }
}

function legend(lines, hiddenCount) {
  const entries = [];
  for (const [place, line] of lines.entries()) {
    if (line.name) {
      entries.push(make("span", { style: `color:${COLOURS[place]}` }, `● ${line.name}`));
    }
  }
  if (lines.some(line => line.points.some(point => point.ring))) {
    entries.push(make("span", {}, "◯ sweet spot"));
  }
  if (hiddenCount > 0) {
    entries.push(make("span", {}, `${hiddenCount} more lines: narrow the filters`));
  }
  return entries;
}

// A bar for each request: [sent, first token, end] in seconds, and whether it succeeded.
function timeline(requests) {
  if (requests.length == 0) return null;
  const ends = requests.map(([, , end]) => end);
  const { x, y, svg } = frame(ends, [requests.length], "seconds");
  const rowHeight = y.at(0) - y.at(1);
  const height = Math.max(1, 0.8 * rowHeight);
  for (const [place, [sent, first, end, succeeded]] of requests.entries()) {
    const tip = `TTFT ${shown((first - sent) * 1000)} ms, in all ${shown((end - sent) * 1000)} ms`;
    const bar = (from, to, colour) => {
      const width = Math.max(0.5, x.at(to) - x.at(from));
      const box = { x: x.at(from), y: y.at(place + 1), width, height };
      return make("rect", { ...box, fill: succeeded ? colour : RED }, make("title", {}, tip));
    };
    svg.append(bar(sent, first, ORANGE), bar(first, end, BLUE));
  }
  const key = "Orange until the first token, then blue; red if it did not succeed";
  return figure("The first requests", svg, make("span", {}, key));
}
