// The top of a page of runs: their state, and a single run's figures.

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

function staleView({ stale, evaluation }) {
  if (!stale) return null;
  const last = evaluation.at(-1);
  const scores = last ? `Evaluation's scores are stale, from iteration ${number(last.iteration)}` : "There is no score";
  return h("p", { id: "stale", className: "over" }, `${scores}: the cluster had no room for an evaluation runner.`);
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
    staleView(runs[0]),
    stop.share !== null && h("progress", { max: 1, value: stop.share, ariaLabel: "Progress toward stop" }),
    note(
      stop.conditions.length ? `Stop: ${stop.conditions.map(condition).join(", or ")}.` : "It has no stop condition.",
      left,
    ),
  );
}

function figuresOf(run) {
  const { measure, ended, best, last } = run;
  const when = stateOf(run) === "running" ? "Latest" : "Final";
  const pool = measure.onePool ? "" : measure.pool;
  const scores = run.final[measure.pool].length;
  return [
    [`${when} ${pool} ${measure.name}${scores > 1 ? ` (last ${scores})` : ""}`, number(ended)],
    ...Object.entries(finalCosts(run).costs ?? {}).map(([key, { value, limit }]) => [
      `${when} ${key} (limit ${number(limit)})`,
      h("span", { className: value > limit && endedOver(run) ? "over" : "" }, number(value)),
    ]),
    [run.limits ? "Peak within the limits" : "Peak", number(best)],
    [capital(stepsName()), number(last.steps)],
    ["Iterations", number(last.iteration)],
    ["Time", duration(last.seconds)],
    ["Steps a second", number(Math.round(last.steps / last.seconds))],
  ];
}

// What `load_policy` takes from the run's folder.
function checkpointView() {
  if (runs.length > 1 || !runs[0].checkpoint) return null;
  const { name, iteration, reason, limits } = runs[0].checkpoint;
  return h(
    "p",
    { id: "checkpoint" },
    "This folder's policy is ",
    h("b", {}, `checkpoints/${name}`),
    `, from iteration ${number(iteration)}. `,
    reason && `It is ${reason}.`,
    limits && [" ", policyIsOver(runs[0]) ? h("b", { className: "over" }, `${limits}.`) : `${limits}.`],
  );
}

// Runs on other tasks, or with another measure, have a ranking and a chart of their own.
function kindsView() {
  if (kinds.size < 2 || addressed("run")) return null;
  const links = [...kinds].map(([kind, members]) =>
    h(
      "a",
      { key: kind, href: addressOf({ kind }), ariaCurrent: String(members.includes(runs[0])) },
      kind,
      h("span", { className: "note" }, statesText(members)),
    ),
  );
  return h("nav", { id: "kinds", ariaLabel: "Runs that can be ranked against each other" }, links);
}

function headerView() {
  const figures = runs.length > 1 ? [] : figuresOf(runs[0]);
  const shared = sharedSettings();
  const subtitle = ["algorithm", "env", "input", "framework"]
    .map((name) => shared.get(name) ?? UNSET)
    .filter((text) => text !== UNSET);
  const isOneOfMany = runs.length === 1 && allRuns.length > 1;
  const hasWayBack = (isOneOfMany && addressed("run")) || (live && location.search);
  return h(
    "header",
    {},
    hasWayBack && h("a", { href: live ? "." : addressOf({ kind: kindOf(runs[0]) }) }, "← All runs"),
    kindsView(),
    h("h1", {}, isOneOfMany ? runs[0].name : view.title),
    h("p", { id: "subtitle" }, subtitle.join(" · ")),
    statusView(),
    h(
      "dl",
      { id: "figures" },
      figures.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
    ),
    checkpointView(),
  );
}
