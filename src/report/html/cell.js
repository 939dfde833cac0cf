// The details of one cell: its distributions, its figures over time, its first requests, and its errors.

const CELL = ["id", "name", "keys", "remarks", "problems", "command", "distributions", "series", "timeline", "histograms"];
const BIN = { ms: 0, tokensPerSecond: 1, inFlight: 2, e2e: 3, ttft: 4, waiting: 5, watts: 6, failed: 7 };

const cells = data.cells.map(values => Object.fromEntries(CELL.map((name, index) => [name, values[index]])));

// Adds a cell's details to `holder`. The histograms go to `latencies` instead, if it is given. Both elements
// must already be on the page, so that the charts can read their width.
function fillWithCell(holder, cell, latencies) {
  const paragraphs = (indexes, kind) => indexes.map(index => make("p", { class: kind }, data.texts[index]));
  holder.append(make("h2", {}, `Details: ${cell.name}`), ...paragraphs(cell.remarks, ""), ...paragraphs(cell.problems, "warning"));
  holder.append(distributionTable(cell));
  const histograms = cell.histograms.map((bins, index) => [`Distribution of ${data.histograms[index]}`, bins && (width => histogram(data.histograms[index], bins, width))]);
  addCharts(latencies ?? holder, histograms);
  addCharts(holder, [
    ["Throughput over time, with the warm-up", overTime(cell, "tokens/s", [["", BIN.tokensPerSecond]])],
    ["Mean latency over time", overTime(cell, "ms", [["E2E", BIN.e2e], ["TTFT", BIN.ttft]])],
    ["Errors over time", overTime(cell, "failed requests", [["", BIN.failed]])],
    ["Requests over time", overTime(cell, "requests", [["in flight", BIN.inFlight], ["waiting in the server", BIN.waiting]])],
    ["The first measured requests", cell.timeline.length > 0 && (width => timeline(cell.timeline, width))],
    ["GPU power over time", overTime(cell, "watts", [["", BIN.watts]])],
  ]);
  if (cell.command != null) holder.append(make("h3", {}, "Server command"), make("pre", {}, data.texts[cell.command]));
  if (cell.distributions.some(Boolean)) holder.append(make("p", { class: "note" }, `In the run's folder, requests.csv lists the requests of cell ${cell.id}.`));
}

// Each plot is a pair: a title, and a function that draws the plot at a given width. A plot without a function
// is left out.
function addCharts(holder, allPlots) {
  const plots = allPlots.filter(([, draw]) => draw);
  const figures = plots.map(([title]) => make("figure", {}, make("figcaption", {}, title)));
  holder.append(make("div", { class: "charts" }, figures));
  plots.forEach(([, draw], index) => show(figures[index], draw(figures[index].clientWidth)));
}

function distributionTable(cell) {
  const row = (tag, name, values) => make("tr", {}, make(tag, { class: "w" }, name), values.map(it => make(tag, {}, it)));
  const rows = cell.distributions.map((all, index) => all && row("td", data.figures[index], all.split(" "))).filter(Boolean);
  if (rows.length == 0) return "";
  return make("div", { class: "scroll" }, make("table", {}, make("thead", {}, row("th", "", data.statistics)), make("tbody", {}, rows)));
}

// Returns a function that draws the lines at a given width, or null if there is no line to draw.
function overTime(cell, unit, lines) {
  const points = index => cell.series.filter(bin => bin[index] != null).map(bin => [bin[BIN.ms] / 1000, bin[index]]);
  const series = lines.map(([name, index], colour) => ({ name, colour, points: points(index) })).filter(it => it.points.length > 1);
  const chart = { x: { name: "seconds" }, y: { name: unit, is_logarithmic: unit == "ms" }, rules: [], bars: [] };
  return series.length > 0 ? width => drawChart(chart, series, width) : null;
}

// The bins have equal widths on a logarithmic scale.
function histogram(name, [lowest, highest, ...counts], width) {
  const edges = [...counts.keys(), counts.length].map(index => lowest * (highest / lowest) ** (index / counts.length));
  const chart = { x: { name: `${name} (ms)`, is_logarithmic: true }, y: { name: "requests" }, bars: [] };
  const plot = frame(chart, edges, [...counts, MOST_TICKS], width);
  for (const [index, count] of counts.entries()) {
    const [left, right, top] = [plot.x.at(edges[index]), plot.x.at(edges[index + 1]), plot.y.at(count)];
    plot.svg.append(make("rect", { x: left, y: top, width: right - left - 1, height: plot.bottom - top, fill: COLOURS[0] }));
    plot.spots.push({ x: (left + right) / 2, y: top, text: `${shown(edges[index])} to ${shown(edges[index + 1])} ms · requests: ${shown(count)}` });
  }
  return finish(plot, []);
}

// A bar for each request. The times are in milliseconds.
function timeline(requests, width) {
  const chart = { x: { name: "seconds" }, y: { name: "request" }, bars: [] };
  const plot = frame(chart, requests.map(([sent, wait, rest]) => (sent + wait + rest) / 1000), [requests.length], width);
  const { svg, x, y, spots } = plot;
  const height = Math.max(1, 0.8 * (y.at(0) - y.at(1)));
  const [decoding, waiting] = COLOURS;
  for (const [index, [sent, wait, rest, hasFailed]] of requests.entries()) {
    const bar = (from, ms, fill) => make("rect", { x: x.at(from / 1000), y: y.at(index + 1), width: Math.max(0.5, x.at(ms / 1000) - x.at(0)), height, fill });
    svg.append(bar(sent, wait, hasFailed ? RED : waiting), bar(sent + wait, rest, hasFailed ? RED : decoding));
    const text = `request ${index + 1} · ${shown(wait)} ms waiting, and ${shown(rest)} ms decoding${hasFailed ? " · not completed" : ""}`;
    spots.push({ x: x.at((sent + wait) / 1000), y: y.at(index + 1) + height / 2, text });
  }
  const legend = [["waiting", waiting], ["decoding", decoding], [requests.some(it => it[3]) && "not completed", RED]];
  return finish(plot, legend.map(([name, colour]) => [name, blockKey(colour)]));
}
