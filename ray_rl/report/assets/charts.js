// The charts. Plotly draws them, and `nearest` alone decides both what the tooltip names and what a click plays.

const AXES = { steps: "env steps", iteration: "iteration", seconds: "seconds" };
const REACH = 24; // pixels from a video's point
const onScreen = new Set();

// A chart is drawn when it comes into view, so that a page of many opens at once.
const watcher = new IntersectionObserver(
  (changes) => {
    for (const { target, isIntersecting } of changes) {
      if (isIntersecting) {
        onScreen.add(target);
        draw(target);
      } else {
        onScreen.delete(target);
      }
    }
  },
  { rootMargin: "400px" },
);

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
      x,
      y,
      opacity,
      meta: { label: runs.length > 1 ? `${name}, ${label}` : label },
      hoverinfo: "skip",
      mode: x.length > 1 ? "lines" : "markers",
      marker: { color: colour },
      line: { color: colour, width, dash, ...style },
    });
    if (curves.length < 2) return curves.map((curve) => line(curve, what));
    const { x, y, low, high, tails } = bandOf(curves);
    const outline = {
      x: [...x, ...x.toReversed()],
      y: [...high, ...low.toReversed()],
      mode: "none",
      hoverinfo: "skip",
    };
    const beyond = { x: tails.flatMap((tail) => [...tail.x, null]), y: tails.flatMap((tail) => [...tail.y, null]) };
    const traces = [{ ...outline, fill: "toself", fillcolor: colour, opacity: dark.matches ? 0.25 : 0.18 }];
    if (tails.length) traces.push(line(beyond, `${what}, one seed`, { width: 1 }));
    traces.push(line({ x, y }, `${what}, median of ${curves.length} seeds`));
    return traces;
  });
}

// The videos that have a point on the main chart. With many runs, that is only each one's best and the selected one.
function markedVideos() {
  const marked = [];
  for (const run of shown()) {
    const onePool = runs.length > 1 || run.measure.onePool;
    for (const point of run.videos) {
      if (!Number.isFinite(run.measure.value(point))) continue;
      if (onePool && point.pool !== run.measure.pool) continue;
      if (runs.length <= 10 || point === bestVideo(run) || isSelected(run, point)) marked.push({ run, point });
    }
  }
  return marked;
}

function headlineTraces() {
  const value = (point, run) => run.measure.value(point);
  const [only] = runs;
  const both = runs.length === 1 && only.measure.pool === "evaluation" && !only.measure.onePool;
  const training = both ? lines((run) => run.training, value, "training", { width: 1, opacity: 0.8 }) : [];
  const what = runs.length > 1 ? only.measure.name : only.measure.pool;
  const videos = markedVideos();
  return [
    ...training,
    ...lines((run) => run[run.measure.pool], value, what, { width: 2.5 }),
    {
      x: videos.map(({ point }) => point[view.axis]),
      y: videos.map(({ run, point }) => value(point, run)),
      meta: { videos: () => videos },
      mode: "markers",
      hoverinfo: "skip",
      cliponaxis: false,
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
  Plotly.react(element, element.traces(), layout, {
    displayModeBar: false,
    showTips: false,
    responsive: true,
    staticPlot: !zooms,
  });
}

function drawCharts() {
  for (const element of onScreen) {
    if (!element.isConnected) onScreen.delete(element);
  }
  for (const element of document.querySelectorAll("[data-chart]")) {
    watcher.observe(element);
    if (element.id === "curve" || onScreen.has(element)) draw(element);
  }
}

// The video within reach of the pointer or, if there is none, the nearest point of a line.
function nearest(element, event) {
  if (!element._fullLayout?.xaxis) return null;
  const { xaxis, yaxis } = element._fullLayout;
  const clientX = Math.floor(event.clientX); // a click has whole pixels, unlike a move
  const clientY = Math.floor(event.clientY);
  const box = element.getBoundingClientRect();
  const points = [];
  for (const { x, y, meta } of element.data.filter((trace) => trace.meta)) {
    x.forEach((at, n) => {
      const left = xaxis.l2p(at);
      const top = yaxis.l2p(y[n]);
      const inside = at !== null && left >= -1 && left <= xaxis._length + 1 && top >= -1 && top <= yaxis._length + 1;
      if (!inside) return;
      const screenX = box.left + xaxis._offset + left;
      const screenY = box.top + yaxis._offset + top;
      const away = Math.hypot(screenX - clientX, screenY - clientY);
      points.push({ x: at, y: y[n], label: meta.label, video: meta.videos?.()[n], screenX, screenY, away });
    });
  }
  const closest = (among, reach) =>
    highest(
      among.filter(({ away }) => away <= reach),
      ({ away }) => -away,
    );
  return (
    closest(
      points.filter(({ video }) => video),
      REACH,
    ) ?? closest(points, 2 * REACH)
  );
}

function pointAt(event) {
  const found = nearest(event.currentTarget, event);
  const tooltip = $("#tooltip");
  tooltip.hidden = !found || event.pointerType === "touch";
  event.currentTarget.classList.toggle("playable", Boolean(found?.video));
  if (!found) return;
  let what = found.label;
  if (found.video) {
    what = `${runPrefix(found.video.run)}iteration ${number(found.video.point.iteration)}: click to play`;
  }
  patch(tooltip, [h("b", {}, number(found.y)), ` at ${AXES[view.axis]} ${number(found.x)}`, h("br", {}), what]);
  const left = Math.min(Math.max(found.screenX - tooltip.offsetWidth / 2, 4), innerWidth - tooltip.offsetWidth - 20);
  tooltip.style.translate = `${left}px ${found.screenY - tooltip.offsetHeight - 12}px`;
}

function playAt(event) {
  const video = nearest(event.currentTarget, event)?.video;
  if (video) select(video.run, video.point);
}
