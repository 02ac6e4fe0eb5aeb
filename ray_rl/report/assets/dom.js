// Elements, and numbers as text. Whatever came from a run is put on the page as text, never as markup.

const $ = (selector) => document.querySelector(selector);
const unique = (items) => [...new Set(items)];
const themed = (name) => getComputedStyle(document.body).getPropertyValue(name);
const dark = matchMedia("(prefers-color-scheme: dark)");
const phone = matchMedia("(max-width: 760px), (pointer: coarse)");

// JSON cannot hold a symbol, so nothing in a run's data can pass for a description.
const DESCRIPTION = Symbol();

// A description of an element. `key` tells siblings apart, and an element that is `own` draws its own content.
const h = (tag, properties, ...children) => ({ tag, properties, children, [DESCRIPTION]: true });

// Make the parent's children match their descriptions. Elements are kept, and with them the focus, the scroll
// position and a playing video.
function patch(parent, described) {
  const wanted = described
    .flat(Infinity)
    .filter((each) => each || each === 0)
    .map((each) => (each[DESCRIPTION] ? each : String(each)));
  const counts = new Map();
  const keys = wanted.map(({ tag, properties }) => {
    const key = `${tag} ${properties?.key ?? properties?.id}`;
    counts.set(key, (counts.get(key) ?? 0) + 1);
    return `${key} ${counts.get(key)}`;
  });
  const present = new Map([...parent.childNodes].map((node) => [node.key, node]));
  const kept = new Set(keys);
  for (const [key, node] of present) {
    if (!kept.has(key)) node.remove();
  }
  let next = parent.firstChild;
  wanted.forEach((each, place) => {
    const node = present.get(keys[place]) ?? newNode(each);
    node.key = keys[place];
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (each.tag) update(node, each);
    else if (node.data !== String(each)) node.data = each;
  });
}

function newNode({ tag }) {
  return tag ? document.createElement(tag) : document.createTextNode("");
}

function update(node, { properties: { key, own, ...properties }, children }) {
  if (!own) patch(node, children);
  for (const [name, value] of Object.entries(properties)) {
    if (node.given?.[name] === value && !["value", "checked"].includes(name)) continue;
    if (name.includes("-")) node.setAttribute(name, value);
    else if (node[name] !== value) node[name] = value;
  }
  node.given = properties;
}

// A button that cannot be used keeps the focus, which a disabled one would lose.
function button(label, onclick, properties) {
  return h("button", { onclick: onclick || null, ariaDisabled: !onclick, ...properties }, label);
}

function choice(label, options, value, choose) {
  const onchange = (event) => choose(event.target.value);
  return h(
    "select",
    { key: label, ariaLabel: label, onchange, value: String(value) },
    options.map(([each, text]) => h("option", { key: each, value: String(each) }, text)),
  );
}

const swatch = (colour) => h("span", { className: "swatch", style: `background: ${colour}` });

function table(header, rows) {
  const row = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h(tag, {}, cell)),
    );
  return h(
    "table",
    {},
    row("th", header),
    rows.map((cells) => row("td", cells)),
  );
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
