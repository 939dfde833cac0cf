// The page: the answer first, then what it rests on. A cell's `row` has only those columns of the
// sheet whose names appear somewhere in this file, so each must be written out in full.

// The places of the values in a bin of a cell's series.
const BIN = { seconds: 0, tokensPerSecond: 1, inFlight: 2, waiting: 3, watts: 4 };

// The choice that turns a filter off.
const ALL = "all";

// These filters come first, in this order.
const FIRST_FILTERS = ["scenario", "input", "output"];

// The table of cells: each column of the sheet, and its title.
const COLUMNS = {
  concurrency: "concurrency",
  rate: "rate",
  status: "status",
  requests_ok: "ok",
  requests_failed: "failed",
  output_tok_per_sec: "tok/s",
  steady_output_tok_per_sec: "steady tok/s",
  per_user_tok_per_sec: "per user",
  TTFT_p50: "TTFT p50 ms",
  TTFT_p95: "TTFT p95 ms",
  TPOT_p50: "TPOT p50 ms",
  E2E_p95: "E2E p95 ms",
  KV_cache_hit: "cached %",
  HBM_used_GB: "memory GB",
  power_W: "W",
  acceptance_rate: "accepted %",
  TP_scaling_efficiency: "TP %",
  speedup: "speed-up",
};

const DEFINITIONS = [
  ["Figure", "Meaning"],
  ["TTFT, E2E", "From sending a request to its first, and its last, token"],
  ["TPOT", "A request's time for each token after the first; per user is its inverse"],
  ["Steady", "From the end of warm-up to the last send"],
  [
    "Sweet spot",
    "The smallest concurrency that comes within the chosen share, by default 95%, of the best " +
      "throughput",
  ],
  [
    "TP efficiency",
    "Throughput ÷ (that at the smallest tensor-parallel size × the ratio of the sizes)",
  ],
  ["Stalled", "What steps took beyond one with no prefill in it, while others' prompts were read"],
  ["Acceptance", "Accepted ÷ drafted tokens"],
  ["–", "Not measured. Failed requests are in no latency or rate"],
];

function drawPage() {
  const body = document.body;
  for (const summary of data.summaries) {
    body.append(...summaryPart(summary));
    if (data.comparisons) {
      body.append(...summary.tables.flatMap(captioned), ...summary.snippets.flatMap(snippet));
    }
  }
  for (const [place, comparison] of (data.comparisons ?? []).entries()) {
    body.append(...comparisonPart(comparison, data.in_full[place]));
  }
  if (data.errors?.length) {
    body.append(heading("Errors"), table([["requests", "message"], ...data.errors], "words"));
  }
  if (data.cells?.length) {
    body.append(explorer(data.cells));
  }
  if (data.cells) {
    body.append(...data.summaries[0].tables.flatMap(captioned));
  }
  if (data.environment) {
    body.append(heading("Set-up"), table([["name", "value"], ...data.environment], "words"));
  }
  body.append(heading("Definitions"), table(DEFINITIONS, "words"));
}

function summaryPart(summary) {
  return [
    make("h1", {}, summary.heading),
    ...summary.answers.map(text => make("p", { class: "answer" }, text)),
    ...summary.warnings.map(text => make("p", { class: "warning" }, text)),
  ];
}

function captioned({ caption, rows }) {
  return caption ? [make("h3", {}, caption), table(rows)] : [table(rows)];
}

function snippet({ caption, lines }) {
  return [make("p", {}, caption), make("pre", {}, lines.join("\n"))];
}

function comparisonPart(comparison, tables) {
  return [
    heading(`${comparison.other} against ${comparison.baseline}, figure by figure`),
    charts(
      ratioChart(comparison, "output_tokens_per_s", "Throughput"),
      ratioChart(comparison, "per_user_tokens_per_s", "Each user's speed"),
    ),
    ...tables.flatMap(captioned),
  ];
}

function ratioChart(comparison, metric, title) {
  const point = pair => {
    const ratio = pair.ratios[metric]?.ratio;
    const load = pair.rate ?? pair.concurrency;
    return { x: load, y: ratio?.value, low: ratio?.low, high: ratio?.high };
  };
  const lines = distinct(comparison.cells.map(pair => pair.curve)).map(curve => ({
    name: "",
    points: comparison.cells.filter(pair => pair.curve == curve).map(point),
  }));
  const caption = `${title}, ${comparison.other} ÷ ${comparison.baseline}`;
  return chart(caption, "load", lines, { xAxis: logAxis });
}

// A choice of value for each key in which the cells differ.
class Filters {
  constructor(cells) {
    this.cells = cells;
    this.names = varyingNames(cells.map(cell => cell.keys));
    this.names.sort((a, b) => filterRank(a) - filterRank(b));
    this.chosen = {};
    // Start with few enough curves to tell apart.
    for (const name of this.names) {
      const passing = this.passing();
      const curves = distinct(passing.map(cell => JSON.stringify(cell.keys)));
      if (curves.length > COLOURS.length) {
        this.chosen[name] = valuesOf(name, passing)[0];
      }
    }
  }

  choice(name) {
    return this.chosen[name] ?? ALL;
  }

  // The cells that pass every filter, other than any that is named as `ignored`.
  passing(ignored) {
    const active = this.names.filter(name => name != ignored && this.choice(name) != ALL);
    const passes = cell => active.every(name => String(cell.keys[name]) == this.choice(name));
    return this.cells.filter(passes);
  }

  // A box for each filter, with the values that the others leave.
  boxes(changed) {
    return this.names.map(name => {
      const values = [ALL, ...valuesOf(name, this.passing(name))];
      return select(name, values, this.choice(name), value => {
        this.chosen[name] = value;
        changed();
      });
    });
  }
}

function filterRank(name) {
  return FIRST_FILTERS.includes(name) ? FIRST_FILTERS.indexOf(name) : FIRST_FILTERS.length;
}

function valuesOf(name, cells) {
  return distinct(cells.map(cell => cell.keys[name]));
}

// The filters, and the charts and the table of the cells that pass them.
function explorer(allCells) {
  const filters = new Filters(allCells);
  const holder = make("div");
  function draw() {
    const cells = filters.passing();
    const isNarrowed = cells.length < allCells.length;
    holder.replaceChildren(
      make("div", { class: "filters" }, filters.boxes(draw)),
      overview(cells, filters),
      ...inside(cells),
      heading(isNarrowed ? `Cells: ${cells.length} of ${allCells.length}` : "Cells"),
      cellTable(cells, filters.names),
    );
  }
  draw();
  return holder;
}

// The tail, unless some cell had too few requests for it.
function latencyChart(cells, tail, median) {
  const lacksTail = cells.some(cell => cell.row[median] != null && cell.row[tail] == null);
  const name = lacksTail ? median : tail;
  return chartByLoad(`${name.replace("_", " ")}, ms`, cells, column(name));
}

function overview(cells, filters) {
  // Other axes are drawn at one load: the highest that is shown.
  const topLoad = Math.max(...cells.map(cell => cell.load));
  const anyInput = filters.passing("input");
  const throughputTitle = data.steady ? "Output tokens/s, steady" : "Output tokens/s";
  return charts(
    chartByLoad(throughputTitle, cells, cell => cell.throughput),
    latencyChart(cells, "TTFT_p95", "TTFT_p50"),
    latencyChart(cells, "TPOT_p95", "TPOT_p50"),
    perUserChart(cells),
    chartByLoad("Decoding lost to other requests' prefill, %", cells, column("stall_share")),
    chartByDepth("A request's decoding", filters.passing("depth"), column("decode_tok_per_sec")),
    chartByDepth("A request's prefill", filters.passing("depth"), column("prefill_tok_per_sec")),
    chartByLength("TTFT p50, ms,", anyInput, topLoad, column("TTFT_p50")),
    chartByLength("KV cache in use, GB,", anyInput, topLoad, column("KV_cache_GB")),
    chartByLength("Memory in use, GB,", anyInput, topLoad, column("HBM_used_GB")),
    efficiencyChart(filters.passing("tensor_parallel"), topLoad),
    chartByLoad("Speed-up over the baseline, ×", cells, column("speedup")),
    chartByLoad("Draft acceptance, %", cells, column("acceptance_rate")),
    acceptanceChart(cells, topLoad),
  );
}

function chartByLoad(title, cells, y) {
  const xName = cells.some(cell => cell.open) ? "requests a second, or speed" : "concurrency";
  const capped = cells.filter(cell => cell.cap && !cell.open);
  const marks = capped.map(cell => [cell.cap, `server's limit: ${cell.cap}`]);
  const lines = linesAlong("load", cells, cell => cell.load, y);
  return chart(title, xName, lines, { xAxis: logAxis, marks });
}

function perUserChart(cells) {
  const lines = linesAlong("load", cells, cell => cell.throughput, column("per_user_tok_per_sec"));
  return chart("Each user's tokens/s against the total", "output tokens/s", lines);
}

// It marks the cliff: the shortest input at which, under any load, a cell failed or preempted.
function chartByLength(title, cells, load, y) {
  const lines = linesAlong("input", atLoad(cells, load), column("input_tokens"), y);
  const rows = cells.map(cell => cell.row);
  const troubled = rows.filter(row => row.status != "ok" || row.preemptions > 0);
  const [cliff] = troubled.sort((a, b) => a.input_tokens - b.input_tokens);
  let caption = `${title} at load ${load}`;
  const marks = [];
  if (cliff) {
    const trouble = cliff.status == "ok" ? "preempting" : cliff.status;
    caption += `; ${trouble} from ${shown(cliff.input_tokens)} tokens`;
    marks.push([cliff.input_tokens, "cliff"]);
  }
  return chart(caption, "input tokens", lines, { xAxis: logAxis, marks });
}

// At the lightest load.
function chartByDepth(title, cells, y) {
  const load = Math.min(...cells.map(cell => cell.load));
  const lines = linesAlong("depth", atLoad(cells, load), cell => Number(cell.keys.depth), y);
  return chart(`${title}, tokens/s, at load ${load}`, "tokens of cached context", lines);
}

function efficiencyChart(cells, load) {
  const size = column("tensor_parallel");
  const efficiency = column("TP_scaling_efficiency");
  const lines = linesAlong("tensor_parallel", atLoad(cells, load), size, efficiency);
  return chart(`TP efficiency, %, at load ${load}`, "tensor parallel", lines, { xAxis: logAxis });
}

function acceptanceChart(cells, load) {
  const drafting = atLoad(cells, load).filter(cell => cell.positions?.length);
  const lines = drafting.map(cell => ({
    name: Object.values(cell.keys).filter(Boolean).join(", "),
    points: cell.positions.map((share, place) => ({ x: place + 1, y: share * 100 })),
  }));
  return chart("Acceptance by position, %", "position in the draft", lines, { xAxis: logAxis });
}

// Lines of `y` against `x`, one for each combination of the keys that vary, other than `along`.
function linesAlong(along, cells, x, y) {
  const keysOf = cell => ({ ...cell.keys, load: cell.load });
  const names = varyingNames(cells.map(keysOf)).filter(name => name != along);
  const lines = new Map();
  for (const cell of cells.filter(cell => cell.row.status == "ok")) {
    const name = lineName(keysOf(cell), names);
    if (!lines.has(name)) {
      lines.set(name, { name, points: [] });
    }
    lines.get(name).points.push({ x: x(cell), y: y(cell), ring: along == "load" && cell.sweet });
  }
  // Cells come in order of load already, and a line along the load keeps to that.
  if (along != "load") {
    for (const line of lines.values()) {
      line.points.sort((a, b) => a.x - b.x);
    }
  }
  return [...lines.values()];
}

function lineName(keys, names) {
  const known = names.filter(name => keys[name] != null);
  return known.map(name => `${name.replace("tensor_parallel", "TP")} ${keys[name]}`).join(", ");
}

// One cell over time, with a box to choose it by.
function inside(cells) {
  const parts = [];
  if (cells.some(cell => !cell.detail && cell.row.requests_ok > 0)) {
    const note =
      "A large run keeps this for only some cells. Each has its own in cells/ID/series.jsonl.";
    parts.push(make("p", {}, note));
  }
  const detailed = cells.filter(cell => cell.detail);
  if (detailed.length > 0) {
    const ids = detailed.map(cell => cell.row.id);
    const holder = make("div");
    const draw = id => holder.replaceChildren(detailCharts(detailed[ids.indexOf(id)].detail));
    draw(ids.at(-1));
    parts.push(select("cell", ids, ids.at(-1), draw), holder);
  }
  return parts.length > 0 ? [heading("Inside a cell"), ...parts] : [];
}

function detailCharts(detail) {
  const line = (name, place) => ({
    name,
    points: detail.series.map(bin => ({ x: bin[BIN.seconds], y: bin[place] })),
  });
  const requests = [line("in flight", BIN.inFlight), line("waiting in the server", BIN.waiting)];
  return charts(
    chart("Tokens/s, warm-up included", "seconds", [line("", BIN.tokensPerSecond)]),
    timeline(detail.timeline),
    chart("Requests", "seconds", requests),
    chart("GPU power, W", "seconds", [line("", BIN.watts)]),
  );
}

// `keyNames` tell the cells apart. Columns that no cell has a value in are left out.
function cellTable(cells, keyNames) {
  const columns = Object.keys(COLUMNS).filter(name => cells.some(cell => cell.row[name] != null));
  const header = [...keyNames, ...columns.map(name => COLUMNS[name])];
  const rows = cells.map(cell => [
    ...keyNames.map(name => cell.keys[name]),
    ...columns.map(name => cell.row[name]),
  ]);
  return table([header, ...rows]);
}

function heading(words) {
  return make("h2", {}, words);
}

function charts(...figures) {
  return make("div", { class: "charts" }, figures);
}

function select(name, values, chosen, changed) {
  const box = make("select", {}, values.map(value => make("option", {}, value)));
  box.value = chosen;
  box.onchange = () => changed(box.value);
  return make("label", {}, `${name} `, box);
}

// A function that reads this column of a cell.
function column(name) {
  return cell => cell.row[name];
}

function atLoad(cells, load) {
  return cells.filter(cell => cell.load == load);
}

// The names under which these objects have more than one value.
function varyingNames(objects) {
  const names = distinct(objects.flatMap(Object.keys));
  return names.filter(name => distinct(objects.map(object => object[name])).length > 1);
}

// As text, in order of first appearance, and without nulls.
function distinct(values) {
  return [...new Set(values.filter(value => value != null).map(String))];
}

drawPage();
