// What the reader has chosen, and showing it. It is kept in the browser's history, for Back and for a reload.

const UNTOUCHED = {
  axis: "steps",
  smoothing: 0, // the share of a curve that each point averages over
  sort: { column: "Final", descending: true },
  hidden: [], // runs' names
  expanded: [], // groups' keys
  selected: null,
};
const view = {
  title: document.title,
  connected: true,
  checked: Date.now() / 1000, // when the runs' states were last known to hold
};

function recallView() {
  const { hidden, expanded, selected, ...plain } = { ...UNTOUCHED, ...history.state };
  const run = runs.find(({ name }) => name === selected?.run);
  const point = run?.videos.find(({ clips }) => clips[0].url === selected.url && clips[selected.clip]);
  Object.assign(view, plain);
  view.hidden = new Set(hidden);
  view.expanded = new Set(expanded);
  view.selected = point ? { run, point, clip: selected.clip, chosen: true } : null;
}

function rememberView() {
  const { axis, smoothing, sort, hidden, expanded } = view;
  const { run, point, clip, chosen } = view.selected ?? {};
  const selected = chosen ? { run: run.name, url: point.clips[0].url, clip } : null;
  const state = { axis, smoothing, sort, hidden: [...hidden], expanded: [...expanded], selected };
  if (JSON.stringify(state) !== JSON.stringify(history.state)) history.replaceState(state, "");
}

// The page's own script gives its `sections`.
function render() {
  const focused = document.activeElement;
  settleSelection();
  document.title = view.title;
  patch($("main"), sections());
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true }); // its row has moved
  if (window.Plotly) drawCharts();
  drawTrace();
  moveCursor();
  rememberView();
}

function reload() {
  load(allRuns);
  render();
}

function openAddress() {
  load(allRuns);
  recallView();
  render();
}

function start(data) {
  allRuns = data;
  dark.onchange = reload;
  phone.onchange = reload;
  onresize = drawTrace;
  onhashchange = () => {
    const isNew = !history.state;
    openAddress();
    if (isNew) scrollTo(0, 0);
  };
  openAddress();
}
