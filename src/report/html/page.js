// The page: the answer first, then what it rests on.
const add = (...nodes) => document.body.append(...nodes.flat().filter(Boolean));
const charts = (...figures) => make("div", { class: "charts" }, figures);
const distinct = values => [...new Set(values.filter(value => value != null).map(String))];

function select(name, values, chosen, changed) {
  const box = make("select", {}, values.map(value => make("option", {}, value)));
  box.value = chosen;
  box.onchange = () => changed(box.value);
  return make("label", {}, `${name} `, box);
}

// Lines of `y` against `x`, one for each combination of the keys that vary, other than `along`.
function lines(cells, along, x, y) {
  const keys = cell => ({ ...cell.keys, load: cell.load });
  const names = distinct(cells.flatMap(cell => Object.keys(keys(cell)))).filter(name => name != along && distinct(cells.map(cell => keys(cell)[name])).length > 1);
  const groups = new Map();
  for (const cell of cells.filter(cell => cell.row.status == "ok")) {
    const name = names.filter(name => keys(cell)[name] != null).map(name => `${name.replace("tensor_parallel", "TP")} ${keys(cell)[name]}`).join(", ");
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push({ x: x(cell), y: y(cell), ring: along == "load" && cell.sweet });
  }
  return [...groups].map(([name, points]) => ({ name, points: along == "load" ? points : points.sort((a, b) => a.x - b.x) }));
}

// `cells` pass every filter; `across(name)` gives those that pass all but that one.
function overview(cells, across) {
  const loadName = cells.some(cell => cell.open) ? "requests a second, or speed" : "concurrency";
  const caps = cells.filter(cell => cell.cap && !cell.open).map(cell => [cell.cap, `server's limit: ${cell.cap}`]);
  const byLoad = (title, y) => chart(title, loadName, lines(cells, "load", cell => cell.load, y), { log: true, marks: caps });
  // Other axes are drawn at one load: the highest that is shown.
  const top = Math.max(...cells.map(cell => cell.load)), atTop = name => across(name).filter(cell => cell.load == top);
  const cliff = across("input").filter(cell => cell.row.status != "ok" || cell.row.preemptions > 0).sort((a, b) => a.row.input_tokens - b.row.input_tokens)[0];
  const byLength = (title, column) => {
    const drawn = lines(atTop("input"), "input", cell => cell.row.input_tokens, cell => cell.row[column]);
    const words = cliff ? `; ${cliff.row.status == "ok" ? "preempting" : cliff.row.status} from ${shown(cliff.row.input_tokens)} tokens` : "";
    return chart(`${title} at load ${top}${words}`, "input tokens", drawn, { log: true, marks: cliff ? [[cliff.row.input_tokens, "cliff"]] : [] });
  };
  const drafts = cells.filter(cell => cell.positions?.length && cell.load == top).map(cell => ({
    name: Object.values(cell.keys).filter(Boolean).join(", "), points: cell.positions.map((share, place) => ({ x: place + 1, y: share * 100 })) }));
  return charts(
    byLoad(`Output tokens/s${data.steady ? ", steady" : ""}`, cell => cell.throughput),
    byLoad("TTFT p95, ms", cell => cell.row.TTFT_p95), byLoad("TPOT p95, ms", cell => cell.row.TPOT_p95),
    chart("Each user's tokens/s against the total", "output tokens/s", lines(cells, "load", cell => cell.throughput, cell => cell.row.per_user_tok_per_sec)),
    byLength("TTFT p50, ms,", "TTFT_p50"), byLength("KV cache in use, GB,", "KV_cache_GB"), byLength("Memory in use, GB,", "HBM_used_GB"),
    chart(`TP efficiency, %, at load ${top}`, "tensor parallel", lines(atTop("tensor_parallel"), "tensor_parallel", cell => cell.row.tensor_parallel, cell => cell.row.TP_scaling_efficiency), { log: true }),
    byLoad("Speed-up over the baseline, ×", cell => cell.row.speedup), byLoad("Draft acceptance, %", cell => cell.row.acceptance_rate),
    chart("Acceptance by position, %", "position in the draft", drafts, { log: true }));
}

function inside(cells) {
  const isPartial = cells.some(cell => !cell.detail && cell.row.requests_ok > 0);
  const note = isPartial ? [make("p", {}, "A large run keeps this for only some cells. Each has its own in cells/ID/series.jsonl.")] : [];
  cells = cells.filter(cell => cell.detail);
  if (!cells.length) return isPartial ? [make("h2", {}, "Inside a cell"), ...note] : [];
  const holder = make("div"), draw = id => {
    const cell = cells.find(cell => cell.row.id == id), line = (name, column) => ({ name, points: cell.detail.series.map(bin => ({ x: bin[0], y: bin[column] })) });
    holder.replaceChildren(charts(chart("Tokens/s, warm-up included", "seconds", [line("", 1)]), timeline(cell.detail.timeline),
      chart("Requests", "seconds", [line("in flight", 2), line("waiting in the server", 3)]), chart("GPU power, W", "seconds", [line("", 4)])));
  };
  draw(cells.at(-1).row.id);
  return [make("h2", {}, "Inside a cell"), ...note, select("cell", cells.map(cell => cell.row.id), cells.at(-1).row.id, draw), holder];
}

function figures(cells, names) {
  const columns = [["concurrency"], ["rate"], ["status"], ["requests_ok", "ok"], ["requests_failed", "failed"], ["output_tok_per_sec", "tok/s"],
    ["steady_output_tok_per_sec", "steady tok/s"], ["per_user_tok_per_sec", "per user"], ["TTFT_p50", "TTFT p50 ms"], ["TTFT_p95", "TTFT p95 ms"], ["TPOT_p50", "TPOT p50 ms"],
    ["E2E_p95", "E2E p95 ms"], ["KV_cache_hit", "cached %"], ["HBM_used_GB", "memory GB"], ["power_W", "W"], ["acceptance_rate", "accepted %"],
    ["TP_scaling_efficiency", "TP %"], ["speedup", "speed-up"]].filter(([name]) => cells.some(cell => cell.row[name] != null));
  return table([[...names, ...columns.map(([name, title]) => title ?? name)], ...cells.map(cell => [...names.map(name => cell.keys[name]), ...columns.map(([name]) => cell.row[name])])]);
}

function explorer(all) {
  const values = (name, cells = all) => distinct(cells.map(cell => cell.keys[name]));
  const order = name => ["scenario", "input", "output"].indexOf(name) >>> 0;
  const names = distinct(all.flatMap(cell => Object.keys(cell.keys))).filter(name => values(name).length > 1).sort((a, b) => order(a) - order(b));
  const chosen = {}, holder = make("div");
  const across = free => all.filter(cell => names.every(name => name == free || (chosen[name] ?? "all") == "all" || String(cell.keys[name]) == chosen[name]));
  // Start with few enough curves to tell apart.
  for (const name of names) if (distinct(across().map(cell => JSON.stringify(cell.keys))).length > COLOURS.length) chosen[name] = values(name, across())[0];
  const draw = () => {
    const cells = across(), filter = name => select(name, ["all", ...values(name, across(name))], chosen[name] ?? "all", value => { chosen[name] = value; draw(); });
    const drawn = overview(cells, across);
    holder.replaceChildren(make("div", { class: "filters" }, names.map(filter)), drawn, ...inside(cells),
      make("h2", {}, cells.length < all.length ? `Cells: ${cells.length} of ${all.length}` : "Cells"), figures(cells, names));
  };
  draw();
  return holder;
}

const DEFINITIONS = [["Figure", "Meaning"], ["TTFT, E2E", "From sending a request to its first, and its last, token"],
  ["TPOT", "A request's time for each token after the first; per user is its inverse"], ["Steady", "From the end of warm-up to the last send"],
  ["Sweet spot", "The smallest concurrency that comes within the chosen share, by default 95%, of the best throughput"],
  ["TP efficiency", "Throughput ÷ (that at the smallest tensor-parallel size × the ratio of the sizes)"],
  ["Acceptance", "Accepted ÷ drafted tokens"], ["–", "Not measured. Failed requests are in no latency or rate"]];

data.summaries.forEach((summary, place) => {
  add(make("h1", {}, summary.heading), summary.answers.map(text => make("p", { class: "answer" }, text)), summary.warnings.map(text => make("p", { class: "warning" }, text)));
  const comparison = data.comparisons?.[place];
  if (!comparison) return;
  const ratio = (name, title) => chart(`${title}, ${comparison.other} ÷ ${comparison.baseline}`, "load", distinct(comparison.cells.map(pair => pair.curve)).map(curve => ({
    name: "", points: comparison.cells.filter(pair => pair.curve == curve).map(pair => ({ x: pair.rate ?? pair.concurrency, y: pair.ratios[name]?.ratio.value, ...pair.ratios[name]?.ratio })) })), { log: true });
  add(make("h2", {}, "Ratios"), charts(ratio("output_tokens_per_s", "Throughput"), ratio("per_user_tokens_per_s", "Each user's speed")), summary.tables.map(rows => table(rows)));
});
if (data.errors?.length) add(make("h2", {}, "Errors"), table([["requests", "message"], ...data.errors], "words"));
if (data.cells?.length) add(explorer(data.cells), data.cells.length == 1 && data.summaries[0].tables.slice(1).map(rows => table(rows)));
if (data.environment) add(make("h2", {}, "Set-up"), table([["name", "value"], ...data.environment], "words"));
add(make("h2", {}, "Definitions"), table(DEFINITIONS, "words"));
