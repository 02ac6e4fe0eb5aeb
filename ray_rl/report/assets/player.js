// The selected video, and a run's first beside its best.

// Training's videos count only if there are no others.
function rankedVideos(run) {
  const evaluated = run.videos.filter((point) => point.pool === "evaluation");
  return evaluated.length ? evaluated : run.videos;
}

function bestVideo(run) {
  const eligible = keeping(rankedVideos(run), (point) => point.excess);
  return highest(eligible, run.measure.value) ?? eligible.at(-1);
}

const bestClip = (point) =>
  Math.max(
    point.clips.findIndex(({ selected }) => selected === "best"),
    0,
  );
const samePoint = (a, b) => a.clips[0].url === b.clips[0].url;
const isSelected = (run, point) => view.selected?.run.name === run.name && samePoint(view.selected.point, point);

// The place of the point's clip that is like the selected one: the worst beside the worst, or the same episode.
function alikeClip(point) {
  if (!view.selected) return 0;
  const { point: from, clip } = view.selected;
  const isAlike = ({ selected }) => selected === from.clips[clip].selected;
  const alike = point.clips.filter(isAlike);
  const found = alike[from.clips.filter(isAlike).indexOf(from.clips[clip])] ?? alike[0];
  return Math.max(point.clips.indexOf(found), 0);
}

function select(run, point, clip = alikeClip(point)) {
  view.selected = { run, point, clip, chosen: true };
  view.hidden.delete(run.name);
  render();
  $("#player figure").scrollIntoView({ block: "nearest" });
  play(video());
}

// Until the reader has chosen or played one, the selection is the best video of the leading run that is shown.
function settleSelection() {
  const run = shown().find(({ name }) => name === view.selected?.run.name);
  if (run && view.selected.chosen) {
    view.selected.run = run;
  } else {
    const leading = winnerOf(shown().filter(({ videos }) => videos.length));
    view.selected = leading ? { run: leading, point: bestVideo(leading), clip: 0, chosen: false } : null;
  }
  loadTrace(view.selected?.point.clips[view.selected.clip].trace);
}

// Returns that are all 0 may be a draw, or no game at all.
const whoWon = (winners) => (winners?.length ? `${winners.join(" and ")} won` : null);

function endingOf(point, clip) {
  if (clip.opponent) return `a ${clip.outcome} against ${clip.opponent}`;
  if (whoWon(clip.winners)) return whoWon(clip.winners);
  if (number(point.score) === number(clip.score)) return `return ${number(clip.score)}`;
  return `mean return ${number(point.score)}, this episode's ${number(clip.score)}`;
}

function captioned(lead, run, point, place) {
  const clip = point.clips[place];
  const which = clip.selected && clip.selected !== "first" ? `the ${clip.selected} of ` : "";
  const when = `${point.pool} after iteration ${number(point.iteration)}`;
  return { url: clip.url, lead, facts: `${runPrefix(run)}${which}${when}, ${endingOf(point, clip)}` };
}

function clipLabel({ selected, opponent, winners, score }, place) {
  const numbered = `${opponent || whoWon(winners) ? "Game" : "Episode"} ${place + 1}`;
  const name = selected && selected !== "first" ? capital(selected) : numbered;
  return `${name}: ${opponent ?? whoWon(winners) ?? number(score)}`;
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
    render();
    followVideo();
  };
  const toggle = isPlaying(video())
    ? button("Pause", () => video().pause())
    : button("Play", () => select(run, point, clip));
  return h(
    "div",
    { id: "player" },
    figure(captioned("Selected:", run, point, clip), { loop: true, onplay, ontimeupdate: moveCursor }),
    h(
      "div",
      { className: "controls" },
      toggle,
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

// While the two play, a live run's new best does not take their place.
function firstAndBestView() {
  const run = view.selected?.run;
  if (!run || rankedVideos(run).length < 2) return null;
  if (view.pair?.name !== run.name || !videosIn("progress").some(isPlaying)) {
    view.pair = { name: run.name, first: rankedVideos(run)[0], best: bestVideo(run) };
  }
  const end = (lead, point) => captioned(lead, run, point, alikeClip(point));
  const ends = [end("First:", view.pair.first), end("Best:", view.pair.best)];
  return h("section", {}, pairView("progress", h("h2", {}, "First and best"), ends));
}
