// The sections beneath the main curve: games, metrics, losses, time, restarts and settings.

const TIMERS = ["env", "acting", "waiting", "learning", "evaluation", "other"];

function gamesView() {
  const rows = shown().flatMap((run) =>
    Object.entries(run.evaluation.at(-1)?.opponents ?? {}).map(([name, record]) => [
      run.name,
      name,
      ...["win", "draw", "loss"].map((kind) => percent(record[`${kind}_rate`])),
      number(Math.round(record.elo)),
    ]),
  );
  const rate = (name, kind, dash) =>
    lines(
      (run) => run.evaluation,
      (point) => point.opponents?.[name]?.[`${kind}_rate`],
      `${kind} rate`,
      { dash },
    );
  const charts = unique(rows.map((row) => row[1])).map((name) =>
    small(`Against ${name}`, () => [...rate(name, "win"), ...rate(name, "loss", "dot")]),
  );
  if (runs.some((run) => run.self_play))
    charts.push(
      small("Elo against its past selves", () =>
        lines(
          (run) => run.training,
          (point) => point.elo,
          "Elo",
        ),
      ),
    );
  return (
    rows.length > 0 &&
    section(
      "games",
      "Who wins",
      scrolling(table(withRun(["Run", "Against", "Won", "Drawn", "Lost", "Elo lead"]), rows.map(withRun))),
      window.Plotly && grid(charts),
      note(
        "The table has the latest evaluation. A solid line is the share of games won, and a dotted one the share lost.",
      ),
    )
  );
}

// One run has a line for each pool. Several have only evaluation's, where there is one.
function metricChart(name, title) {
  const pools = ["training", "evaluation"].filter((pool) => runs.some((run) => run.metrics[name]?.[pool]));
  const line = (pool) =>
    lines(
      (run) => run.metrics[name]?.[pool] ?? [],
      (point) => point.value,
      pool,
      pool === "evaluation" ? { width: 2.5 } : { width: pools.length > 1 ? 1 : 1.5 },
    );
  const traces = () => [...baselineLines(name), ...(runs.length > 1 ? pools.slice(-1) : pools).flatMap(line)];
  return small(title, traces, { beneath: baselineLegend(name) });
}

function metricsView() {
  const costs = limitKeys().map(costMetric);
  const names = unique(runs.flatMap((run) => Object.keys(run.metrics))).filter((name) => !costs.includes(name));
  if (!names.length) return null;
  const titleOf = (name) => {
    const short = name.replace(/^env_runners\//, "");
    return names.includes(short) ? name : short;
  };
  const evaluated = runs.some((run) => Object.values(run.metrics).some((pools) => pools.evaluation));
  const leftOut = Math.max(...runs.map((run) => run.metrics_left_out));
  return section(
    "metrics",
    "Metrics",
    grid(names.map((name) => metricChart(name, titleOf(name)))),
    note(
      evaluated ? "A bold line is evaluation, and a thin one training." : "These are from training.",
      runs.some((run) => Object.keys(run.baselines).length) && " A dashed one is a baseline.",
      leftOut > 0 && ` TensorBoard has ${number(leftOut)} more.`,
    ),
  );
}

function diagnosticsViews() {
  const policies = unique(runs.flatMap(({ last }) => Object.keys(last.policies ?? {})));
  const training = (title, value) => small(title, () => lines((run) => run.training, value, title));
  const losses = [];
  for (const policy of policies) {
    for (const key of unique(runs.flatMap(({ last }) => Object.keys(last.learners?.[policy] ?? {})))) {
      const value = (point) => point.learners[policy]?.[key];
      const values = finite(runs.flatMap((run) => run.training.map(value)));
      const telling = !key.endsWith("_lifetime") && values.some((each) => key.endsWith("loss") || each !== values[0]);
      if (telling && !multiplierNames().includes(key))
        losses.push(training(policies.length > 1 ? `${policy}: ${key}` : key, value));
    }
  }
  return [
    policies.length > 1 &&
      section(
        "policies",
        "Return by policy",
        grid(policies.map((name) => training(name, (point) => point.policies[name]))),
      ),
    losses.length > 0 && section("losses", "Losses and diagnostics", grid(losses)),
  ];
}

function timeView() {
  const colour = (name) => (name === "other" ? themed("--faint") : colourAt(TIMERS.indexOf(name)));
  const seconds = (members, name) => mean(members.map(({ timers }) => timers[`${name}_s`] ?? 0));
  const total = (members) => TIMERS.reduce((sum, name) => sum + seconds(members, name), 0);
  const timed = groups.filter(({ members }) => total(members) > 0);
  const longest = Math.max(...timed.map(({ members }) => total(members)));
  const part = (members, name) =>
    h("div", {
      title: `${name}: ${duration(seconds(members, name))}`,
      style: `width: ${(100 * seconds(members, name)) / longest}%; background: ${colour(name)}`,
    });
  return (
    timed.length > 0 &&
    section(
      "time",
      "Where the time went",
      timed.map(({ members, name }) => [
        runs.length > 1 && h("h3", {}, name),
        h(
          "div",
          { className: "bar" },
          TIMERS.map((timer) => part(members, timer)),
        ),
      ]),
      h(
        "div",
        { className: "legend" },
        TIMERS.map((name) =>
          h("span", {}, swatch(colour(name)), `${name} ${percent(seconds(runs, name) / total(runs))}`),
        ),
      ),
    )
  );
}

function restartsView() {
  const rows = runs.flatMap((run) =>
    run.restarts.map((event) =>
      withRun([
        run.name,
        number(event.iteration),
        duration(event.seconds),
        event.kind.replace("_", " "),
        number(event.count),
      ]),
    ),
  );
  const total = runs.flatMap((run) => Object.values(run.restart_counts)).reduce((a, b) => a + b, 0);
  return section(
    "restarts",
    "Restarts",
    note(`Actors replaced: ${total || "none"}.`),
    total > 0 && scrolling(table(withRun(["Run", "Iteration", "After", "Worker", "Actors"]), rows)),
  );
}

// A run that could not start has worked out no defaults, so it has no say in what the others share.
function sharedSettings() {
  const started = runs.filter((run) => run.defaulted.length);
  const among = started.length ? started : runs;
  const isShared = ([name, text]) =>
    name !== "run_dir" && !varied.includes(name) && among.every((run) => run.settings[name] === text);
  return new Map(Object.entries(among[0].settings).filter(isShared));
}

// Where a setting that follows the task has got to, for each policy that learns.
function adaptedText(run, name) {
  const learners = Object.entries(run.last.learners).filter(([, metrics]) => name in metrics);
  const values = learners.map(
    ([policy, metrics]) => `${learners.length > 1 ? `${policy} ` : ""}${number(metrics[name])}`,
  );
  return `: ${values.join(", ")} ${stateOf(run) === "running" ? "now" : "at the end"}`;
}

function settingsView() {
  const value = (name, text) => [
    text === UNSET ? "not set" : text,
    runs.length === 1 && runs[0].adaptive.includes(name) && adaptedText(runs[0], name),
    runs.some((run) => run.defaulted.includes(name)) && h("span", { className: "note" }, " (default)"),
  ];
  const shared = sharedSettings();
  return section(
    "settings",
    "Settings",
    table(
      [runs.length > 1 ? "Shared by all the runs" : "Setting", "Value"],
      [...shared.keys()].sort().map((name) => [name, value(name, shared.get(name))]),
    ),
  );
}
