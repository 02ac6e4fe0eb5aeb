// The lines of runs and of groups of seeds, with their videos' points and their baselines.

const AXES = { steps: "env steps", iteration: "iteration", seconds: "seconds" };

// An offline run steps no env: it counts the recorded steps that it has learned from.
function stepsName() {
  const offline = runs.filter(isOffline).length;
  if (!offline) return AXES.steps;
  return offline === runs.length ? "dataset steps" : "env or dataset steps";
}

const axisName = () => (view.axis === "steps" ? stepsName() : AXES[view.axis]);
const runAxis = () => ({ name: axisName(), revision: view.axis });
const grid = (charts) => h("div", { className: "grid" }, charts);

function small(title, traces, { beneath, ceiling } = {}) {
  const properties = { className: "small", ariaLabel: title, axis: runAxis, ceiling };
  return h("div", { key: title }, h("h3", {}, title), chart(properties, traces), beneath);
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

// A line for each group that is shown: a run's own, or its seeds' median with their band.
function lines(points, value, what, { width = 1.5, dash, opacity } = {}) {
  return groups.flatMap(({ members, name, colour }) => {
    const present = members.filter((run) => !view.hidden.has(run.name));
    const curves = present.map((run) => curveOf(points(run), (point) => value(point, run))).filter(({ x }) => x.length);
    const line = ({ x, y }, label, style) => ({
      x,
      y,
      opacity,
      meta: { label: runs.length > 1 ? `${name}, ${label}` : label },
      hoverinfo: "skip",
      mode: x.length > 1 ? "lines" : "markers",
      marker: { color: colour },
      line: { color: colour, width, dash, ...style },
    });
    if (curves.length < 2) return curves.map((curve) => line(curve, what));
    const { x, y, low, high, tails } = bandOf(curves);
    const outline = {
      x: [...x, ...x.toReversed()],
      y: [...high, ...low.toReversed()],
      mode: "none",
      hoverinfo: "skip",
    };
    const beyond = { x: tails.flatMap((tail) => [...tail.x, null]), y: tails.flatMap((tail) => [...tail.y, null]) };
    const traces = [{ ...outline, fill: "toself", fillcolor: colour, opacity: dark.matches ? 0.25 : 0.18 }];
    if (tails.length) traces.push(line(beyond, `${what}, one seed`, { width: 1 }));
    traces.push(line({ x, y }, `${what}, median of ${curves.length} seeds`));
    return traces;
  });
}

// The videos that have a point on the main chart. With many runs, that is only each one's best and the selected one.
function markedVideos() {
  const marked = [];
  for (const run of shown()) {
    const onePool = runs.length > 1 || run.measure.onePool;
    for (const point of run.videos) {
      if (!Number.isFinite(run.measure.value(point))) continue;
      if (onePool && point.pool !== run.measure.pool) continue;
      if (runs.length <= 10 || point === bestVideo(run) || isSelected(run, point)) marked.push({ run, point });
    }
  }
  return marked;
}

const showsBothPools = () => runs.length === 1 && runs[0].measure.pool === "evaluation" && !runs[0].measure.onePool;

function headlineTraces() {
  const value = (point, run) => run.measure.value(point);
  const [only] = runs;
  const training = showsBothPools() ? lines((run) => run.training, value, "training", { width: 1, opacity: 0.8 }) : [];
  const what = runs.length > 1 ? only.measure.name : only.measure.pool;
  const videos = markedVideos();
  const playable = ({ run, point }) => ({
    label: `${runPrefix(run)}iteration ${number(point.iteration)}`,
    play: () => select(run, point),
  });
  return [
    ...baselineLines(only.measure.baselineKey),
    ...training,
    ...lines((run) => run[run.measure.pool], value, what, { width: 2.5 }),
    {
      x: videos.map(({ point }) => point[view.axis]),
      y: videos.map(({ run, point }) => value(point, run)),
      meta: { playable: (n) => playable(videos[n]) },
      mode: "markers",
      hoverinfo: "skip",
      cliponaxis: false,
      marker: {
        size: videos.length > 40 ? 8 : 13,
        opacity: 1,
        color: videos.map(({ run, point }) => (isSelected(run, point) ? themed("--text") : run.colour)),
        symbol: videos.map(({ point }) => (point.pool === "training" ? "diamond" : "circle")),
        line: { color: themed("--card"), width: videos.length > 40 ? 1 : 2 },
      },
    },
  ];
}

// The baselines that have this number. Each run plays scenarios of its own, so several runs give their median.
function baselinesOf(key) {
  const names = unique(shown().flatMap((run) => Object.keys(run.baselines)));
  return names.flatMap((name, place) => {
    const series = shown()
      .map((run) => run.baselines[name]?.[key])
      .filter((points) => points?.length);
    if (!series.length) return [];
    const value = median(series.map((points) => points.at(-1).value));
    const points = series.length === 1 ? series[0] : [{ value }];
    return [{ name, value, points, colour: colourAt(colourNumbers.size + place) }];
  });
}

// A baseline's line spans the runs, and steps wherever it was played again with another result.
function baselineLines(key) {
  const end = Math.max(...finite(shown().map(({ last }) => last[view.axis])));
  return baselinesOf(key).map(({ name, value, points, colour }) => ({
    x: [0, ...points.slice(1).map((point) => point[view.axis]), end],
    y: [...points.map((point) => point.value), value],
    meta: { label: `baseline ${name}` },
    mode: "lines",
    hoverinfo: "skip",
    line: { color: colour, width: 1.5, dash: "dash", shape: "hv" },
  }));
}

function baselineLegend(key) {
  const entries = baselinesOf(key).map(({ name, value, colour }) =>
    h("span", {}, h("span", { className: "dashes", style: `color: ${colour}` }), `${name} ${number(value)}`),
  );
  return entries.length > 0 && h("div", { className: "legend baselines" }, entries);
}
