// Elements and their colours. Whatever came from a run is put on the page as text, never as markup.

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
    else if (!node.given || node[name] !== value) node[name] = value; // a video's tabIndex reads 0 before it is set
  }
  node.given = properties;
}

// A button that cannot be used keeps the focus, which a disabled one would lose.
function button(label, onclick, properties) {
  return h("button", { onclick: onclick || null, ariaDisabled: !onclick, ...properties }, label);
}

// After Back, a browser would put its own memory of a control in place of what the page has set.
const NOT_RESTORED = { autocomplete: "off" };

function choice(label, options, value, choose) {
  const onchange = (event) => choose(event.target.value);
  return h(
    "select",
    { key: label, ariaLabel: label, onchange, value: String(value), ...NOT_RESTORED },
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

const section = (id, title, ...content) => h("section", { id }, h("h2", {}, title), content);
const note = (...content) => h("p", { className: "note" }, content);
const scrolling = (content) => h("div", { className: "scroll" }, content);

const LIGHT = ["#1f6fd6", "#c2610a", "#1a8652", "#cc3350", "#7d55cf", "#0b8494", "#8f7000", "#bb3f92"];
const DARK = ["#66abff", "#ffa552", "#4fd195", "#ff7f92", "#b79cff", "#42d0e0", "#e3c13d", "#f58fd0"];

// Beyond the palette, hues are spread by the golden angle, at a lightness that stands out from the card.
function colourAt(place) {
  const palette = dark.matches ? DARK : LIGHT;
  if (place in palette) return palette[place];
  const hue = Math.round((place * 137.5) % 360);
  if (dark.matches) return `hsl(${hue}, 70%, 72%)`;
  const isBright = hue > 30 && hue < 200;
  return `hsl(${hue}, 70%, ${isBright ? 30 : 45}%)`;
}
