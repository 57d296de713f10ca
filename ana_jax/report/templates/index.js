"use strict";

const queryAll = (selector) => [...document.querySelectorAll(selector)];

/** Compares numbers by value and other strings by locale. Missing values sort last for either `sign`. */
function compareValues(a, b, sign) {
  if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
  return sign * (a - b || a.localeCompare(b));
}

/** Sorts the table rows and the gallery cards by the column of `header`. */
function sortByColumn(header) {
  const sign = header.ariaSort === "descending" ? 1 : -1;
  queryAll("th").forEach((other) => (other.ariaSort = null));
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const getValue = (row) => row.cells[header.cellIndex]?.dataset.value;
  const cards = new Map(queryAll(".gallery .card").map((card) => [card.dataset.member, card]));
  for (const row of queryAll("tbody tr").sort((a, b) => compareValues(getValue(a), getValue(b), sign))) {
    for (const element of [row, cards.get(row.dataset.member)]) element?.parentNode.append(element);
  }
}

function showFigures(name) {
  queryAll("button[data-figure]").forEach((button) => (button.ariaPressed = button.dataset.figure === name));
  queryAll("img[data-figure]").forEach((image) => (image.hidden = image.dataset.figure !== name));
}

queryAll("th").forEach((header) => header.addEventListener("click", () => sortByColumn(header)));
queryAll("button[data-figure]").forEach((button) => {
  button.addEventListener("click", () => showFigures(button.dataset.figure));
});
