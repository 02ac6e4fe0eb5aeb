// The page of a comparison of policies: the verdicts, each metric, and two contestants scenario by scenario.

const MOST_BARS = 400;
const MOST_SCENARIO_ROWS = 100;
const comparison = JSON.parse($("#data").textContent);
const metrics = unique(comparison.contestants.flatMap((each) => each.metrics.map(({ name }) => name)));
const headlines = comparison.differences.filter(({ metric }) => metric === "return");
const firstThatDiffers = headlines.findIndex(({ interval }) => interval.some(Boolean));
const chosen = { pair: Math.max(firstThatDiffers, 0), metric: "return" };

const placeOf = (name) => comparison.contestants.findIndex((each) => each.name === name);
const chosenPair = () =>
  [headlines[chosen.pair].first, headlines[chosen.pair].second].map((name) => comparison.contestants[placeOf(name)]);

// Each scenario in which both of the chosen pair have this metric, those in which they differ most first.
function gapsOf(metric) {
  const [first, second] = chosenPair().map((each) => metricOf(each, metric)?.values ?? []);
  return comparison.scenarios
    .map((label, place) => ({ label, place, values: [first[place], second[place]], gap: first[place] - second[place] }))
    .filter(({ values }) => values.every(Number.isFinite))
    .sort((a, b) => Math.abs(b.gap) - Math.abs(a.gap));
}

const filmed = () => gapsOf("return").filter(({ place }) => chosenPair().every(({ videos }) => place in videos));
const pairId = (place) => `pair-${chosen.pair}-${place}`;

function headerView() {
  const { env, scenarios, paired, contestants, estimatedFrom } = comparison;
  let played = `${number(scenarios.length)} ${scenarios.length === 1 ? "episode" : "episodes"}`;
  if (contestants.length > 1) played += paired ? " each, on the same scenarios" : " each, not paired";
  const subtitle = estimatedFrom || `${env} · ${played}`;
  return h("header", {}, h("h1", {}, document.title), h("p", { id: "subtitle" }, subtitle));
}

// The pair that the sections beneath it show.
function pairChoice() {
  const pairs = headlines.map(({ first, second }, place) => [place, `${first} against ${second}`]);
  const choose = (place) => {
    chosen.pair = Number(place);
    render();
  };
  return pairs.length > 1 && choice("Contestants", pairs, chosen.pair, choose);
}

// The differences in order of size. Of a great many, evenly spaced ones draw the same picture.
function gapTraces() {
  const [first, second] = chosenPair();
  const withVideos = new Set(filmed().map(({ place }) => place));
  const ordered = gapsOf(chosen.metric).sort((a, b) => b.gap - a.gap);
  const stride = Math.ceil(ordered.length / MOST_BARS);
  const bars = ordered
    .map((each, rank) => ({ ...each, rank }))
    .filter(({ rank, place }) => rank % stride === 0 || rank === ordered.length - 1 || withVideos.has(place));
  const labelOf = ({ label, values }) =>
    `${label}: ${first.name} ${number(values[0])}, ${second.name} ${number(values[1])}`;
  const positions = (among) => ({
    x: among.map(({ rank }) => rank + 1),
    y: among.map(({ gap }) => gap),
    hoverinfo: "skip",
  });
  const marked = bars.filter(({ place }) => withVideos.has(place));
  const playable = (bar) => ({
    label: labelOf(bar),
    play: () => {
      $(`#${pairId(bar.place)}`).scrollIntoView({ block: "nearest" });
      playBoth(pairId(bar.place));
    },
  });
  return [
    {
      ...positions(bars),
      type: "bar",
      width: bars.length > 100 ? stride : 0.8,
      meta: { labelOf: (n) => labelOf(bars[n]) },
      marker: { color: bars.map(({ gap }) => colourAt(placeOf((gap > 0 ? first : second).name))) },
    },
    {
      ...positions(marked),
      mode: "markers",
      cliponaxis: false,
      meta: { playable: (n) => playable(marked[n]) },
      marker: { size: 10, color: themed("--text"), line: { color: themed("--card"), width: 2 } },
    },
  ];
}

function scenariosView() {
  if (!comparison.paired || comparison.estimatedFrom) return null;
  const [first, second] = chosenPair();
  const gaps = gapsOf(chosen.metric);
  const count = (sign) => number(gaps.filter(({ gap }) => Math.sign(gap) === sign).length);
  const title = `${chosen.metric} of ${first.name} − ${second.name}`;
  const axis = () => ({ name: "rank of the scenario", revision: `${chosen.pair} ${chosen.metric}` });
  const chooseMetric = (metric) => {
    chosen.metric = metric;
    render();
  };
  const options = metrics.map((name) => [name, name]);
  const rows = gaps
    .slice(0, MOST_SCENARIO_ROWS)
    .map(({ label, values, gap }) => [label, ...values.map(number), signed(gap)]);
  return h(
    "section",
    { id: "scenarios" },
    h(
      "div",
      { className: "heading" },
      h("h2", {}, "Scenario by scenario"),
      h("div", { className: "controls" }, pairChoice(), choice("Metric", options, chosen.metric, chooseMetric)),
    ),
    h(
      "div",
      { className: "legend", id: "counts" },
      h("span", {}, swatch(colourAt(placeOf(first.name))), `${first.name} is higher in ${count(1)}`),
      h("span", {}, swatch(colourAt(placeOf(second.name))), `${second.name} is higher in ${count(-1)}`),
      h("span", {}, `Equal in ${count(0)}`),
    ),
    h(
      "div",
      { className: "columns" },
      window.Plotly
        ? h(
            "div",
            {},
            chart({ id: "gaps", ariaLabel: title, axis }, gapTraces),
            note(`Each bar is a scenario's ${title}.`, filmed().length > 0 && " Choose a dot to play its videos."),
          )
        : missingLibraryView(),
      h(
        "div",
        {},
        scrolling(table(["Scenario", first.name, second.name, "Difference"], rows)),
        gaps.length > rows.length && note(`These are the ${rows.length} in which they differ most.`),
      ),
    ),
  );
}

function pairsView() {
  const pairs = filmed().map(({ label, place, values, gap }) => {
    const pair = chosenPair().map(({ name, videos }, side) => ({
      url: videos[place],
      lead: `${name}:`,
      facts: `return ${number(values[side])}`,
    }));
    const heading = comparison.paired ? `${label}: a difference of ${signed(gap)}` : "Two unrelated episodes";
    return pairView(pairId(place), h("h3", {}, heading), pair);
  });
  if (comparison.paired) {
    const title = filmed()[0]?.gap ? "Where they differ most" : "Side by side";
    return pairs.length > 0 && section("pairs", title, pairs);
  }
  return comparison.contestants.some(hasVideos) && section("pairs", "Videos", pairChoice(), pairs);
}

const hasVideos = ({ videos }) => Object.keys(videos).length > 0;

// A single contestant has nobody to stand beside.
function soloView() {
  const [only] = comparison.contestants;
  const figures = Object.entries(only.videos).map(([place, url]) =>
    figure(
      {
        url,
        lead: `${comparison.scenarios[place]}:`,
        facts: `return ${number(metricOf(only, "return").values[place])}`,
      },
      { controls: true },
    ),
  );
  return figures.length > 0 && section("pairs", "Videos", h("div", { className: "pair" }, figures));
}

function render() {
  const [main, ...others] = metrics.map((metric, place) => {
    let title = ["return", "length"].includes(metric) ? capital(metric) : metric;
    if (comparison.estimatedFrom) title = "Estimated returns, beside the log's measured one";
    return section(`metric-${place}`, title, metricView(comparison, metric, { isMain: metric === "return" }));
  });
  const verdicts = verdictsView(
    headlines.map(({ verdict }) => verdict),
    comparison.notes,
  );
  const closeUp = headlines.length ? [scenariosView(), pairsView()] : soloView();
  patch($("main"), [headerView(), verdicts, main, closeUp, others, tooltipView()]);
  if (window.Plotly) drawCharts();
}

dark.onchange = render;
phone.onchange = render;
render();
