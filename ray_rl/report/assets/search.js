// The page of a search. Its `runs` are those of the leading trials and of the defaults.

const search = JSON.parse($("#data").textContent);

function confirmationView() {
  const { confirmation } = search;
  if (!confirmation) return null;
  const { contestants, scenarios } = confirmation;
  const [{ name: metric }] = contestants[0].metrics;
  const rows = scenarios.map((label, place) => [
    label,
    ...contestants.map((each) => number(metricOf(each, metric).values[place])),
  ]);
  return section(
    "confirmation",
    `On new seeds: ${metric}`,
    metricView(confirmation, metric, { isMain: true }),
    scrolling(table(["Seed", ...contestants.map(({ name }) => name)], rows)),
    confirmation.notes.map((text) => note(text)),
  );
}

function trialsView() {
  const searched = unique(search.trials.flatMap(({ settings }) => Object.keys(settings)));
  const row = ({ name, page, score, state, reason, steps, seconds, settings }) => [
    [
      swatch(runs.find((run) => run.name === name)?.colour ?? "none"),
      page ? h("a", { href: page }, name) : name,
      name === search.winner && h("b", {}, " winner"),
      name === search.defaults && h("b", {}, " defaults"),
    ],
    number(score),
    reason ? h("details", {}, h("summary", {}, state), h("pre", {}, reason)) : state,
    number(steps),
    duration(seconds),
    ...searched.map((each) => (settings[each] ?? UNSET).replace(/^null$/, "default")),
  ];
  return section(
    "trials",
    "Trials",
    scrolling(table(["Trial", "Score", "State", "Steps", "Time", ...searched], search.trials.map(row))),
    note(
      `Score is ${search.metric}. The trials were ranked on it, so the leaders' scores are likely to be too good.`,
      runs.length > 0 && " Those with a colour are drawn below.",
    ),
  );
}

function sections() {
  const count = `${number(search.trials.length)} ${search.trials.length === 1 ? "trial" : "trials"}`;
  return [
    h("header", {}, h("h1", {}, search.title), h("p", { id: "subtitle" }, count)),
    verdictsView([search.verdict], search.notes),
    confirmationView(),
    search.best_settings && section("best", "best.yaml", h("pre", {}, search.best_settings)),
    trialsView(),
    runs.length > 0 && learningView(),
    tooltipView(),
  ];
}

UNTOUCHED.axis = "seconds"; // trials are given equal time
start(search.runs);
