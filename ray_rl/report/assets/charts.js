// The charts. Plotly draws them, and `nearest` alone decides both what the tooltip names and what a click plays.

const AXES = { steps: "env steps", iteration: "iteration", seconds: "seconds" };
const REACH = 24; // pixels from a video's point
const onScreen = new Set();

// A chart is drawn when it comes into view, so that a page of many opens at once.
const watcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    onScreen[isIntersecting ? "add" : "delete"](target);
    if (isIntersecting) draw(target);
  }
}, { rootMargin: "400px" });

function chart(properties, traces) {
  const pointing = { onpointermove: pointAt, onpointerleave: () => ($("#tooltip").hidden = true), onclick: playAt };
  return h("div", { own: true, role: "img", "data-chart": "", traces, ...pointing, ...properties });
}

function small(title, traces) {
  return h("div", { key: title }, h("h3", {}, title), chart({ className: "small", ariaLabel: title }, traces));
}

// A line for each group that is shown: a run's own, or its seeds' median with their band.
function lines(points, value, what, { width = 1.5, dash, opacity } = {}) {
  return groups.flatMap(({ members, name, colour }) => {
    const present = members.filter((run) => !view.hidden.has(run.name));
    const curves = present.map((run) => curveOf(points(run), (point) => value(point, run))).filter(({ x }) => x.length);
    const line = ({ x, y }, label, style) => ({
      x, y, opacity, meta: { label: runs.length > 1 ? `${name}, ${label}` : label }, hoverinfo: "skip",
      mode: x.length > 1 ? "lines" : "markers", marker: { color: colour }, line: { color: colour, width, dash, ...style },
    });
    if (curves.length < 2) return curves.map((curve) => line(curve, what));
    const { x, y, low, high, tails } = bandOf(curves);
    const outline = { x: [...x, ...x.toReversed()], y: [...high, ...low.toReversed()], mode: "none", hoverinfo: "skip" };
    const beyond = { x: tails.flatMap((tail) => [...tail.x, null]), y: tails.flatMap((tail) => [...tail.y, null]) };
    return [
      { ...outline, fill: "toself", fillcolor: colour, opacity: dark.matches ? 0.25 : 0.18 },
      ...(tails.length ? [line(beyond, `${what}, one seed`, { width: 1 })] : []),
      line({ x, y }, `${what}, median of ${curves.length} seeds`),
    ];
  });
}

function headlineTraces() {
  const value = (point, run) => run.measure.value(point);
  const [only] = runs;
  const both = runs.length === 1 && only.measure.pool === "evaluation" && !only.measure.onePool;
  const videos = shown().flatMap((run) => run.videos
    .filter((point) => Number.isFinite(value(point, run)) && (runs.length > 1 || run.measure.onePool ? point.pool === run.measure.pool : true))
    .map((point) => ({ run, point })))
    .filter(({ run, point }) => runs.length <= 10 || point === bestVideo(run) || isSelected(run, point));
  return [
    ...(both ? lines((run) => run.training, value, "training", { width: 1, opacity: 0.8 }) : []),
    ...lines((run) => run[run.measure.pool], value, runs.length > 1 ? only.measure.name : only.measure.pool, { width: 2.5 }),
    {
      x: videos.map(({ point }) => point[view.axis]),
      y: videos.map(({ run, point }) => value(point, run)),
      meta: { videos: () => videos }, mode: "markers", hoverinfo: "skip", cliponaxis: false,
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

function draw(element) {
  const main = element.id === "curve";
  const zooms = main && !phone.matches; // on a phone, a drag must scroll the page
  const style = { gridcolor: themed("--line"), zeroline: false, automargin: true, nticks: main ? 8 : 4 };
  const layout = {
    margin: { l: 8, r: 10, t: 10, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: themed("--faint"), family: "system-ui, sans-serif", size: 12 },
    xaxis: { ...style, rangemode: "tozero", title: { text: main ? AXES[view.axis] : "" } },
    yaxis: style,
    showlegend: false,
    hovermode: false,
    uirevision: view.axis, // the zoom stays while this does
  };
  Plotly.react(element, element.traces(), layout, { displayModeBar: false, showTips: false, responsive: true, staticPlot: !zooms });
}

function drawCharts() {
  for (const element of onScreen) if (!element.isConnected) onScreen.delete(element);
  for (const element of document.querySelectorAll("[data-chart]")) {
    watcher.observe(element);
    if (element.id === "curve" || onScreen.has(element)) draw(element);
  }
}

// The video within reach of the pointer or, if there is none, the nearest point of a line.
function nearest(element, event) {
  const [clientX, clientY] = [event.clientX, event.clientY].map(Math.floor); // as a click has them, unlike a move
  const { xaxis, yaxis } = element._fullLayout ?? {};
  const box = element.getBoundingClientRect();
  const points = (xaxis ? element.data.filter((trace) => trace.meta) : []).flatMap(({ x, y, meta }) => x.map((at, n) => {
    const [left, top] = [xaxis.l2p(at), yaxis.l2p(y[n])];
    const inside = at !== null && left >= -1 && left <= xaxis._length + 1 && top >= -1 && top <= yaxis._length + 1;
    const [screenX, screenY] = [box.left + xaxis._offset + left, box.top + yaxis._offset + top];
    const away = inside ? Math.hypot(screenX - clientX, screenY - clientY) : Infinity;
    return { x: at, y: y[n], label: meta.label, video: meta.videos?.()[n], screenX, screenY, away };
  }));
  const closest = (among, reach) => highest(among.filter(({ away }) => away <= reach), ({ away }) => -away);
  return closest(points.filter(({ video }) => video), REACH) ?? closest(points, 2 * REACH);
}

function pointAt(event) {
  const [found, tooltip] = [nearest(event.currentTarget, event), $("#tooltip")];
  tooltip.hidden = !found || event.pointerType === "touch";
  event.currentTarget.classList.toggle("playable", Boolean(found?.video));
  if (!found) return;
  const { run, point } = found.video ?? {};
  const what = point ? `${runs.length > 1 ? `${run.name}, ` : ""}iteration ${number(point.iteration)}: click to play` : found.label;
  patch(tooltip, [h("b", {}, number(found.y)), ` at ${AXES[view.axis]} ${number(found.x)}`, h("br", {}), what]);
  const left = Math.min(Math.max(found.screenX - tooltip.offsetWidth / 2, 4), innerWidth - tooltip.offsetWidth - 20);
  tooltip.style.translate = `${left}px ${found.screenY - tooltip.offsetHeight - 12}px`;
}

function playAt(event) {
  const video = nearest(event.currentTarget, event)?.video;
  if (video) select(video.run, video.point);
}
