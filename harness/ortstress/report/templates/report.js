"use strict";
const byId = (id) => document.getElementById(id);
const grid = byId("grid");
const page = Number(grid.dataset.page);
const [, ...columns] = grid.tHead.rows[0].cells;
const rows = [...grid.tBodies[0].rows].map((row) => {
  const [heading, ...cells] = row.cells;
  return { row, cells, name: heading.textContent.toLowerCase() };
});
let limit = page;

function filter() {
  const [name, ep, release, kind] = ["name", "ep", "release", "kind"].map((id) => byId(id).value);
  const part = name.trim().toLowerCase();
  for (const column of columns) {
    column.hidden = Boolean((ep && column.dataset.ep !== ep) || (release && column.dataset.release !== release));
  }
  const wanted = (cell, n) => !columns[n].hidden && cell.classList.contains(kind || "case");
  let matches = 0;
  for (const { row, cells, name } of rows) {
    row.hidden = !(name.includes(part) && cells.some(wanted)) || ++matches > limit;
    if (!row.hidden) cells.forEach((cell, n) => (cell.hidden = columns[n].hidden));
  }
  byId("shown").value = `${Math.min(matches, limit).toLocaleString("en")} of ${matches.toLocaleString("en")} models`;
  byId("more").hidden = matches <= limit;
}

// A link into a closed finding must open it.
function reveal(hash) {
  const target = hash && byId(hash.slice(1));
  if (!target) return;
  for (let box = target; box; box = box.parentElement.closest("details")) box.open = true;
  target.scrollIntoView();
}

byId("filters").addEventListener("input", () => {
  limit = page;
  filter();
});
byId("more").addEventListener("click", () => {
  limit += 5 * page;
  filter();
});
grid.addEventListener("click", (event) => reveal(event.target.closest("a")?.hash));
filter();
reveal(location.hash);
