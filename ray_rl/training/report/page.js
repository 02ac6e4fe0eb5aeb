"use strict";
// Whatever came from a run is put on the page as text, never as markup.

const runs = JSON.parse(document.getElementById("data").textContent);
const several = runs.length > 1;
const COLOURS = ["#2f7de1", "#e0822c", "#2ea36b", "#d1495b", "#8e6bd8", "#18a5b5", "#b58b00", "#d05fa8"];
const TIMERS = ["env", "acting", "waiting", "learning", "evaluation", "other"];
const AXES = { steps: "env steps", iteration: "iteration", seconds: "seconds" };
const charts = new Map(); // each chart's element, and what gives its traces
const onScreen = new Set();
let axis = "steps";

const $ = (selector) => document.querySelector(selector);
const unique = (items) => [...new Set(items)];
const highest = (points) => points.reduce((a, b) => (b.score !== null && (!a || b.score >= a.score) ? b : a), null);
const inPlotly = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const themed = (name) => getComputedStyle(document.body).getPropertyValue(name);

function number(value) {
  if (value === null || value === undefined) return "–";
  return value.toLocaleString("en", Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 });
}

function duration(seconds) {
  if (seconds === undefined) return "–";
  const [size, unit] = seconds >= 7200 ? [3600, "h"] : seconds >= 120 ? [60, "min"] : [1, "s"];
  return `${(seconds / size).toFixed(1)} ${unit}`;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function swatch(colour) {
  return element("span", { className: "swatch", style: `background: ${colour}` });
}

function table(header, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  return element("table", {}, row("th", header), ...rows.map((cells) => row("td", cells)));
}

// Charts

function line(run, points, value, what, style) {
  return {
    x: points.map((point) => point[axis]),
    y: points.map((point) => value(point) ?? null),
    name: inPlotly(several ? `${run.name}: ${what}` : what),
    mode: points.length > 1 ? "lines" : "markers",
    marker: { color: run.colour },
    line: { color: run.colour, width: 1.5 },
    hovertemplate: "%{y:.4~g} at %{x:,.7~r}<br>%{fullData.name}<extra></extra>",
    ...style,
  };
}

function returns(run) {
  const score = (point) => point.score;
  return [
    line(run, run.training, score, "training", { opacity: run.evaluation.length ? 0.4 : 1 }),
    line(run, run.evaluation, score, "evaluation", { line: { color: run.colour, width: 2.5 } }),
    line(run, run.videos, score, "click to play", {
      mode: "markers",
      cliponaxis: false,
      marker: {
        size: run.videos.length > 40 ? 8 : 13,
        color: run.videos.map((point) => (point === run.playing ? themed("--text") : run.colour)),
        symbol: run.videos.map((point) => (point.pool === "training" ? "diamond" : "circle")),
        line: { color: themed("--card"), width: 2 },
      },
    }),
  ];
}

function draw(chart) {
  const main = chart.id === "curve";
  const style = { gridcolor: themed("--line"), zeroline: false, automargin: true, nticks: main ? 8 : 4, fixedrange: !main };
  const layout = {
    margin: { l: 8, r: 8, t: 8, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: themed("--faint"), family: "system-ui, sans-serif", size: 12 },
    xaxis: { ...style, rangemode: "tozero", title: { text: main ? AXES[axis] : "" } },
    yaxis: style,
    showlegend: false,
    hovermode: "closest",
    uirevision: axis,
  };
  const traces = runs.filter((run) => run.shown).flatMap(charts.get(chart));
  return Plotly.react(chart, traces, layout, { displayModeBar: false, responsive: true });
}

const redraw = () => onScreen.forEach(draw);

// A chart is drawn when it comes into view, so that a page of many opens at once.
const watcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    onScreen[isIntersecting ? "add" : "delete"](target);
    if (isIntersecting) draw(target);
  }
}, { rootMargin: "400px" });

function addSmall(section, title, traces) {
  const chart = element("div", { className: "small" });
  $(`${section} .grid`).append(element("div", {}, element("h3", {}, title), chart));
  $(section).hidden = false;
  charts.set(chart, traces);
  watcher.observe(chart);
}

function showGames() {
  const percent = (rate) => (rate === null ? "–" : `${Math.round(100 * rate)}%`);
  const rows = runs.flatMap((run) => Object.entries(run.evaluation.at(-1)?.opponents ?? {}).map(([name, record]) =>
    [run.name, name, ...["win", "draw", "loss"].map((kind) => percent(record[`${kind}_rate`])), number(record.elo && Math.round(record.elo))]));
  if (rows.length) {
    const header = ["Run", "Against", "Won", "Drawn", "Lost", "Elo lead"];
    $("#games .scroll").append(table(header.slice(several ? 0 : 1), rows.map((row) => row.slice(several ? 0 : 1))));
    $("#games .note").textContent = "The table has the latest evaluation. A solid line is the share of games won, and a dotted one the share lost.";
  }
  for (const name of unique(rows.map((row) => row[1]))) {
    const rate = (run, kind, dash) => line(run, run.evaluation, (point) => point.opponents?.[name]?.[`${kind}_rate`],
      `${kind} rate`, { line: { color: run.colour, width: 1.5, dash } });
    addSmall("#games", `Against ${name}`, (run) => [rate(run, "win", "solid"), rate(run, "loss", "dot")]);
  }
  if (runs.some((run) => run.training.at(-1)?.elo)) {
    addSmall("#games", "Elo against its past selves", (run) => line(run, run.training, (point) => point.elo, "Elo"));
  }
}

function showDiagnostics() {
  const latest = runs.flatMap((run) => run.training.slice(-1));
  const policies = unique(latest.flatMap((point) => Object.keys(point.policies)));
  for (const policy of policies.length > 1 ? policies : []) {
    addSmall("#policies", policy, (run) => line(run, run.training, (point) => point.policies[policy], policy));
  }
  for (const policy of policies) {
    for (const key of unique(latest.flatMap((point) => Object.keys(point.learners[policy] ?? {})))) {
      const value = (point) => point.learners[policy]?.[key];
      const values = unique(runs.flatMap((run) => run.training.map(value)).filter(Number.isFinite));
      if (!key.endsWith("_lifetime") && values.length > (key.endsWith("loss") ? 0 : 1)) {
        addSmall("#losses", policies.length > 1 ? `${policy}: ${key}` : key, (run) => line(run, run.training, value, key));
      }
    }
  }
  $("#losses").hidden = !$("#losses .small");
}

// Videos

function figure(run, point, clip, lead) {
  const video = element("video", { src: clip.url, muted: true, loop: true, playsInline: true, tabIndex: 0 });
  video.onpointerenter = video.onfocus = () => (video.controls = true); // until then they would only cover the picture
  const mean = number(point.score) === number(clip.score) ? "" : `mean return ${number(point.score)}, this episode's `;
  const ending = clip.opponent ? `a ${clip.outcome} against ${clip.opponent}` : `${mean || "return "}${number(clip.score)}`;
  const facts = `${point.pool} after iteration ${number(point.iteration)}, ${ending}`;
  const caption = element("figcaption", {}, element("b", {}, lead), ` ${several ? run.name + ", " : ""}${facts}`);
  video.onerror = () => caption.append(`. ${decodeURIComponent(clip.url)} cannot be played.`);
  return element("figure", {}, video, caption);
}

function select(run, point, { episode = 0, play = true } = {}) {
  const place = run.videos.indexOf(point);
  const button = (label, properties) => element("button", properties, label);
  const neighbour = (label, other) => button(label, { disabled: !other, onclick: () => select(run, other) });
  const episodes = point.clips.map((clip, n) =>
    button(clip.opponent ? `Game ${n + 1}: ${clip.opponent}` : `Episode ${n + 1}`, { ariaPressed: n === episode, onclick: () => select(run, point, { episode: n }) }));
  const again = button("Play", { onclick: () => select(run, point, { episode }) });
  const buttons = [again, neighbour("Earlier", run.videos[place - 1]), neighbour("Later", run.videos[place + 1])];
  $("#player").replaceChildren(
    figure(run, point, point.clips[episode], "Selected:"),
    element("div", { className: "steps" }, ...buttons, ...(episodes.length > 1 ? episodes : [])));
  $("#player video").autoplay = play;
  for (const each of runs) each.playing = each === run ? point : null;

  const evaluated = run.videos.filter((each) => each.pool === "evaluation");
  const points = evaluated.length ? evaluated : run.videos;
  if ($("#progress").run !== run) {
    const ends = [["First:", points[0]], ["Best:", highest(points)]];
    $("#progress .pair").replaceChildren(...ends.map(([lead, end]) => figure(run, end, end.clips[0], lead)));
    Object.assign($("#progress"), { run, hidden: points.length < 2 });
  }
  redraw();
}

// The video whose point is nearest a click. Lines run through those points, so Plotly's own choice may be a line's.
function onClick({ points: [{ xaxis, yaxis }], event }) {
  const box = $("#curve .nsewdrag").getBoundingClientRect();
  const away = (point) =>
    Math.hypot(box.left + xaxis.l2p(point[axis]) - event.clientX, box.top + yaxis.l2p(point.score) - event.clientY);
  const candidates = runs.filter((run) => run.shown).flatMap((run) => run.videos.map((point) => [run, point]));
  const [nearest] = candidates.sort((a, b) => away(a[1]) - away(b[1]));
  if (nearest && away(nearest[1]) < 24) select(...nearest);
}

async function showLearning() {
  const recorded = runs.flatMap((run) => run.videos.map((point) => ({ run, point, score: point.score })));
  const best = highest(recorded);
  if (best) select(best.run, best.point, { play: false });
  const hasFrozen = (point) => Object.keys(point.learners).length < Object.keys(point.policies).length;
  $("#key").textContent = [
    runs.some((run) => highest([...run.training, ...run.evaluation])) ? "" : "No episode has ended yet.",
    runs.some((run) => run.training.some(hasFrozen)) ? "Frozen policies' returns are left out." : "",
    runs.some((run) => run.evaluation.length) ? "The bold line is evaluation, and the pale one training." : "Training.",
    best ? "Click a point to play its video." : "No videos: set evaluation_interval and evaluation_config.record_env.",
    recorded.some(({ point }) => point.pool === "training") ? "A diamond is a training episode." : "",
    "Drag to zoom, and double-click to go back.",
  ].join(" ");
  charts.set($("#curve"), returns);
  onScreen.add($("#curve"));
  (await draw($("#curve"))).on("plotly_click", onClick);
}

// Tables

function summary(run) {
  const last = run.training.at(-1) ?? {};
  const scored = run.evaluation.length ? run.evaluation : run.training;
  const [pool, best] = [run.evaluation.length ? "evaluation" : "training", number(highest(scored)?.score)];
  return {
    ...(several ? { "Best return": best, "In": pool } : { [`Best ${pool} return`]: best }),
    "Latest": number(scored.at(-1)?.score),
    "Env steps": number(last.steps),
    "Iterations": number(last.iteration),
    "Time": duration(last.seconds),
    "Steps a second": number(last.seconds ? Math.round(last.steps / last.seconds) : null),
  };
}

function showRuns() {
  const names = unique(runs.flatMap((run) => Object.keys(run.settings))).filter((name) => name !== "run_dir").sort();
  const lacking = (name) => runs.filter((run) => !(name in run.settings)).length;
  const differing = names.filter((name) => unique(runs.map((run) => run.settings[name] ?? "null")).length > 1)
    .sort((a, b) => lacking(a) - lacking(b)); // one algorithm's own come last
  const shared = names.filter((name) => !differing.includes(name));
  const setting = (name) => runs[0].settings[name] ?? "null";
  $("#subtitle").textContent = ["algorithm", "env", "framework"].filter((name) => shared.includes(name)).map(setting).join(" · ");
  $("#settings .scroll").append(table([several ? "Shared by all the runs" : "Setting", "Value"], shared.map((name) => [name, setting(name)])));
  if (!several) {
    for (const [name, value] of Object.entries(summary(runs[0]))) {
      $("#figures").append(element("div", {}, element("dt", {}, name), element("dd", {}, value)));
    }
    return;
  }
  const score = (run) => highest(run.evaluation.length ? run.evaluation : run.training)?.score ?? -Number.MAX_VALUE;
  const rows = runs.toSorted((a, b) => score(b) - score(a)).map((run) => {
    const box = element("input", { type: "checkbox", checked: true, onchange: () => { run.shown = box.checked; redraw(); } });
    const name = element("label", {}, box, " ", swatch(run.colour), run.name);
    return [name, ...Object.values(summary(run)), ...differing.map((key) => run.settings[key] ?? "–")];
  });
  $("#runs .scroll").append(table(["Run", ...Object.keys(summary(runs[0])), ...differing], rows));
  $("#runs").hidden = false;
}

function showTime() {
  const colour = (name) => (name === "other" ? themed("--faint") : COLOURS[TIMERS.indexOf(name)]);
  const timed = runs.filter((run) => Object.keys(run.timers).length);
  const seconds = (among, name) => among.reduce((sum, run) => sum + run.timers[`${name}_s`], 0);
  const total = (among) => TIMERS.reduce((sum, name) => sum + seconds(among, name), 0);
  const longest = Math.max(...timed.map((run) => total([run])));
  for (const run of timed) {
    const parts = TIMERS.map((name) => element("div", {
      title: `${name}: ${duration(seconds([run], name))}`,
      style: `width: ${(100 * seconds([run], name)) / longest}%; background: ${colour(name)}`,
    }));
    $("#time").append(element("h3", {}, several ? run.name : ""), element("div", { className: "bar" }, ...parts));
  }
  const entries = TIMERS.map((name) =>
    element("span", {}, swatch(colour(name)), `${name} ${Math.round((100 * seconds(timed, name)) / total(timed))}%`));
  $("#time").append(element("div", { className: "legend" }, ...entries));
  $("#time").hidden = !timed.length;
}

function showRestarts() {
  const rows = runs.flatMap((run) => run.restarts.map((event) =>
    [run.name, number(event.iteration), duration(event.seconds), event.kind.replace("_", " "), number(event.count)].slice(several ? 0 : 1)));
  const total = runs.flatMap((run) => Object.values(run.restart_counts)).reduce((a, b) => a + b, 0);
  $("#restarts h2").after(element("p", { className: "note" }, `Actors replaced: ${total || "none"}.`));
  if (total) $("#restarts .scroll").append(table(["Run", "Iteration", "After", "Worker", "Actors"].slice(several ? 0 : 1), rows));
}

runs.forEach((run, place) => {
  Object.assign(run, { shown: true, colour: COLOURS[place] ?? `hsl(${(place * 137.5) % 360}, 55%, 52%)` });
});
$("#progress button").onclick = () => {
  for (const video of document.querySelectorAll("#progress video")) Object.assign(video, { currentTime: 0 }).play();
};
for (const button of $("#axis").children) {
  button.onclick = () => {
    axis = button.value;
    for (const each of $("#axis").children) each.ariaPressed = each === button;
    redraw();
  };
}
matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
showRuns();
showTime();
showRestarts();
if (window.Plotly) {
  showLearning();
  showGames();
  showDiagnostics();
} else {
  $("#curve").textContent = `The charts need ${$("script[src]").getAttribute("src")}, in the same folder as this page.`;
}
