// The charts. Plotly draws them, and `nearest` alone decides both what the tooltip names and what a click plays.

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

// `properties.axis` gives the horizontal axis's `name`, and a `revision` that keeps the zoom for as long as it stays.
// `properties.ceiling` may give a value above which lines are cut off.
// A trace's `meta` has its `label` or a `labelOf` each point, and may say which of its points are `playable`.
function chart(properties, traces) {
  const pointing = { onpointermove: pointAt, onpointerleave: () => ($("#tooltip").hidden = true), onclick: playAt };
  return h("div", { own: true, role: "img", "data-chart": "", traces, ...pointing, ...properties });
}

function draw(element) {
  const main = !element.classList.contains("small");
  const { name, revision } = element.axis();
  const zooms = main && !phone.matches; // on a phone, a drag must scroll the page
  const style = { gridcolor: themed("--line"), zeroline: false, automargin: true, nticks: main ? 8 : 4 };
  const layout = {
    margin: { l: 8, r: 10, t: 10, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: themed("--faint"), family: "system-ui, sans-serif", size: 12 },
    xaxis: { ...style, rangemode: "tozero", title: { text: main ? name : "" } },
    yaxis: { ...style, autorangeoptions: { clipmax: element.ceiling?.() } },
    showlegend: false,
    hovermode: false,
    uirevision: revision,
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
    if (!element.classList.contains("small") || onScreen.has(element)) draw(element);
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
      const label = meta.labelOf?.(n) ?? meta.label;
      points.push({ x: at, y: y[n], label, video: meta.playable?.(n), screenX, screenY, away });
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
  const where = ` at ${event.currentTarget.axis().name} ${number(found.x)}`;
  const what = found.video ? `${found.video.label}: click to play` : found.label;
  patch(tooltip, [h("b", {}, number(found.y)), where, h("br", {}), what]);
  const left = Math.min(Math.max(found.screenX - tooltip.offsetWidth / 2, 4), innerWidth - tooltip.offsetWidth - 20);
  tooltip.style.translate = `${left}px ${found.screenY - tooltip.offsetHeight - 12}px`;
}

function playAt(event) {
  nearest(event.currentTarget, event)?.video?.play();
}

const tooltipView = () => h("div", { id: "tooltip", own: true, hidden: true });

function missingLibraryView(remedy) {
  const library = $("#library").getAttribute("src");
  return h("p", { role: "alert" }, `The charts need ${library}, which is missing from this page's folder. `, remedy);
}
