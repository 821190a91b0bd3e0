// One row in words: the box that follows the pointer, and the panel with a chosen row's breakdown.

const ROUNDING_ERROR = 1e-12; // A smaller share of a result is no part of it.

function valuesOf(table, row) {
  const lines = table.listed
    .filter((column) => column.text(row) !== "")
    .map((column) => {
      const title = column.isNumber ? String(column.values[row]) : ""; // Every digit, as in the CSV file.
      return element("tr", {}, element("th", { scope: "row" }, column.title), element("td", { title }, column.text(row)));
    });
  const values = element("table", { className: "values" }, element("tbody", {}, ...lines));
  if (table.isFeasible(row)) return [values];
  return [element("p", { className: "failed" }, `Infeasible: ${table.reason.text(row)}`), values];
}

/** A bar for each part of a result, the largest first. */
function breakdownOf({ title, parts }, row) {
  const size = (part) => part.values[row];
  const defined = parts.filter((part) => Number.isFinite(size(part)));
  const total = defined.reduce((sum, part) => sum + size(part), 0);
  const present = defined.filter((part) => Math.abs(size(part)) > ROUNDING_ERROR * total);
  if (!present.length) return [];
  const lines = present
    .sort((a, b) => size(b) - size(a))
    .map((part) => {
      const percent = (100 * size(part)) / total;
      const bar = element("i", { style: `width: ${Math.min(Math.max(percent, 0), 100)}%` });
      return element(
        "tr",
        {},
        element("th", { scope: "row" }, part.title.replace(`${title}.`, "")),
        element("td", { title: String(size(part)) }, part.text(row)),
        element("td", {}, `${Math.round(percent)}%`),
        element("td", { className: "share" }, bar),
      );
    });
  return [element("h3", {}, `The parts of ${title}`), element("table", { className: "parts" }, element("tbody", {}, ...lines))];
}

function showRow(panel, heading, table, row) {
  const breakdowns = table.isFeasible(row) ? table.breakdowns.flatMap((each) => breakdownOf(each, row)) : [];
  panel.replaceChildren(element("h3", {}, heading), ...valuesOf(table, row), ...breakdowns);
}

/** Beside the pointer, and inside the window. */
function showTooltip(tooltip, table, row, { clientX, clientY }) {
  const gap = 14;
  tooltip.replaceChildren(...valuesOf(table, row));
  tooltip.hidden = false;
  const { width, height } = tooltip.getBoundingClientRect();
  const left = clientX + gap + width < innerWidth ? clientX + gap : clientX - gap - width;
  tooltip.style.left = `${Math.max(left, 0)}px`;
  tooltip.style.top = `${Math.max(Math.min(clientY + gap, innerHeight - height - gap), 0)}px`;
}
