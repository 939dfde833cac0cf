// Drawing a chart as SVG, at the width that it has. Text only ever becomes a text node.

// Okabe and Ito's colours, which colour-blind readers can tell apart. Past the last, dashes differ too.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c"];
const DASHES = ["none", "6 3", "2 3", "8 3 2 3"];
const RED = "#d55e00";
const PAPER = "var(--paper)";
const MARK = { hollow: 1, ringed: 2, crossed: 3 };
const POINT = ["x", "y", "row", "low", "high", "mark", "note"];

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "g", "line", "text", "polyline", "circle", "rect", "path"]);
// In pixels.
const PLOT = { left: 58, right: 22, top: 28, height: 200, tallest: 280, below: 38, inset: 10 };
const FONT = { size: 12, width: 6.6, line: 17 };
const NARROWEST = 280;
const LEAST_TICK_GAP = 42;
const MOST_TICKS = 5;
// Of a file, in characters.
const LONGEST_NAME = 60;
// A line with more points than this has no dots.
const MOST_DOTS = 30;
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

// Children may be in nested arrays. Those that are null are left out.
function make(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag) ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter(child => child != null));
  return node;
}

function button(words, pressed) {
  return Object.assign(make("button", { type: "button" }, words), { onclick: pressed });
}

// Three significant digits, or a whole number if that is more.
function shown(value) {
  return (Math.abs(value) >= 100 ? WHOLE : THREE_DIGITS).format(value);
}

// A name keeps its look in every chart, whatever the filters. The parts of bars have a set of their own.
const looks = { lines: new Map(), bars: new Map() };

function lookOf(chart, series) {
  if (series.role == "frontier") return { stroke: "currentColor", "stroke-opacity": 0.22, "stroke-width": 7 };
  const known = chart.bars.length > 0 ? looks.bars : looks.lines;
  if (series.name && !known.has(series.name)) known.set(series.name, known.size);
  const place = series.colour ?? known.get(series.name) ?? 0;
  return {
    stroke: COLOURS[place % COLOURS.length],
    "stroke-dasharray": DASHES[Math.floor(place / COLOURS.length) % DASHES.length],
    "stroke-width": series.role == "best" ? 3.2 : 1.7,
  };
}

function pointsOf(series) {
  return series.points.map(values => Object.fromEntries(POINT.map((name, place) => [name, values[place]])));
}

// An axis is its `ticks`, and a function `at` that places a value between `from` and `to`.
function linearAxis(values, from, to) {
  const most = Math.max(...values, 0) || 1;
  const power = 10 ** Math.floor(Math.log10(most / MOST_TICKS));
  const step = [1, 2, 5, 10].map(digit => digit * power).find(size => most / size <= MOST_TICKS);
  const steps = Math.ceil(most / step - 1e-9);
  return {
    at: value => from + (to - from) * value / (steps * step),
    ticks: Array.from({ length: steps + 1 }, (_, tick) => tick * step),
  };
}

// Its ticks are those of `candidates` that have room.
function logarithmicAxis(candidates, from, to, gap) {
  const sorted = [...new Set(candidates)].sort((a, b) => a - b);
  const [least, most] = [sorted[0], sorted.at(-1)];
  const at = value => from + (to - from) * (most > least ? Math.log(value / least) / Math.log(most / least) : 0.5);
  const ticks = [];
  for (const value of sorted) {
    if (ticks.length == 0 || Math.abs(at(value) - at(ticks.at(-1))) >= gap) ticks.push(value);
  }
  return { at, ticks };
}

function upAxis(chart, values, from, to) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  // Within a factor of ten or so, a scale from zero is easier to read.
  if (!chart.y.is_logarithmic || least <= 0 || most < 20 * least) return linearAxis(values, from, to);
  const rounds = [];
  for (let power = 10 ** Math.floor(Math.log10(least)); power < 10 * most; power *= 10) rounds.push(power, 3 * power);
  const inside = rounds.slice(rounds.findLastIndex(it => it <= least), rounds.findIndex(it => it >= most) + 1);
  return logarithmicAxis(inside, from, to, FONT.line);
}

function footAxis(chart, values, from, to) {
  if (chart.bars.length > 0) {
    const each = (to - from) / chart.bars.length;
    const ticks = [...chart.bars.keys()].filter(place => place % Math.ceil(LEAST_TICK_GAP * 0.7 / each) == 0);
    return { at: place => from + (place + 0.5) * each, ticks, each, name: place => chart.bars[place] };
  }
  if (!chart.x.is_logarithmic) {
    const axis = linearAxis(values, from, to);
    return values.every(Number.isInteger) ? { ...axis, ticks: axis.ticks.filter(Number.isInteger) } : axis;
  }
  const widest = Math.max(...values.map(value => shown(value).length));
  return logarithmicAxis(values, from + PLOT.inset, to - PLOT.inset, (widest + 1) * FONT.width);
}

function label(words, x, y, anchor = "start", more = {}) {
  return make("text", { x, y, "text-anchor": anchor, fill: "currentColor", ...more }, words);
}

// An empty chart that fits these values.
function frame(chart, xValues, yValues, room) {
  const width = Math.max(NARROWEST, room);
  const bottom = PLOT.top + Math.min(PLOT.tallest, Math.max(PLOT.height, width * 0.42));
  const right = width - PLOT.right;
  const x = footAxis(chart, xValues, PLOT.left, right);
  const y = upAxis(chart, yValues, bottom, PLOT.top);
  const svg = make("svg", { "font-size": FONT.size, "font-family": "system-ui, sans-serif" });
  for (const tick of y.ticks) {
    const level = y.at(tick);
    const rule = { x1: PLOT.left, x2: right, y1: level, y2: level, stroke: "currentColor", "stroke-opacity": 0.14 };
    svg.append(make("line", rule), label(shown(tick), PLOT.left - 6, level + 4, "end"));
  }
  for (const tick of x.ticks) svg.append(label((x.name ?? shown)(tick), x.at(tick), bottom + 16, "middle"));
  svg.append(label(chart.x.name, (PLOT.left + right) / 2, bottom + 33, "middle"), label(chart.y.name, 0, 14));
  return { svg, x, y, bottom, right, width, spots: [] };
}

// Returns the SVG, and a spot for each point: where it is, what it says, and its cell's row.
function drawChart(chart, allSeries, width) {
  const points = allSeries.flatMap(pointsOf);
  const limits = upright => chart.rules.filter(rule => rule.is_upright == upright).map(rule => rule.at);
  const heights = chart.bars.length > 0 ? [100] : points.flatMap(it => [it.y, it.high]).filter(it => it != null);
  const plot = frame(chart, [...points.map(it => it.x), ...limits(true)], [...heights, ...limits(false)], width);
  const stacked = chart.bars.map(() => 0);
  for (const series of allSeries) {
    if (chart.bars.length > 0) drawBars(plot, chart, series, stacked);
    else drawLine(plot, chart, series);
  }
  for (const rule of chart.rules) drawRule(plot, rule);
  return finish(plot, allSeries.map(series => [series.name, lookOf(chart, series), chart.bars.length > 0]));
}

// Adds a legend of [name, look, whether it is a block], and gives the SVG its size.
function finish(plot, entries) {
  let [x, y] = [0, plot.bottom + PLOT.below];
  for (const [name, look, isBlock] of entries.filter(([name]) => name)) {
    const width = 38 + name.length * FONT.width;
    if (x == 0 || x + width > plot.width) [x, y] = [0, y + FONT.line];
    const sample = { x1: x, x2: x + 20, y1: y - 4, y2: y - 4, ...look, ...(isBlock && { "stroke-width": 10 }) };
    plot.svg.append(make("line", sample), label(name, x + 24, y));
    x += width;
  }
  plot.svg.setAttribute("viewBox", `0 0 ${plot.width} ${y + 6}`);
  return plot;
}

function drawRule({ svg, x, y, bottom, right }, { is_upright, at, name }) {
  const look = { stroke: "currentColor", "stroke-dasharray": "4 3", "stroke-opacity": 0.8 };
  const halo = { stroke: PAPER, "stroke-width": 3, "paint-order": "stroke" };
  if (is_upright) {
    const isLeft = x.at(at) < right / 2;
    svg.append(make("line", { x1: x.at(at), x2: x.at(at), y1: PLOT.top, y2: bottom, ...look }));
    svg.append(label(name, x.at(at) + (isLeft ? 4 : -4), PLOT.top + 12, isLeft ? "start" : "end", halo));
  } else {
    svg.append(make("line", { x1: PLOT.left, x2: right, y1: y.at(at), y2: y.at(at), ...look }));
    svg.append(label(name, PLOT.left + 4, y.at(at) + (y.at(at) < PLOT.top + FONT.line ? 13 : -4), "start", halo));
  }
}

function drawBars({ svg, x, y, spots }, chart, series, stacked) {
  const width = Math.min(0.7 * x.each, 70);
  for (const point of pointsOf(series)) {
    const [foot, top] = [y.at(stacked[point.x]), y.at(stacked[point.x] += point.y)];
    svg.append(make("rect", { x: x.at(point.x) - width / 2, y: top, width, height: foot - top, fill: lookOf(chart, series).stroke }));
    const words = `${chart.x.name} ${chart.bars[point.x]}: ${series.name}, ${shown(point.y)}${chart.y.name}`;
    spots.push({ x: x.at(point.x), y: (foot + top) / 2, words, row: point.row });
  }
}

function drawLine(plot, chart, series) {
  const { svg, x, y, bottom, spots } = plot;
  const look = lookOf(chart, series);
  const points = pointsOf(series);
  const corners = points.filter(it => it.y != null).map(it => `${x.at(it.x)},${y.at(it.y)}`);
  svg.append(make("polyline", { points: corners.join(" "), fill: "none", "stroke-linejoin": "round", ...look }));
  if (series.role == "frontier") return;
  for (const point of points) {
    const spot = { x: x.at(point.x), y: point.y == null ? bottom : y.at(point.y), row: point.row };
    if (points.length <= MOST_DOTS || point.mark) drawPoint(plot, spot, point, look.stroke);
    const interval = point.high == null ? "" : ` (${shown(point.low)} to ${shown(point.high)})`;
    const height = point.y == null ? null : `${chart.y.name}: ${shown(point.y)}${interval}`;
    const words = [series.name, `${chart.x.name}: ${shown(point.x)}`, height, point.note].filter(Boolean).join(" · ");
    spots.push({ ...spot, words });
  }
}

function drawPoint({ svg, y, bottom }, { x: cx, y: cy }, point, stroke) {
  if (point.high != null) {
    const low = Math.min(bottom, y.at(point.low) || bottom);
    svg.append(make("path", { d: `M${cx - 3} ${low}h6m-3 0V${y.at(point.high)}m-3 0h6`, stroke, fill: "none" }));
  }
  if (point.mark == MARK.crossed) {
    svg.append(make("path", { class: "cross", d: `M${cx - 5} ${cy - 5}l10 10m0 -10l-10 10`, stroke, "stroke-width": 2.5 }));
    return;
  }
  const fill = point.mark == MARK.hollow ? PAPER : stroke;
  svg.append(make("circle", { cx, cy, r: 3.2, stroke, "stroke-width": 1.5, fill }));
  if (point.mark == MARK.ringed) svg.append(make("circle", { class: "ring", cx, cy, r: 7.5, stroke, "stroke-width": 1.5, fill: "none" }));
}

// Puts a plot into its figure, with the nearest point's values below it and a way to save it.
function show(figure, { svg, spots }, opened) {
  const caption = figure.querySelector("figcaption");
  const readout = make("p", { class: "readout", "aria-live": "polite" });
  const pointer = make("circle", { r: 6, fill: "none", stroke: "currentColor", "stroke-width": 2, display: "none" });
  let chosen = -1;
  const choose = place => {
    if (spots.length == 0) return;
    chosen = (place + spots.length) % spots.length;
    for (const [name, value] of [["cx", spots[chosen].x], ["cy", spots[chosen].y], ["display", "inline"]]) pointer.setAttribute(name, value);
    readout.textContent = spots[chosen].words;
  };
  const open = () => spots[chosen]?.row != null && opened?.(spots[chosen].row);
  const chooseNearest = event => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const distances = spots.map(spot => Math.hypot(spot.x - at.x, spot.y - at.y));
    choose(distances.indexOf(Math.min(...distances)));
  };
  // A first touch only shows a point, as a mouse does by passing over it.
  let wasChosen = false;
  svg.onpointermove = event => event.pointerType == "mouse" && chooseNearest(event);
  svg.onpointerdown = event => {
    const before = chosen;
    chooseNearest(event);
    wasChosen = before == chosen;
  };
  svg.onclick = () => wasChosen && open();
  svg.onkeydown = event => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (step) choose(chosen + step);
    else if (event.key == "Enter") open();
    else return;
    event.preventDefault();
  };
  const whole = svg.cloneNode(true);
  svg.append(pointer);
  for (const [name, value] of [["tabindex", 0], ["role", "img"], ["aria-label", caption.textContent]]) svg.setAttribute(name, value);
  const save = button("Save SVG", () => download(svgFile(whole, caption.textContent), caption.textContent));
  figure.replaceChildren(caption, svg, make("div", { class: "foot" }, readout, save));
}

// The chart as a file that stands by itself: with its title and what was tested, in dark ink on white.
function svgFile(chart, title) {
  const { width, height } = chart.viewBox.baseVal;
  const wrapped = text => text.match(new RegExp(`\\S.{0,${Math.floor(width / 8)}}(?=\\s|$)|\\S+`, "gu")) ?? [];
  const [lines, source] = [title, document.querySelector(".tested").textContent].map(wrapped);
  const top = lines.length * FONT.line + 8;
  const inner = chart.cloneNode(true);
  for (const [name, value] of Object.entries({ x: 8, y: top, width, height })) inner.setAttribute(name, value);
  for (const paint of ["fill", "stroke"]) {
    for (const part of inner.querySelectorAll(`[${paint}="${PAPER}"]`)) part.setAttribute(paint, "white");
  }
  const heading = lines.map((line, place) => label(line, 8, (place + 1) * FONT.line, "start", { "font-weight": 600 }));
  const footer = source.map((line, place) => label(line, 8, top + height + (place + 1) * FONT.line, "start", { "font-size": 11, opacity: 0.7 }));
  const size = { width: width + 16, height: top + height + source.length * FONT.line + 8 };
  const look = { color: "#1b2330", "font-size": 13, "font-family": "system-ui, sans-serif" };
  const file = make("svg", { ...size, ...look }, make("rect", { ...size, fill: "white" }), heading, inner, footer);
  return new XMLSerializer().serializeToString(file);
}

function download(text, title) {
  const href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  make("a", { href, download: `${title.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, LONGEST_NAME)}.svg` }).click();
}
