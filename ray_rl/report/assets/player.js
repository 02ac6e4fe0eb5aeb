// The selected video, and a run's first beside its best.

// Training's videos count only if there are no others.
function rankedVideos(run) {
  const evaluated = run.videos.filter((point) => point.pool === "evaluation");
  return evaluated.length ? evaluated : run.videos;
}

const bestVideo = (run) => highest(rankedVideos(run), run.measure.value) ?? rankedVideos(run).at(-1);
const bestClip = (point) =>
  Math.max(
    point.clips.findIndex(({ selected }) => selected === "best"),
    0,
  );
const samePoint = (a, b) => a.clips[0].url === b.clips[0].url;
const isSelected = (run, point) => view.selected?.run.name === run.name && samePoint(view.selected.point, point);

// Moving from round to round keeps to the same kind of episode, such as the worst.
function select(run, point, clip) {
  const alike = point.clips.findIndex(
    (each) => each.selected === view.selected?.point.clips[view.selected.clip].selected,
  );
  view.selected = { run, point, clip: clip ?? Math.max(alike, 0), chosen: true };
  view.hidden.delete(run.name);
  render();
  video()
    .play()
    .catch(() => {}); // a file that cannot be played says so in its caption
}

// Until the reader has chosen or played one, the selection is the best video of the leading run that is shown.
function settleSelection() {
  const run = shown().find(({ name }) => name === view.selected?.run.name);
  if (run && view.selected.chosen) {
    view.selected.run = run;
  } else {
    const filmed = shown().filter(({ videos }) => videos.length);
    const leading = highest(filmed, ({ ended }) => ended) ?? filmed[0];
    view.selected = leading ? { run: leading, point: bestVideo(leading), clip: 0, chosen: false } : null;
  }
  loadTrace(view.selected?.point.clips[view.selected.clip].trace);
}

const unplayable = new Set();

function figure(run, point, clip, lead, properties) {
  const mean = number(point.score) === number(clip.score) ? "" : `mean return ${number(point.score)}, this episode's `;
  const ending = clip.opponent
    ? `a ${clip.outcome} against ${clip.opponent}`
    : `${mean || "return "}${number(clip.score)}`;
  const which = clip.selected && clip.selected !== "first" ? `the ${clip.selected} of ` : "";
  const facts = `${runPrefix(run)}${which}${point.pool} after iteration ${number(point.iteration)}, ${ending}`;
  const showControls = ({ target }) => (target.controls = true); // until then they would only cover the picture
  return h(
    "figure",
    {},
    h("video", {
      src: clip.url,
      muted: true,
      loop: true,
      playsInline: true,
      tabIndex: 0,
      ariaLabel: `${lead} ${facts}`,
      onpointerenter: showControls,
      onfocus: showControls,
      onerror: () => {
        unplayable.add(clip.url);
        render();
      },
      ...properties,
    }),
    h(
      "figcaption",
      {},
      h("b", {}, lead),
      ` ${facts}`,
      unplayable.has(clip.url) && `. ${decodeURIComponent(clip.url)} cannot be played.`,
    ),
  );
}

function clipLabel({ selected, opponent, score }, place) {
  const numbered = `${opponent ? "Game" : "Episode"} ${place + 1}`;
  const name = selected && selected !== "first" ? capital(selected) : numbered;
  return `${name}: ${opponent ?? number(score)}`;
}

function playerView() {
  if (!view.selected) return null;
  const { run, point, clip } = view.selected;
  const kept = run.videos.some((each) => samePoint(each, point)); // a growing run's are thinned
  const points = kept ? run.videos : [...run.videos, point].sort((a, b) => a.iteration - b.iteration);
  const place = points.findIndex((each) => samePoint(each, point));
  const label = (each) =>
    `Iteration ${number(each.iteration)}${each.pool === "training" ? ", training" : ""}: ${number(run.measure.value(each))}`;
  const neighbour = (text, other) => button(text, other && (() => select(run, other)));
  const onplay = () => {
    view.selected.chosen = true;
    followVideo();
  };
  return h(
    "div",
    { id: "player" },
    figure(run, point, point.clips[clip], "Selected:", { onplay, ontimeupdate: moveCursor }),
    h(
      "div",
      { className: "controls" },
      button("Play", () => select(run, point, clip)),
      neighbour("Earlier", points[place - 1]),
      choice(
        "Video",
        points.map((each) => [each.clips[0].url, label(each)]),
        point.clips[0].url,
        (url) =>
          select(
            run,
            points.find((each) => each.clips[0].url === url),
          ),
      ),
      neighbour("Later", points[place + 1]),
    ),
    point.clips.length > 1 &&
      h(
        "div",
        { className: "controls" },
        point.clips.map((each, n) =>
          button(clipLabel(each, n), () => select(run, point, n), { ariaPressed: n === clip }),
        ),
      ),
    traceView(),
  );
}

function firstAndBestView() {
  const run = view.selected?.run;
  if (!run || rankedVideos(run).length < 2) return null;
  const videos = [...document.querySelectorAll("#progress video")];
  const playing = view.pair?.name === run.name && videos.some((each) => !each.paused);
  if (!playing)
    view.pair = {
      name: run.name,
      ends: [
        ["First:", rankedVideos(run)[0]],
        ["Best:", bestVideo(run)],
      ],
    };
  const playBoth = () =>
    document.querySelectorAll("#progress video").forEach((each) => Object.assign(each, { currentTime: 0 }).play());
  return h(
    "section",
    { id: "progress" },
    h("div", { className: "heading" }, h("h2", {}, "First and best"), button("Play both", playBoth)),
    h(
      "div",
      { className: "pair" },
      view.pair.ends.map(([lead, point]) => figure(run, point, point.clips[bestClip(point)], lead)),
    ),
  );
}
