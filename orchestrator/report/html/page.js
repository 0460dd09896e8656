"use strict";

for (const button of document.querySelectorAll("[data-copy]")) {
  const originalLabel = button.textContent;
  button.addEventListener("click", () => {
    // Unlike navigator.clipboard, this also works on a page that is served over plain HTTP.
    document.addEventListener("copy", (event) => {
      event.clipboardData.setData("text/plain", button.dataset.copy);
      event.preventDefault();
    }, { once: true });
    button.textContent = document.execCommand("copy") ? "Copied" : "Copy failed";
    setTimeout(() => { button.textContent = originalLabel; }, 1500);
  });
}

// The DOM contains only the current page of rows, so that a run of any size loads quickly.
const PAGE_SIZE = 25;
const getElement = (id) => document.getElementById(id);
const { columns, rows } = JSON.parse(getElement("trial-data").textContent);
const table = getElement("trial-table");
const [statusColumn, errorColumn] = ["status", "error"].map((name) => columns.indexOf(name));
const isEmpty = (value) => value === null || value === "";
const visibleColumns = [...columns.keys()].filter((column) => rows.some((row) => !isEmpty(row[column])));
const isTextColumn = columns.map((_, column) => rows.some((row) => typeof row[column] === "string"));
const collator = new Intl.Collator(undefined, { numeric: true });
let filteredRows = rows;
let startIndex = 0;

function formatValue(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return value ?? "";
  return String(Number(value.toPrecision(5)));
}

function renderRows() {
  table.tBodies[0].replaceChildren(...filteredRows.slice(startIndex, startIndex + PAGE_SIZE).map((row) => {
    const rowElement = document.createElement("tr");
    rowElement.className = row[statusColumn];
    for (const column of visibleColumns) {
      const cell = rowElement.insertCell();
      cell.textContent = formatValue(row[column]);
      cell.classList.toggle("text", isTextColumn[column]);
      cell.classList.toggle("error", column === errorColumn && !isEmpty(row[column]));
    }
    return rowElement;
  }));
  const endIndex = Math.min(startIndex + PAGE_SIZE, filteredRows.length);
  getElement("row-range").textContent = endIndex ? `${startIndex + 1} to ${endIndex} of ${filteredRows.length}` : "No trials";
  getElement("previous").disabled = startIndex === 0;
  getElement("next").disabled = endIndex === filteredRows.length;
}

function applyFilter() {
  const terms = getElement("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  filteredRows = rows.filter((row) => terms.every((term) => row.some((value) => String(value ?? "").toLowerCase().includes(term))));
  startIndex = 0;
  renderRows();
}

function sortByColumn(column, headerCell) {
  const sign = headerCell.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const cell of table.tHead.rows[0].cells) cell.removeAttribute("aria-sort");
  headerCell.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  rows.sort((leftRow, rightRow) => {
    const [left, right] = [leftRow[column], rightRow[column]];
    if (isEmpty(left) || isEmpty(right)) return isEmpty(left) - isEmpty(right);
    if (typeof left !== typeof right) return typeof left === "number" ? -sign : sign;
    return sign * (typeof left === "number" ? left - right : collator.compare(left, right));
  });
  applyFilter();
}

const headerRow = table.tHead.insertRow();
for (const column of visibleColumns) {
  const headerCell = headerRow.appendChild(document.createElement("th"));
  headerCell.classList.toggle("text", isTextColumn[column]);
  const button = headerCell.appendChild(document.createElement("button"));
  button.textContent = columns[column];
  headerCell.addEventListener("click", () => sortByColumn(column, headerCell));
}
getElement("filter").addEventListener("input", applyFilter);
getElement("previous").addEventListener("click", () => { startIndex -= PAGE_SIZE; renderRows(); });
getElement("next").addEventListener("click", () => { startIndex += PAGE_SIZE; renderRows(); });
renderRows();
