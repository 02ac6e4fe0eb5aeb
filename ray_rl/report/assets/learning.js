// The main curve, with its controls and the player beside it.

const withRun = (cells) => (runs.length > 1 ? cells : cells.slice(1));

function learningView() {
  const [{ measure }] = runs;
  const filmed = runs.flatMap(({ videos }) => videos);
  const hasEnv = runs.some((run) => given(run, "env") !== UNSET);
  const hasFrozen = (point) => Object.keys(point.learners).length < Object.keys(point.policies).length;
  const key = [
    measure.note,
    runs.every((run) => run.best === null) && "No episode has ended yet.",
    runs.some((run) => !run.self_play && run.training.some(hasFrozen)) && "Frozen policies' returns are left out.",
    showsBothPools() && "The bold line is evaluation, and the thin one training.",
    runs.every((run) => !run.evaluation.length) &&
      !runs.some(isOffline) &&
      "There is no evaluation, so this is measured while exploring.",
    groups.length < runs.length &&
      "A line is the median of a group's seeds, and its band their range, for as long as all of them ran.",
    baselinesOf(measure.baselineKey).length > 0 && "A dashed line is a baseline, on evaluation's scenarios.",
    filmed.length > 0 && "Choose a point to play its video.",
    !filmed.length && hasEnv && "No videos: set evaluation_interval and evaluation_config.record_env.",
    runs.length === 1 && filmed.some(({ pool }) => pool === "training") && "A diamond is a training episode.",
    !phone.matches && "Drag to zoom, and double-click to go back.",
  ]
    .filter(Boolean)
    .join(" ");
  const set = (change) => {
    Object.assign(view, change);
    render();
  };
  const axes = Object.entries({ steps: capital(stepsName()), iteration: "Iterations", seconds: "Seconds" });
  const slider = {
    type: "range",
    min: 0,
    max: 0.3,
    step: 0.02,
    value: String(view.smoothing),
    oninput: ({ target }) => set({ smoothing: +target.value }),
    ...NOT_RESTORED,
  };
  const title = measure.label;
  return h(
    "section",
    { id: "learning" },
    h(
      "div",
      { className: "heading" },
      h("h2", {}, title),
      window.Plotly &&
        h(
          "div",
          { className: "controls" },
          h("label", { className: "note" }, "Smoothing ", h("input", slider)),
          h(
            "div",
            { id: "axis", role: "group", ariaLabel: "Horizontal axis" },
            axes.map(([axis, label]) => button(label, () => set({ axis }), { ariaPressed: axis === view.axis })),
          ),
        ),
    ),
    h(
      "div",
      { className: "split" },
      window.Plotly
        ? h(
            "div",
            { className: "plot" },
            chart({ id: "curve", ariaLabel: title, axis: runAxis }, headlineTraces),
            baselineLegend(measure.baselineKey),
            h("p", { className: "note", id: "key" }, key),
          )
        : h("div", {}, missingLibraryView("ray-rl report puts it back."), videoList()),
      playerView(),
    ),
  );
}

function videoList() {
  const rows = shown().flatMap((run) =>
    run.videos.map((point) =>
      withRun([
        run.name,
        number(point.iteration),
        point.pool,
        number(run.measure.value(point)),
        button("Play", () => select(run, point)),
      ]),
    ),
  );
  return (
    rows.length > 0 &&
    h("div", { id: "videos", className: "scroll" }, table(withRun(["Run", "Iteration", "Of", "Score", "Video"]), rows))
  );
}
