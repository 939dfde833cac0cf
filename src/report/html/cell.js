// One cell: its distributions, its course over time, its first requests, and what went wrong.

const CELL = ["id", "name", "keys", "remarks", "troubles", "command", "distributions", "series", "timeline"];
const BIN = { ms: 0, tokensPerSecond: 1, inFlight: 2, waiting: 3, watts: 4 };

const cells = data.cells.map(values => Object.fromEntries(CELL.map((name, place) => [name, values[place]])));

// The holder must be on the page already, so that its charts know their width.
function fillWithCell(holder, cell) {
  const said = (places, kind) => places.map(place => make("p", { class: kind }, data.texts[place]));
  const charts = make("div", { class: "charts" });
  holder.append(make("h2", {}, `Inside ${cell.name}`), ...said(cell.remarks, "answer"), ...said(cell.troubles, "warning"));
  holder.append(distributionTable(cell), charts);
  if (cell.command != null) holder.append(make("h3", {}, "The server's command"), make("pre", {}, data.texts[cell.command]));
  holder.append(make("p", { class: "note" }, `Every request is in cells/${cell.id}/requests.jsonl.`));
  const plots = [
    ["Throughput over time, warm-up included", overTime(cell, "tokens/s", [["", BIN.tokensPerSecond]])],
    ["The first measured requests", cell.timeline.length > 0 && (width => timeline(cell.timeline, width))],
    ["Requests over time", overTime(cell, "requests", [["in flight", BIN.inFlight], ["waiting in the server", BIN.waiting]])],
    ["The GPUs' power over time", overTime(cell, "watts", [["", BIN.watts]])],
  ].filter(([, draw]) => draw);
  const figures = plots.map(([title]) => make("figure", {}, make("figcaption", {}, title)));
  charts.append(...figures);
  plots.forEach(([, draw], place) => show(figures[place], draw(figures[place].clientWidth)));
}

function distributionTable(cell) {
  const row = (tag, name, values) => make("tr", {}, make(tag, { class: "w" }, name), values.map(it => make(tag, {}, it)));
  const rows = cell.distributions.map((all, place) => all && row("td", data.figures[place], all.split(" "))).filter(Boolean);
  if (rows.length == 0) return "";
  return make("div", { class: "scroll" }, make("table", {}, make("thead", {}, row("th", "", data.statistics)), make("tbody", {}, rows)));
}

// A function from a width to a plot; or null, if there is no line to draw.
function overTime(cell, unit, lines) {
  const points = place => cell.series.filter(bin => bin[place] != null).map(bin => [bin[BIN.ms] / 1000, bin[place]]);
  const series = lines.map(([name, place], colour) => ({ name, colour, points: points(place) })).filter(it => it.points.length > 1);
  const chart = { x: { name: "seconds" }, y: { name: unit }, rules: [], bars: [] };
  return series.length > 0 ? width => drawChart(chart, series, width) : null;
}

// A bar for each request, from its times in milliseconds.
function timeline(requests, width) {
  const chart = { x: { name: "seconds" }, y: { name: "request" }, bars: [] };
  const plot = frame(chart, requests.map(([sent, wait, rest]) => (sent + wait + rest) / 1000), [requests.length], width);
  const { svg, x, y, spots } = plot;
  const height = Math.max(1, 0.8 * (y.at(0) - y.at(1)));
  const [decoding, waiting] = COLOURS;
  for (const [place, [sent, wait, rest, hasFailed]] of requests.entries()) {
    const bar = (from, ms, fill) => make("rect", { x: x.at(from / 1000), y: y.at(place + 1), width: Math.max(0.5, x.at(ms / 1000) - x.at(0)), height, fill });
    svg.append(bar(sent, wait, hasFailed ? RED : waiting), bar(sent + wait, rest, hasFailed ? RED : decoding));
    const words = `request ${place + 1} · ${shown(wait)} ms waiting, and ${shown(rest)} ms decoding${hasFailed ? " · not completed" : ""}`;
    spots.push({ x: x.at((sent + wait) / 1000), y: y.at(place + 1) + height / 2, words });
  }
  const legend = [["waiting", waiting], ["decoding", decoding], [requests.some(it => it[3]) && "not completed", RED]];
  return finish(plot, legend.map(([name, stroke]) => [name, { stroke }, true]));
}
