// The page's state, which is its filters and its open cell. The address holds it.

// A section draws no more charts than this at once.
const MOST_CHARTS = 24;
const OPEN_CELL = "cell";

const figures = [...document.querySelectorAll("main figure")];
const tables = [...document.querySelectorAll("main table")];
const pins = document.head.appendChild(make("style"));
const dialog = document.body.appendChild(make("dialog"));
const status = make("p", { class: "note", "aria-live": "polite" });
const boxes = [];
let state = new URLSearchParams(location.hash.slice(1));

function saveState() {
  history.replaceState(null, "", state.size > 0 ? `#${state}` : location.pathname + location.search);
}

function isFiltered() {
  return data.filters.some(name => state.has(name));
}

// For each cell, whether it has one of the chosen values of every filter that has any.
function passingCells() {
  const chosen = data.filters.map(name => state.getAll(name));
  return cells.map(cell => chosen.every((values, key) => values.length == 0 || values.includes(data.texts[cell.keys[key]])));
}

function filter(name, key) {
  const values = [...new Set(cells.map(cell => data.texts[cell.keys[key]]))];
  const box = value => {
    const input = make("input", { type: "checkbox", name, value });
    input.onchange = () => {
      if (input.checked) state.append(name, value);
      else state.delete(name, value);
      saveState();
      update();
    };
    boxes.push(input);
    return make("label", {}, input, ` ${value}`);
  };
  const inOrder = values.every(value => typeof sortKey(value) == "number") ? values.sort((a, b) => sortKey(a) - sortKey(b)) : values;
  return make("fieldset", {}, make("legend", {}, name), inOrder.map(box));
}

function addControls() {
  const link = heading => button(heading.textContent, () => {
    heading.tabIndex = -1;
    heading.focus();
    heading.scrollIntoView();
  });
  const links = [...document.querySelectorAll("main > section > h2")].map(link);
  if (cells.length == 1) return;
  const hint = cells.length > 0 ? make("p", { class: "note hint" }, "Click a point or a row to see inside its cell.") : "";
  document.getElementById("controls").append(make("nav", { "aria-label": "Sections" }, links), ...data.filters.map(filter), status, hint);
}

function drawCharts(passes) {
  const drawn = new Map();
  const wanted = [];
  for (const [place, chart] of data.charts.entries()) {
    const rowsOf = series => series.points.map(point => point[POINT.indexOf("row")]).filter(row => row != null);
    const isChosen = series => rowsOf(series).some(row => passes[row]);
    const hasCells = chart.series.some(series => rowsOf(series).length > 0);
    const section = figures[place].parentNode;
    const fits = !hasCells || (isFiltered() ? chart.series.some(isChosen) : chart.leads);
    if (fits) drawn.set(section, (drawn.get(section) ?? 0) + 1);
    figures[place].hidden = !fits || drawn.get(section) > MOST_CHARTS;
    const isInTitle = series => figures[place].firstChild.textContent.includes(series.name);
    const stays = series => !hasCells || series.role != "plain" || chart.bars.length > 0 || isChosen(series) || isInTitle(series);
    if (!figures[place].hidden) wanted.push([figures[place], chart, chart.series.filter(stays)]);
  }
  for (const section of new Set(figures.map(figure => figure.parentNode))) section.parentNode.hidden = !drawn.has(section);
  // All the widths first, so that the page is laid out once.
  const widths = wanted.map(([figure]) => figure.clientWidth);
  wanted.forEach(([figure, chart, series], place) => show(figure, drawChart(chart, series, widths[place]), openCell));
  return wanted.length;
}

function hideRows(within, passes) {
  for (const row of within.querySelectorAll("section:not(#conclusions) tr[data-row]")) row.hidden = !passes[row.dataset.row];
}

// A folded table is only its markup until it is wanted.
function unfold(details) {
  const unbuilt = details.querySelector("noscript");
  if (!unbuilt) return;
  unbuilt.outerHTML = unbuilt.textContent;
  tables.push(details.querySelector("table"));
  enliven(tables.at(-1), openCell);
  hideRows(details, passingCells());
}

function update() {
  const passes = passingCells();
  for (const box of boxes) box.checked = state.has(box.name, box.value);
  hideRows(document, passes);
  const charts = drawCharts(passes);
  const parts = [];
  if (isFiltered()) {
    const chosen = data.filters.filter(name => state.has(name)).map(name => `${name} ${state.getAll(name).join(" or ")}`);
    parts.push(`${passes.filter(Boolean).length} of ${cells.length} levels have ${chosen.join(", ")}. A chart also keeps the lines that it speaks of.`);
  }
  if (charts < figures.length) {
    parts.push(`${charts} of ${figures.length} charts are shown${isFiltered() ? "" : ", for each model's first workload; the filters show the others"}.`);
  }
  status.textContent = parts.join(" ");
  pins.textContent = pinnedLabels(tables);
}

function openCell(row) {
  if (cells.length == 1) return;
  state.set(OPEN_CELL, cells[row].id);
  saveState();
  dialog.replaceChildren(button("Close", () => dialog.close()));
  dialog.showModal();
  fillWithCell(dialog, cells[row]);
}

function followAddress() {
  state = new URLSearchParams(location.hash.slice(1));
  update();
  const row = cells.findIndex(cell => cell.id == state.get(OPEN_CELL));
  if (row >= 0) openCell(row);
}

function drawLoneCell() {
  const holder = document.getElementById("lone");
  holder?.replaceChildren();
  if (holder) fillWithCell(holder, cells[0]);
}

function start() {
  // Looks are given out in the order of all the charts, so that none depends on a filter.
  for (const chart of data.charts) chart.series.forEach(series => lookOf(chart, series));
  for (const table of tables) enliven(table, openCell);
  addControls();
  dialog.onclose = () => {
    if (dialog.open) return;
    state.delete(OPEN_CELL);
    saveState();
  };
  document.addEventListener("toggle", event => {
    unfold(event.target);
    pins.textContent = pinnedLabels(tables);
  }, true);
  addEventListener("beforeprint", () => document.querySelectorAll("details").forEach(unfold));
  let width = innerWidth;
  addEventListener("resize", () => {
    if (width == innerWidth) return;
    width = innerWidth;
    update();
    drawLoneCell();
  });
  addEventListener("hashchange", followAddress);
  followAddress();
  drawLoneCell();
}

start();
