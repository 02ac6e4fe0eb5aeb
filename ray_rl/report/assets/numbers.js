// Summing up numbers, and numbers as text.

const mean = (values) => (values.length ? values.reduce((a, b) => a + b) / values.length : null);
const finite = (values) => values.filter(Number.isFinite);

function median(values) {
  if (!values.length) return null;
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

// The item whose value is highest, or null if none has one. Of equals, the last wins.
function highest(items, value) {
  let best = null;
  for (const item of items) {
    if (Number.isFinite(value(item)) && (!best || value(item) >= value(best))) best = item;
  }
  return best;
}

const LARGE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });

function number(value) {
  if (!Number.isFinite(value)) return "–";
  const format = Math.abs(value) >= 1000 ? LARGE : SMALL;
  return format.format(value + 0); // adding 0 turns -0 into 0
}

const percent = (share) => (Number.isFinite(share) ? `${Math.round(100 * share)}%` : "–");
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

const UNITS = [
  [86400, "days"],
  [3600, "h"],
  [60, "min"],
];

function duration(seconds) {
  if (!Number.isFinite(seconds)) return "–";
  const [size, unit] = UNITS.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  const amount = seconds / size;
  return `${amount.toFixed(amount < 10 ? 1 : 0)} ${unit}`;
}
