// The page's sections, and following live runs.

const TIMERS = ["env", "acting", "waiting", "learning", "evaluation", "other"];
const POLL_MS = 1000;
const PATIENCE_MS = 30000;

const section = (id, title, ...content) => h("section", { id }, h("h2", {}, title), content);
const grid = (charts) => h("div", { className: "grid" }, charts);
const withRun = (cells) => (runs.length > 1 ? cells : cells.slice(1));
const sharedSettings = () =>
  Object.keys(runs[0].settings)
    .filter((name) => name !== "run_dir" && !differing.includes(name))
    .sort();

function lastWrote() {
  const written = Math.max(...runs.map(({ status }) => status.written));
  const ago = duration(Math.max(Date.now() / 1000 - written, 0));
  return `Last wrote ${ago} ago, at ${new Date(1000 * written).toLocaleString()}.`;
}

function freshness() {
  if (!view.connected) return "ray-rl watch is not answering, so this may be out of date.";
  const anyRunning = runs.some((run) => stateOf(run) === "running");
  return anyRunning && !live && "Reload for newer results, or follow them with ray-rl watch.";
}

// A failed run's reason is its error, which is shown apart.
function whyEnded(state, { reason }) {
  if (state === "killed") return "Its process is gone, or has stopped writing. ";
  if (state === "failed" || !reason) return null;
  return `${reason.replace(/^(it|a) /, capital)}. `;
}

function statusView() {
  const badge = (state, text) => h("span", { key: state, className: `state ${state.replace(" ", "-")}` }, text);
  const when = h("span", { className: "note" }, h("span", { id: "wrote" }, lastWrote()), " ", freshness());
  if (runs.length > 1) {
    const badges = [...Map.groupBy(runs, stateOf)].map(([state, each]) => badge(state, `${each.length} ${state}`));
    return h("div", { id: "status" }, h("p", {}, badges, when));
  }
  const { status, stop } = runs[0];
  const state = stateOf(runs[0]);
  const condition = ({ key, value, limit }) => `${key} ${number(value)} of ${number(limit)}`;
  const atMost = stop.conditions.some(({ share }) => share === null) ? "At most" : "About";
  const left = state === "running" && stop.seconds_left !== null && ` ${atMost} ${duration(stop.seconds_left)} left.`;
  return h(
    "div",
    { id: "status" },
    h("p", {}, h("span", { role: "status" }, badge(state, capital(state))), whyEnded(state, status), when),
    state === "failed" && h("pre", {}, status.reason),
    stop.share !== null && h("progress", { max: 1, value: stop.share, ariaLabel: "Progress toward stop" }),
    h(
      "p",
      { className: "note" },
      stop.conditions.length ? `Stop: ${stop.conditions.map(condition).join(", or ")}.` : "It has no stop condition.",
      left,
    ),
  );
}

function figuresOf(run) {
  const { measure, ended, best, last } = run;
  const when = stateOf(run) === "running" ? "Latest" : "Final";
  const pool = measure.onePool ? "" : measure.pool;
  return [
    [`${when} ${pool} ${measure.name}`, number(ended)],
    ["Best", number(best)],
    ["Env steps", number(last.steps)],
    ["Iterations", number(last.iteration)],
    ["Time", duration(last.seconds)],
    ["Steps a second", number(Math.round(last.steps / last.seconds))],
  ];
}

function headerView() {
  const figures = runs.length > 1 ? [] : figuresOf(runs[0]);
  const kind = ["algorithm", "env", "framework"]
    .filter((name) => sharedSettings().includes(name))
    .map((name) => runs[0].settings[name])
    .filter((text) => text !== "null");
  return h(
    "header",
    {},
    (runs.length < allRuns.length || (live && location.search)) && h("a", { href: live ? "." : "#" }, "← All runs"),
    h("h1", {}, runs.length < allRuns.length ? runs[0].name : view.title),
    h("p", { id: "subtitle" }, kind.join(" · ")),
    statusView(),
    h(
      "dl",
      { id: "figures" },
      figures.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
    ),
  );
}

function learningView() {
  const [{ measure }] = runs;
  const filmed = runs.flatMap(({ videos }) => videos);
  const hasFrozen = (point) => Object.keys(point.learners).length < Object.keys(point.policies).length;
  const key = [
    measure.note,
    runs.every((run) => run.best === null) && "No episode has ended yet.",
    runs.some((run) => !run.self_play && run.training.some(hasFrozen)) && "Frozen policies' returns are left out.",
    runs.length === 1 &&
      measure.pool === "evaluation" &&
      !measure.onePool &&
      "The bold line is evaluation, and the thin one training.",
    runs.every((run) => !run.evaluation.length) &&
      !measure.offline &&
      "There is no evaluation, so this is measured while exploring.",
    groups.length < runs.length &&
      "A line is the median of a group's seeds, and its band their range, for as long as all of them ran.",
    filmed.length
      ? "Choose a point to play its video."
      : "No videos: set evaluation_interval and evaluation_config.record_env.",
    runs.length === 1 && filmed.some(({ pool }) => pool === "training") && "A diamond is a training episode.",
    !phone.matches && "Drag to zoom, and double-click to go back.",
  ]
    .filter(Boolean)
    .join(" ");
  const set = (change) => {
    Object.assign(view, change);
    render();
  };
  const axes = Object.entries({ steps: "Env steps", iteration: "Iterations", seconds: "Seconds" });
  const slider = {
    type: "range",
    min: 0,
    max: 0.3,
    step: 0.02,
    value: String(view.smoothing),
    oninput: ({ target }) => set({ smoothing: +target.value }),
  };
  const title = unique(runs.map((run) => run.measure.label)).join(", or ");
  const missing = `The charts need ${$("#library").getAttribute("src")}, which is missing from this page's folder. ray-rl report puts it back.`;
  return h(
    "section",
    { id: "learning" },
    h(
      "div",
      { className: "heading" },
      h("h2", {}, title),
      window.Plotly &&
        h(
          "div",
          { className: "controls" },
          h("label", { className: "note" }, "Smoothing ", h("input", slider)),
          h(
            "div",
            { id: "axis", role: "group", ariaLabel: "Horizontal axis" },
            axes.map(([axis, label]) => button(label, () => set({ axis }), { ariaPressed: axis === view.axis })),
          ),
        ),
    ),
    h(
      "div",
      { className: "split" },
      window.Plotly
        ? h(
            "div",
            { className: "plot" },
            chart({ id: "curve", ariaLabel: title }, headlineTraces),
            h("p", { className: "note", id: "key" }, key),
          )
        : h("div", {}, h("p", { role: "alert" }, missing), videoList()),
      playerView(),
    ),
  );
}

function videoList() {
  const rows = shown().flatMap((run) =>
    run.videos.map((point) =>
      withRun([
        run.name,
        number(point.iteration),
        point.pool,
        number(run.measure.value(point)),
        button("Play", () => select(run, point)),
      ]),
    ),
  );
  return (
    rows.length > 0 &&
    h("div", { id: "videos", className: "scroll" }, table(withRun(["Run", "Iteration", "Of", "Score", "Video"]), rows))
  );
}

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
      h(
        "div",
        { className: "scroll" },
        table(withRun(["Run", "Against", "Won", "Drawn", "Lost", "Elo lead"]), rows.map(withRun)),
      ),
      window.Plotly && grid(charts),
      h(
        "p",
        { className: "note" },
        "The table has the latest evaluation. A solid line is the share of games won, and a dotted one the share lost.",
      ),
    )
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
      if (telling) losses.push(training(policies.length > 1 ? `${policy}: ${key}` : key, value));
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
    h("p", { className: "note" }, `Actors replaced: ${total || "none"}.`),
    total > 0 &&
      h("div", { className: "scroll" }, table(withRun(["Run", "Iteration", "After", "Worker", "Actors"]), rows)),
  );
}

function settingsView() {
  const value = (name) => {
    const text = runs[0].settings[name];
    return [
      text === "null" ? "not set" : text,
      runs.every((run) => run.defaulted.includes(name)) && h("span", { className: "note" }, " (default)"),
    ];
  };
  return section(
    "settings",
    "Settings",
    table(
      [runs.length > 1 ? "Shared by all the runs" : "Setting", "Value"],
      sharedSettings().map((name) => [name, value(name)]),
    ),
  );
}

function sections() {
  if (!runs.length) return [h("h1", {}, "No runs yet"), h("p", {}, "They will appear here as they start.")];
  return [
    headerView(),
    comparisonView(),
    learningView(),
    gamesView(),
    firstAndBestView(),
    window.Plotly && diagnosticsViews(),
    timeView(),
    restartsView(),
    settingsView(),
    h("div", { id: "tooltip", own: true, hidden: true }),
  ];
}

function render() {
  const focused = document.activeElement;
  settleSelection();
  document.title = view.title;
  patch($("main"), sections());
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true }); // its row has moved
  if (window.Plotly) drawCharts();
  drawTrace();
  moveCursor();
}

async function follow(known) {
  const wasConnected = view.connected;
  let news = null;
  try {
    const response = await fetch(`runs.json${location.search}`, {
      cache: "no-cache",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    view.connected = response.ok;
    if (response.ok && response.headers.get("ETag") !== known) {
      news = await response.json();
      known = response.headers.get("ETag");
    }
  } catch {
    view.connected = false;
  }
  const began = performance.now();
  try {
    if (news) {
      view.title = news.title;
      load(news.runs);
    }
    if (news || view.connected !== wasConnected) render();
  } finally {
    setTimeout(follow, Math.max(POLL_MS, 5 * (performance.now() - began)), known);
  }
}

const reload = () => {
  load(allRuns);
  render();
};
dark.onchange = reload;
phone.onchange = reload;
onhashchange = () => {
  reload();
  scrollTo(0, 0);
};
onresize = drawTrace;
allRuns = JSON.parse($("#data").textContent);
reload();
setInterval(() => $("#wrote") && patch($("#wrote"), [lastWrote()]), 1000);
if (live) follow();
