// Costs against their limits: their charts, and which runs keep them.

const limitKeys = () => unique(runs.flatMap((run) => Object.keys(run.limits ?? {})));
const costMetric = (key) => `env_runners/${key}_mean`;
const multiplierNames = () => runs.flatMap((run) => Object.values(run.limits ?? {}).map((each) => each.multiplier));

// As with its score, where a run's costs ended up. A point or a run that has `excess` breaks a limit.
const finalCosts = (run) => run.final_costs?.[run.measure.pool] ?? {};
const endedOver = (run) => Boolean(finalCosts(run).excess);
const policyIsOver = (run) => Boolean(run.checkpoint?.breaks_limits);
const mostly = (among, holds) => 2 * among.filter(holds).length > among.length;

// Those that keep their limits or, if none does, those that come closest.
function keeping(items, excessOf) {
  const least = Math.min(...items.map((item) => excessOf(item) ?? 0));
  return items.filter((item) => (excessOf(item) ?? 0) === least);
}

// One for each different course of the limit, which steps wherever a resume has changed it.
function limitLines(key) {
  const end = Math.max(...finite(shown().map(({ last }) => last[view.axis])));
  const courses = new Map();
  for (const run of shown()) {
    const points = run.training.filter((point) => point.costs?.[key]);
    const limitAt = (place) => points[place]?.costs[key].limit;
    const changes = points.filter((_, place) => place === 0 || limitAt(place) !== limitAt(place - 1));
    const y = changes.map((point) => point.costs[key].limit);
    const x = changes.map((point, place) => (place ? point[view.axis] : 0));
    if (y.length) courses.set(String(y), { x: [...x, end], y: [...y, y.at(-1)] });
  }
  return [...courses.values()].map((course) => ({
    ...course,
    meta: { label: `limit of ${key}` },
    mode: "lines",
    hoverinfo: "skip",
    line: { color: themed("--bad"), width: 1.5, dash: "dash", shape: "hv" },
  }));
}

// An untrained policy may cost so much that the limit would be lost at the chart's foot. The later half is all shown.
function ceilingOf(key) {
  const later = (points) => points.slice(Math.floor(points.length / 2));
  const points = shown().flatMap((run) => [...later(run.training), ...later(run.evaluation)]);
  const costs = points.map((point) => point.costs?.[key]).filter(Boolean);
  const ceiling = Math.max(...costs.map(({ value, limit }) => Math.max(1.2 * value, 3 * limit)));
  return ceiling > 0 ? ceiling : undefined;
}

function costChart(key) {
  const pools = ["training", "evaluation"].filter((pool) => runs.some((run) => run[pool].some(({ costs }) => costs)));
  const line = (pool) =>
    lines(
      (run) => run[pool],
      (point) => point.costs?.[key]?.value,
      pool,
      { width: pool === pools.at(-1) ? 2.5 : 1 },
    );
  const traces = () => [
    ...baselineLines(costMetric(key)),
    ...(runs.length > 1 ? pools.slice(-1) : pools).flatMap(line),
    ...limitLines(key),
  ];
  const limits = unique(finite(shown().map((run) => run.limits?.[key]?.limit)));
  const dashes = h("span", { className: "dashes", style: "color: var(--bad)" });
  const legend = h("div", { className: "legend baselines" }, h("span", {}, dashes, `limit ${limits.map(number).join(", ")}`));
  return small(key, traces, { beneath: [legend, baselineLegend(costMetric(key))], ceiling: () => ceilingOf(key) });
}

function multiplierChart(key) {
  const value = (point, run) => Object.values(point.learners)[0]?.[run.limits?.[key]?.multiplier];
  return small(`Multiplier of ${key}`, () => lines((run) => run.training, value, "multiplier"));
}

function limitsView() {
  const keys = limitKeys();
  const evaluated = runs.some((run) => run.evaluation.length);
  return (
    keys.length > 0 &&
    section(
      "limits",
      "Costs and their limits",
      grid(keys.flatMap((key) => [costChart(key), multiplierChart(key)])),
      note(
        "A cost is the mean of an episode's sum. ",
        evaluated && runs.length === 1 && "A bold line is evaluation, and a thin one training. ",
        "Its multiplier is the reward that the policy gives up to save one unit of it.",
      ),
    )
  );
}
