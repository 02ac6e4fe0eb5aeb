// A video with its caption, and two side by side. Each is described by its `url`, its `lead` and its `facts`.

const unplayable = new Set();
const isPlaying = (video) => Boolean(video) && !video.paused;
const play = (video) => video.play().catch(() => {}); // a file that cannot be played says so in its caption
const videosIn = (id) => [...document.querySelectorAll(`#${id} video`)];

function figure({ url, lead, facts }, properties) {
  const showControls = ({ target }) => (target.controls = true); // until then they would only cover the picture
  return h(
    "figure",
    {},
    h("video", {
      src: url,
      muted: true,
      playsInline: true,
      tabIndex: 0,
      ariaLabel: `${lead} ${facts}`,
      onpointerenter: showControls,
      onfocus: showControls,
      onplay: render,
      onpause: render,
      onemptied: render,
      onerror: () => {
        unplayable.add(url);
        render();
      },
      ...properties,
    }),
    h(
      "figcaption",
      {},
      h("b", {}, lead),
      ` ${facts}`,
      unplayable.has(url) && `. ${decodeURIComponent(url)} cannot be played.`,
    ),
  );
}

// They go on in step from the earlier of their places. The shorter one waits at its last frame.
function playBoth(id) {
  const places = videosIn(id)
    .filter((video) => !video.ended)
    .map((video) => video.currentTime);
  const from = places.length ? Math.min(...places) : 0;
  for (const video of videosIn(id)) {
    if (from >= video.duration) continue;
    video.currentTime = from;
    play(video);
  }
}

function pairView(id, heading, pair) {
  const longest = () => Math.max(...finite(videosIn(id).map((video) => video.duration)), 0);
  const pauseBoth = () => videosIn(id).forEach((video) => video.pause());
  const seekBoth = ({ target }) => {
    pauseBoth();
    for (const video of videosIn(id)) video.currentTime = (longest() * target.value) / 100;
  };
  const moveSlider = () => {
    const furthest = Math.max(...videosIn(id).map((video) => video.currentTime));
    $(`#${id} input`).value = (100 * furthest) / longest() || 0;
  };
  const slider = { type: "range", defaultValue: "0", ariaLabel: "Place in both", oninput: seekBoth, ...NOT_RESTORED };
  const toggle = videosIn(id).some(isPlaying)
    ? button("Pause both", pauseBoth)
    : button("Play both", () => playBoth(id));
  return h(
    "div",
    { id, className: "both" },
    h("div", { className: "heading" }, heading, h("div", { className: "controls" }, toggle, h("input", slider))),
    h(
      "div",
      { className: "pair" },
      pair.map((each) => figure(each, { ontimeupdate: moveSlider })),
    ),
  );
}
