// The runs, what they are measured by, their groups of seeds, and what the reader has chosen.

const live = "live" in document.body.dataset;
const view = {
  title: document.title,
  axis: "steps",
  smoothing: 0, // the share of a curve that each point averages over
  hidden: new Set(), // runs' names
  expanded: new Set(), // groups' keys
  sort: { column: "Final", descending: true },
  selected: null, // {run, point, clip, chosen}
  connected: true,
  checked: Date.now() / 1000, // when the runs' states were last known to hold
};
let allRuns = [];
let runs = []; // those that the address asks for
let groups = [];
let differing = []; // the names of the settings in which they differ

const LIGHT = ["#1f6fd6", "#c2610a", "#1a8652", "#cc3350", "#7d55cf", "#0b8494", "#8f7000", "#bb3f92"];
const DARK = ["#66abff", "#ffa552", "#4fd195", "#ff7f92", "#b79cff", "#42d0e0", "#e3c13d", "#f58fd0"];
const colourNumbers = new Map(); // by group, so that a new run changes no colour

// Beyond the palette, hues are spread by the golden angle, at a lightness that stands out from the card.
function colourAt(place) {
  const palette = dark.matches ? DARK : LIGHT;
  if (place in palette) return palette[place];
  const hue = Math.round((place * 137.5) % 360);
  if (dark.matches) return `hsl(${hue}, 70%, 72%)`;
  const isBright = hue > 30 && hue < 200;
  return `hsl(${hue}, 70%, ${isBright ? 30 : 45}%)`;
}

const mean = (values) => (values.length ? values.reduce((a, b) => a + b) / values.length : null);
const finite = (values) => values.filter(Number.isFinite);
const shown = () => runs.filter((run) => !view.hidden.has(run.name));
const runPrefix = (run) => (runs.length > 1 ? `${run.name}, ` : "");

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

function isZero(among) {
  const scores = finite(among.flatMap((run) => [...run.training, ...run.evaluation].map((point) => point.score)));
  return scores.length > 0 && scores.every((score) => Math.abs(score) < 1e-9);
}

// A zero-sum game's return is flat, so it is shown by one side's return or, with one policy, by its length.
function measureOf(run, allZero) {
  const pool = run.evaluation.length ? "evaluation" : "training";
  const measure = (name, value, note = "") => ({ pool, name, value, note, label: `${capital(pool)} ${name}` });
  if (run.self_play) {
    const label = pool === "training" ? "Elo against its past selves" : "Share of points against the opponents";
    return {
      ...measure(pool === "training" ? "Elo" : "share of points", (point) => point.score),
      label,
      onePool: true,
    };
  }
  if (pool === "training" && run.training.some((point) => "fit" in point)) {
    const note = "This is minus the loss on held-out episodes, so higher is better.";
    return {
      ...measure("held-out fit", (point) => point.fit, note),
      label: "Fit to the held-out episodes",
      onePool: true,
      offline: true,
    };
  }
  const policies = Object.keys(run.training.at(-1)?.policies ?? {});
  const side = policies.find((name) => run.training.some((point) => point.policies[name]));
  if (side !== undefined && isZero([run])) {
    return measure(
      `return of ${side}`,
      (point) => point.policies?.[side],
      "The agents' returns add up to 0, so this shows one side's.",
    );
  }
  if (!(allZero && run.multi_agent)) return measure("return", (point) => point.score);
  return measure(
    "episode length",
    (point) => point.length,
    "The agents' returns add up to 0, so this shows the episodes' length.",
  );
}

function load(data) {
  allRuns = data;
  const only = new URLSearchParams(location.hash.slice(1)).get("run");
  runs = data.some((run) => run.name === only) ? data.filter((run) => run.name === only) : data;
  const allZero = isZero(runs);
  for (const run of runs) {
    run.measure = measureOf(run, allZero);
    const { pool, value } = run.measure;
    const best = highest(run[pool], value);
    run.ended = mean(finite(run.final[pool].map(value)));
    run.best = best && value(best);
    run.last = run.training.at(-1) ?? {};
  }
  const names = unique(runs.flatMap((run) => Object.keys(run.settings)))
    .filter((name) => name !== "run_dir")
    .sort();
  const lacking = (name) => runs.filter((run) => !(name in run.settings)).length;
  differing = names
    .filter((name) => unique(runs.map((run) => run.settings[name] ?? "null")).length > 1)
    .sort((a, b) => lacking(a) - lacking(b)); // one algorithm's own come last
  const keyOf = (run) =>
    JSON.stringify(names.filter((name) => name !== "seed").map((name) => run.settings[name] ?? "null"));
  groups = [...Map.groupBy(runs, keyOf).values()].map(groupOf);
}

function groupOf(members) {
  const key = members[0].name;
  if (!colourNumbers.has(key)) colourNumbers.set(key, colourNumbers.size);
  // What only follows from another setting, such as an algorithm's defaults, says nothing new.
  const settings = members[0].settings;
  const own = differing.filter((name) => name !== "seed" && name in settings && !members[0].defaulted.includes(name));
  const parts = own.slice(0, 3).map((name) => `${name}=${settings[name]}`);
  if (own.length > 3) parts.push(`… (as ${key})`);
  const label = parts.join(", ") || "All seeds";
  const group = { key, members, name: members.length > 1 ? label : key, colour: colourAt(colourNumbers.get(key)) };
  for (const run of members) run.colour = group.colour;
  return group;
}

// A page from disk may be opened long after its run was killed. A `snapshot`, which the run never renews, cannot tell.
function stateOf({ status, snapshot }) {
  const expired = status.state === "running" && !live && view.checked > status.expires;
  if (!expired) return status.state;
  return snapshot ? "was running" : "killed";
}

// A curve as {x, y}, without its gaps. Smoothing averages over as many points on each side, so it adds no lag.
function curveOf(points, value) {
  const known = points.filter((point) => Number.isFinite(value(point)));
  const values = known.map(value);
  const reach = Math.ceil((view.smoothing * known.length) / 2);
  const y = values.map((_, place) => {
    const side = Math.min(reach, place, values.length - 1 - place);
    return mean(values.slice(place - side, place + side + 1));
  });
  return { x: known.map((point) => point[view.axis]), y };
}

function heightAt({ x, y }, at) {
  const after = x.findIndex((each) => each >= at);
  if (after < 1) return y.at(after);
  const before = after - 1;
  return y[before] + ((y[after] - y[before]) * (at - x[before])) / (x[after] - x[before]);
}

// The seeds' median and range, only where every seed has a value: further on, it would show just those that lasted.
function bandOf(curves) {
  const from = Math.max(...curves.map(({ x }) => x[0]));
  const to = Math.min(...curves.map(({ x }) => x.at(-1)));
  const within = unique(curves.flatMap(({ x }) => x))
    .filter((at) => at >= from && at <= to)
    .sort((a, b) => a - b);
  const stride = Math.ceil(within.length / Math.max(...curves.map(({ x }) => x.length)));
  const x = within.filter((at, place) => place % stride === 0 || at === to);
  const heights = x.map((at) => curves.map((curve) => heightAt(curve, at)));
  const y = heights.map(median);
  const low = heights.map((all) => Math.min(...all));
  const high = heights.map((all) => Math.max(...all));
  const tails = curves
    .filter((curve) => curve.x.at(-1) > to)
    .map((curve) => {
      const start = Math.max(to, curve.x[0]);
      const first = curve.x.findIndex((at) => at > to);
      return { x: [start, ...curve.x.slice(first)], y: [heightAt(curve, start), ...curve.y.slice(first)] };
    });
  return { x, y, low, high, tails };
}
