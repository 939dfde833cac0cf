// Sorting the tables, opening their rows, and keeping their labels in view.

// Labels stay in place only while they leave this share of the width for figures.
const ROOM_FOR_FIGURES = 0.45;

// The first number in a text, with seconds as milliseconds; or else the text. Numbers sort first, and nothing last.
function sortKey(text) {
  const number = text.match(/^[*±≥≈ ]*(-?[\d,]*\.?\d+)/)?.[1];
  if (number == null) return text == "–" || text == "" ? null : text;
  return Number(number.replaceAll(",", "")) * (text.endsWith(" s") ? 1000 : 1);
}

function sortBy(table, heading) {
  const direction = heading.ariaSort == "descending" ? 1 : -1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.ariaSort = direction == 1 ? "ascending" : "descending";
  const body = table.tBodies[0];
  const keyed = [...body.rows].map(row => [sortKey(row.cells[heading.cellIndex].textContent.trim()), row]);
  keyed.sort(([a], [b]) => {
    const kind = key => ["number", "string", "object"].indexOf(typeof key);
    return kind(a) - kind(b) || direction * (typeof a == "string" ? a.localeCompare(b) : a - b);
  });
  body.replaceChildren(...keyed.map(([, row]) => row));
}

function enliven(table, opened) {
  const rows = table.tBodies[0].rows;
  // Where a blank label means "as above", the order is part of the meaning.
  const canBeSorted = rows.length > 1 && [...rows].every(row => row.cells[0].textContent.trim());
  for (const heading of table.tHead.rows[0].cells) {
    if (canBeSorted && heading.textContent) heading.replaceChildren(button(heading.textContent, () => sortBy(table, heading)));
  }
  if (rows[0].dataset.row == null) return;
  // One stop for the tab key, and the arrows from there.
  for (const row of rows) row.tabIndex = -1;
  table.onclick = event => {
    const row = event.target.closest("tbody tr");
    if (row) opened(Number(row.dataset.row));
  };
  table.parentNode.onkeydown = event => {
    const visible = [...rows].filter(row => !row.hidden);
    const place = visible.indexOf(event.target);
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) visible[place + step]?.focus();
    else if (event.key == "Enter" && place >= 0) opened(Number(event.target.dataset.row));
    else return;
    event.preventDefault();
  };
}

// The style rules that hold the first columns of each table that scrolls sideways.
function pinnedLabels(tables) {
  const rules = [];
  for (const [number, table] of tables.entries()) {
    const room = table.parentNode;
    if (!table.checkVisibility() || room.scrollWidth <= room.clientWidth) continue;
    table.dataset.number = number;
    let left = 0;
    for (const heading of [...table.tHead.rows[0].cells].slice(0, Math.max(1, table.dataset.keys))) {
      if (left + heading.offsetWidth > (1 - ROOM_FOR_FIGURES) * room.clientWidth) break;
      const column = `[data-number="${number}"] tr > :nth-child(${heading.cellIndex + 1})`;
      rules.push(`${column} { position: sticky; left: ${left}px } ${column}:is(th) { z-index: 2 }`);
      left += heading.offsetWidth;
    }
  }
  return rules.join("\n");
}
