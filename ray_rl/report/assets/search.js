// The page of a search.

const LEADERS = 6; // trials whose scores are drawn, besides the winner's and the defaults'

const search = JSON.parse($("#data").textContent);
const scored = search.trials.filter(({ curve }) => curve.length > 0);
const drawnTrials = unique([
  ...[search.winner, search.defaults].flatMap((each) => scored.filter(({ name }) => name === each)),
  ...scored.slice(0, LEADERS),
]);

function trialColour(name) {
  const place = drawnTrials.findIndex((trial) => trial.name === name);
  return place < 0 ? "none" : colourAt(place);
}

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

function scoresView() {
  const label = (name) => (name === search.defaults ? `${name}, the defaults` : name);
  const traces = () =>
    drawnTrials.toReversed().map(({ name, curve }) => ({
      x: curve.map(([share]) => 100 * share),
      y: curve.map(([, score]) => score),
      meta: { label: label(name) },
      mode: "lines+markers",
      hoverinfo: "skip",
      marker: { color: trialColour(name), size: 8 },
      line: { color: trialColour(name), width: 2, dash: name === search.defaults ? "dash" : "solid" },
    }));
  const title = `The leading trials: ${search.metric}`;
  const axis = () => ({ name: "% of a trial's length", revision: "share" });
  if (!window.Plotly) return section("scores", title, missingLibraryView("Resuming the search puts it back."));
  return section(
    "scores",
    title,
    chart({ id: "curve", ariaLabel: title, axis }, traces),
    h(
      "div",
      { className: "legend" },
      drawnTrials.map(({ name }) => h("span", {}, swatch(trialColour(name)), label(name))),
    ),
    note("These scores ranked the trials. A line's last point is its score in the table. The defaults' is dashed."),
  );
}

function trialsView() {
  const searched = unique(search.trials.flatMap(({ settings }) => Object.keys(settings)));
  const row = ({ name, page, score, state, reason, steps, seconds, settings }) => [
    [
      swatch(trialColour(name)),
      page ? h("a", { href: page }, name) : name,
      name === search.winner && h("b", {}, name === search.kept ? " winner" : " challenger"),
      name === search.defaults && h("b", {}, " defaults"),
    ],
    number(score),
    reason ? h("details", {}, h("summary", {}, state), h("pre", {}, reason)) : state,
    number(steps),
    duration(seconds),
    ...searched.map((each) => (settings[each] ?? "null").replace(/^null$/, "default")),
  ];
  return section(
    "trials",
    "Trials",
    scrolling(table(["Trial", "Score", "State", "Steps", "Time", ...searched], search.trials.map(row))),
    note(
      `Score is ${search.metric}. The trials were ranked on it, so the leaders' scores are likely to be too good.`,
      drawnTrials.length > 0 && " Those with a colour are drawn above.",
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
    drawnTrials.length > 0 && scoresView(),
    trialsView(),
    tooltipView(),
  ];
}

function showSearch() {
  patch($("main"), sections());
  if (window.Plotly) drawCharts();
}

dark.onchange = showSearch;
phone.onchange = showSearch;
showSearch();
