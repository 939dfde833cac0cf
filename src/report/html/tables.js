// Sorts the tables, opens their rows, and keeps the columns that identify a row in view.

// The pinned columns take at most this share of a table's visible width.
const MAX_PINNED_SHARE = 0.55;

// The value to sort a table cell by: the number at the start of its text, with seconds converted to
// milliseconds. Without such a number, the value is the text itself. An empty cell gives null.
function sortKey(text) {
  const number = text.match(/^[*±≥≤≈+> ]*(-?[\d,]*\.?\d+)(?![\d-])/)?.[1];
  if (number == null) return text == "–" || text == "" ? null : text;
  return Number(number.replaceAll(",", "")) * (text.match(/ m?s\b/)?.[0] == " s" ? 1000 : 1);
}

// Numbers come first and empty cells last, in either order. A null heading restores the original order.
function sortRows(table, heading, order) {
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  heading?.setAttribute("aria-sort", order);
  const direction = order == "ascending" ? 1 : -1;
  const kind = key => ["number", "string", "object"].indexOf(typeof key);
  const keyed = table.originalRows.map(row => [heading && sortKey(row.cells[heading.cellIndex].textContent.trim()), row]);
  keyed.sort(([a], [b]) => kind(a) - kind(b) || direction * (typeof a == "string" ? a.localeCompare(b) : a - b) || 0);
  table.tBodies[0].replaceChildren(...keyed.map(([, row]) => row));
}

function cellsOf(row) {
  return row.dataset.cells?.split(" ").map(Number) ?? [];
}

// `onSort` gets a column's index and the order. `onOpen` gets the indexes of a row's cells.
function makeInteractive(table, onSort, onOpen) {
  const rows = table.originalRows = [...table.tBodies[0].rows];
  for (const heading of table.tHead.rows[0].cells) {
    const sort = () => onSort(heading.cellIndex, heading.getAttribute("aria-sort") == "descending" ? "ascending" : "descending");
    if (rows.length > 1 && heading.textContent) heading.replaceChildren(button(heading.textContent, sort));
  }
  if (rows[0].dataset.cells == null) return;
  // The tab key stops once at the table, and the arrow keys move between its rows.
  for (const row of rows) row.tabIndex = -1;
  table.onclick = event => {
    const row = event.target.closest("tbody tr");
    if (row) onOpen(cellsOf(row));
  };
  table.parentNode.onkeydown = event => {
    const visible = [...table.tBodies[0].rows].filter(row => !row.hidden);
    const index = visible.indexOf(event.target);
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) visible[index + step]?.focus();
    else if (event.key == "Enter" && index >= 0) onOpen(cellsOf(event.target));
    else return;
    event.preventDefault();
  };
}

// Marks each table that scrolls sideways, and pins the columns that identify its rows. If those columns are too
// wide, one narrow column with all their values replaces them.
function pinKeys(tables) {
  for (const table of tables.filter(table => table.checkVisibility())) {
    const box = table.parentNode;
    table.classList.remove("joined-keys");
    box.parentNode.classList.toggle("scrolls", box.scrollWidth > box.clientWidth + 1);
    if (box.scrollWidth <= box.clientWidth + 1) continue;
    const keys = [...table.tHead.rows[0].cells].slice(0, Math.max(1, table.dataset.keys));
    const widths = keys.map(key => key.offsetWidth);
    const isJoined = widths.reduce((sum, width) => sum + width) > MAX_PINNED_SHARE * box.clientWidth;
    table.classList.toggle("joined-keys", isJoined);
    for (const row of table.rows) {
      const [first, ...others] = [...row.cells].slice(0, keys.length);
      first.dataset.otherKeys = others.map(cell => ` · ${cell.textContent.trim()}`).join("");
      let left = 0;
      for (const [index, cell] of [first, ...others].entries()) {
        cell.classList.add("pinned");
        cell.style.left = `${left}px`;
        left += widths[index];
      }
    }
  }
}
