// A page of runs: the order of its sections, and following live runs.

const POLL_MS = 1000;
const PATIENCE_MS = 30000;

function sections() {
  if (!runs.length) return [h("h1", {}, "No runs yet"), h("p", {}, "They will appear here as they start.")];
  return [
    headerView(),
    rankingView(),
    learningView(),
    window.Plotly && limitsView(),
    gamesView(),
    firstAndBestView(),
    window.Plotly && [metricsView(), diagnosticsViews()],
    timeView(),
    restartsView(),
    settingsView(),
    tooltipView(),
  ];
}

async function follow(known) {
  const wasConnected = view.connected;
  let news = null;
  try {
    const response = await fetch(`runs.json${location.search}`, {
      cache: "no-cache",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    view.connected = response.ok;
    if (response.ok && response.headers.get("ETag") !== known) {
      news = await response.json();
      known = response.headers.get("ETag");
    }
  } catch {
    view.connected = false;
  }
  const began = performance.now();
  try {
    if (news) {
      view.title = news.title;
      load(news.runs);
    }
    if (news || view.connected !== wasConnected) render();
  } finally {
    setTimeout(follow, Math.max(POLL_MS, 5 * (performance.now() - began)), known);
  }
}

start(JSON.parse($("#data").textContent));
setInterval(() => $("#wrote") && patch($("#wrote"), [lastWrote()]), 1000);
if (live) follow();
