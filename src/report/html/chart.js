// Elements and line charts. Text only ever becomes a text node.
const COLOURS = ["#1f6fd0", "#d9730d", "#1d9a6c", "#c2367d", "#7556d0", "#8a6a3a", "#159fb5", "#6b7684", "#a3a300"];
const SVG = new Set(["svg", "line", "text", "polyline", "circle", "rect", "title"]);

function make(tag, attributes = {}, ...children) {
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter(child => child != null && child !== false));
  return node;
}

const shown = value => value == null ? "–" : typeof value != "number" ? String(value)
  : value.toLocaleString("en", Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });

function table(rows, kind = "") {
  const line = (row, place) => make("tr", {}, row.map(value => make(place ? "td" : "th", {}, shown(value))));
  return make("div", { class: "scroll" }, make("table", { class: kind }, rows.map(line)));
}

// Round ticks from zero; or with `log`, the values themselves, thinned until they fit.
function axis(values, log, from, to) {
  const most = Math.max(...values) || 1, least = Math.min(...values);
  if (log && least > 0 && most > least) {
    const at = value => from + (to - from) * Math.log(value / least) / Math.log(most / least);
    const fits = (kept, value) => !kept.length || at(value) - at(kept.at(-1)) > 34 ? [...kept, value] : kept;
    return { at, ticks: [...new Set(values)].sort((a, b) => a - b).reduce(fits, []) };
  }
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = [1, 2, 5, 10].map(digit => digit * power).find(size => most / size <= 5), count = Math.ceil(most / step);
  return { at: value => from + (to - from) * value / (count * step), ticks: Array.from({ length: count + 1 }, (_, tick) => tick * step) };
}

function frame(xs, ys, xName, log) {
  const x = axis(xs, log, 66, 520), y = axis(ys, false, 222, 14);
  const svg = make("svg", { viewBox: "0 0 550 266", role: "img" },
    y.ticks.map(tick => [make("line", { x1: 58, x2: 530, y1: y.at(tick), y2: y.at(tick), stroke: "#e3e7ee" }),
      make("text", { x: 52, y: y.at(tick) + 4, "text-anchor": "end" }, shown(tick))]),
    x.ticks.map(tick => make("text", { x: x.at(tick), y: 241, "text-anchor": "middle" }, shown(tick))),
    make("text", { x: 293, y: 260, "text-anchor": "middle" }, xName));
  return { x, y, svg };
}

// `lines` are { name, points }, and a point is { x, y, ring, low, high }. `marks` are [x, words].
// There is no chart unless some line has two points.
function chart(title, xName, lines, { log = false, marks = [] } = {}) {
  lines = lines.map(line => ({ ...line, points: line.points.filter(point => point.x != null && point.y != null) })).filter(line => line.points.length);
  if (!lines.some(line => line.points.length > 1)) return null;
  const hidden = lines.splice(COLOURS.length).length, all = lines.flatMap(line => line.points);
  const xs = all.map(point => point.x), { x, y, svg } = frame(xs, all.map(point => point.high ?? point.y), xName, log);
  for (const [at, words] of new Map(marks.filter(([at]) => at >= Math.min(...xs) && at <= Math.max(...xs)))) {
    svg.append(make("line", { x1: x.at(at), x2: x.at(at), y1: 14, y2: 222, stroke: "#c0392b", "stroke-dasharray": "4 3" }),
      make("text", { x: x.at(at) - 4, y: 28, "text-anchor": "end" }, words));
  }
  lines.forEach((line, place) => {
    const stroke = COLOURS[place];
    svg.append(make("polyline", { points: line.points.map(point => `${x.at(point.x)},${y.at(point.y)}`).join(" "), fill: "none", stroke, "stroke-width": 2 }));
    for (const point of line.points) {
      const [cx, cy] = [x.at(point.x), y.at(point.y)];
      if (point.high != null) svg.append(make("line", { x1: cx, x2: cx, y1: y.at(point.low), y2: y.at(point.high), stroke }));
      if (point.ring) svg.append(make("circle", { cx, cy, r: 8, fill: "none", stroke, "stroke-width": 2 }));
      svg.append(make("circle", { cx, cy, r: line.points.length > 30 ? 2 : 3.5, fill: stroke },
        make("title", {}, `${line.name} ${xName} ${shown(point.x)}: ${shown(point.y)}`)));
    }
  });
  const legend = lines.map((line, place) => line.name && make("span", { style: `color:${COLOURS[place]}` }, `● ${line.name}`));
  return make("figure", {}, make("figcaption", {}, title), svg, make("div", { class: "legend" }, legend,
    all.some(point => point.ring) && make("span", {}, "◯ sweet spot"), hidden > 0 && make("span", {}, `${hidden} more lines: narrow the filters`)));
}

// A bar for each request: [sent, first token, end] in seconds, and whether it succeeded.
function timeline(requests) {
  if (!requests.length) return null;
  const { x, y, svg } = frame(requests.map(request => request[2]), [requests.length], "seconds");
  const height = Math.max(1, 0.8 * (y.at(0) - y.at(1)));
  requests.forEach(([sent, first, end, ok], place) => {
    const bar = (from, to, fill) => make("rect", { x: x.at(from), y: y.at(place + 1), width: Math.max(0.5, x.at(to) - x.at(from)), height, fill },
      make("title", {}, `TTFT ${shown((first - sent) * 1000)} ms, in all ${shown((end - sent) * 1000)} ms`));
    svg.append(bar(sent, first, ok ? COLOURS[1] : "#c0392b"), bar(first, end, ok ? COLOURS[0] : "#c0392b"));
  });
  return make("figure", {}, make("figcaption", {}, "The first requests"), svg,
    make("div", { class: "legend" }, make("span", {}, "Orange until the first token, then blue; red if it did not succeed")));
}
