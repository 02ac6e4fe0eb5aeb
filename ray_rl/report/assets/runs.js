// The runs, what they are measured by, which of them are alike, and their groups of seeds.

const live = "live" in document.body.dataset;
let allRuns = [];
let kinds = new Map(); // the runs that can be ranked against each other, by what they have in common
let runs = []; // those that the address asks for: one kind, or one run
let groups = [];
let varied = []; // the names of the settings that they were given differently
const colourNumbers = new Map(); // by group, so that a new run changes no colour

const UNSET = "null";
const given = (run, name) => (run.defaulted.includes(name) ? UNSET : (run.settings[name] ?? UNSET));
const isOffline = (run) => given(run, "input") !== UNSET;
const taskOf = (run) => [given(run, "env"), given(run, "input")].find((text) => text !== UNSET);
const addressed = (name) => new URLSearchParams(location.hash.slice(1)).get(name);
const addressOf = (parts) => `#${new URLSearchParams(parts)}`;
const shown = () => runs.filter((run) => !view.hidden.has(run.name));
const runPrefix = (run) => (runs.length > 1 ? `${run.name}, ` : "");

function isZero(among) {
  const scores = finite(among.flatMap((run) => [...run.training, ...run.evaluation].map((point) => point.score)));
  return scores.length > 0 && scores.every((score) => Math.abs(score) < 1e-9);
}

// A zero-sum game's return is flat, so it is shown by one side's return or, with one policy, by its length.
function measureOf(run, allZero) {
  const pool = run.evaluation.length ? "evaluation" : "training";
  const measure = (name, value, more) => ({ pool, name, value, label: `${capital(pool)} ${name}`, ...more });
  const score = (point) => point.score;
  if (run.self_play) {
    const label = pool === "training" ? "Elo against its past selves" : "Share of points against the opponents";
    return measure(pool === "training" ? "Elo" : "share of points", score, {
      label,
      onePool: true,
      baselineKey: "headline/score",
    });
  }
  if (pool === "training" && run.training.some((point) => "fit" in point)) {
    return measure("held-out fit", (point) => point.fit, {
      label: "Fit to the held-out episodes",
      note: "This is minus the loss on held-out episodes, so higher is better.",
      onePool: true,
      algorithm: run.settings.algorithm, // each has a loss of its own
    });
  }
  const policies = Object.keys(run.training.at(-1)?.policies ?? {});
  const side = policies.find((name) => run.training.some((point) => point.policies[name]));
  if (side !== undefined && isZero([run])) {
    return measure(`return of ${side}`, (point) => point.policies?.[side], {
      note: "The agents' returns add up to 0, so this shows one side's.",
      baselineKey: `headline/policies/${side}`,
    });
  }
  if (allZero && run.multi_agent) {
    return measure("episode length", (point) => point.length, {
      note: "The agents' returns add up to 0, so this shows the episodes' length.",
      baselineKey: "headline/length",
    });
  }
  return measure("return", score, {
    baselineKey: "headline/score",
    onePool: isOffline(run) && pool === "evaluation",
  });
}

// A run that has no score yet, or is still to be evaluated, takes the measure of the other runs on its task.
function measureAlike(alike) {
  const allZero = isZero(alike);
  for (const run of alike) run.measure = measureOf(run, allZero);
  const scored = alike.filter((run) => highest(run[run.measure.pool], run.measure.value));
  const settled = scored.filter((run) => run.evaluation.length || given(run, "evaluation_interval") === UNSET);
  const evaluated = settled.find((run) => run.evaluation.length);
  for (const run of alike.filter((each) => !settled.includes(each))) {
    const model = evaluated ?? (scored.includes(run) ? run : (scored[0] ?? run));
    run.measure = model.measure;
  }
}

function kindOf(run) {
  return [taskOf(run), run.measure.algorithm, run.measure.label].filter(Boolean).join(" · ");
}

function load(data) {
  allRuns = data;
  for (const alike of Map.groupBy(data, taskOf).values()) measureAlike(alike);
  for (const run of data) {
    const { pool, value } = run.measure;
    const best = highest(
      run[pool].filter((point) => !point.excess),
      value,
    );
    run.ended = mean(finite(run.final[pool].map(value)));
    run.best = best && value(best);
    run.last = run.training.at(-1) ?? {};
  }
  kinds = Map.groupBy(data, kindOf);
  const only = data.find((run) => run.name === addressed("run"));
  runs = only ? [only] : (kinds.get(addressed("kind")) ?? [...kinds.values()][0] ?? []);
  varied = variedIn(runs);
  const keyOf = (run) => JSON.stringify(varied.filter((name) => name !== "seed").map((name) => given(run, name)));
  groups = [...Map.groupBy(runs, keyOf).values()].map(groupOf);
}

// Algorithms have settings and defaults of their own, so a run is set only against those of its algorithm.
function variedIn(among) {
  const byAlgorithm = [...Map.groupBy(among, (run) => run.settings.algorithm).values()];
  const varies = (name) => (alike) => unique(alike.map((run) => given(run, name))).length > 1;
  const names = unique(among.flatMap((run) => Object.keys(run.settings)))
    .filter((name) => name !== "run_dir" && byAlgorithm.some(varies(name)))
    .sort();
  return byAlgorithm.length > 1 ? ["algorithm", ...names] : names;
}

function groupOf(members) {
  const [first] = members;
  const key = first.name;
  if (!colourNumbers.has(key)) colourNumbers.set(key, colourNumbers.size);
  const own = varied.filter((name) => name !== "seed" && name in first.settings);
  const parts = own
    .slice(0, 3)
    .map((name) => `${name}=${given(first, name) === UNSET ? "default" : given(first, name)}`);
  if (own.length > 3) parts.push(`… (as ${key})`);
  const label = parts.join(", ") || "All seeds";
  const group = { key, members, name: members.length > 1 ? label : key, colour: colourAt(colourNumbers.get(key)) };
  for (const run of members) run.colour = group.colour;
  return group;
}

// Its last scores are not those that it would have ended with. A run without a stop of its own ends when it is told to.
function endedEarly(run) {
  const state = stateOf(run);
  return ["failed", "killed"].includes(state) || (state === "stopped" && run.stop.conditions.length > 0);
}

// The runs that speak for these: those that did not end early, if there are any.
function lasting(among) {
  const whole = among.filter((run) => !endedEarly(run));
  return whole.length ? whole : among;
}

function leaderOf(among) {
  const eligible = keeping(lasting(among), (run) => finalCosts(run).excess);
  return highest(eligible, (run) => run.ended) ?? eligible[0];
}

const finalOf = (among) => median(finite(lasting(among).map((run) => run.ended)));
const mostlyEndedEarly = (among) => mostly(among, endedEarly);

// Of these runs, the best seed of the group that ranks first.
function winnerOf(among) {
  const present = groups.filter(({ members }) => members.some((run) => among.includes(run)));
  const whole = present.filter(({ members }) => !mostlyEndedEarly(members));
  const eligible = keeping(whole.length ? whole : present, ({ members }) => Number(mostly(members, endedOver)));
  const first = highest(eligible.toReversed(), ({ members }) => finalOf(members)) ?? present[0];
  return first && leaderOf(first.members.filter((run) => among.includes(run)));
}

// A page from disk may be opened long after its run was killed. A `snapshot`, which the run never renews, cannot tell.
function stateOf({ status, snapshot }) {
  const expired = ["starting", "running"].includes(status.state) && !live && view.checked > status.expires;
  if (!expired) return status.state;
  return snapshot ? `was ${status.state}` : "killed";
}
