// The trace under the video: an agent's value, reward, any bonus and actions, with a cursor at the frame that is showing.

const ROW_HEIGHT = 56;
const LABEL_HEIGHT = 18;
const MOST_ROWS = 32;
const MOST_DROPS = 3;
const MOST_LISTED = 9;
let trace = {}; // {url, data, agents, agent, failed}, and what `chooseAgent` adds

async function loadTrace(url) {
  if (trace.url === url) return;
  const own = { url }; // another may take its place while it loads
  trace = own;
  if (!url) return;
  try {
    const data = live ? await fetch(url).then((response) => response.json()) : await readSheet(url);
    receiveTrace(own, data);
  } catch {
    own.failed = true;
  }
  render();
}

// From a disk a trace comes as a style sheet's properties. In a hidden shadow tree, the sheet can style nothing.
async function readSheet(href) {
  const hidden = document.head.appendChild(Object.assign(document.createElement("div"), { hidden: true }));
  const tree = hidden.appendChild(document.createElement("div")).attachShadow({ mode: "closed" });
  const holder = tree.appendChild(document.createElement("data"));
  try {
    await new Promise((onload, onerror) => {
      tree.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href, onload, onerror }));
    });
    const pieces = [];
    while (true) {
      const piece = getComputedStyle(holder).getPropertyValue(`--trace-${pieces.length}`).trim();
      if (!piece) return JSON.parse(atob(pieces.join("")));
      pieces.push(piece.slice(1, -1));
    }
  } finally {
    hidden.remove();
  }
}

const agentOf = ({ agent }) => (typeof agent === "string" ? agent : JSON.stringify(agent));

function receiveTrace(own, data) {
  own.agents = Map.groupBy(data.steps, agentOf);
  own.moves = Map.groupBy(data.steps, ({ step }) => step);
  own.length = (data.steps.at(-1)?.step ?? 0) + 2; // in frames: there is one more after the last step
  const thinks = ([, steps]) => ["value", "probabilities", "mean"].some((key) => key in steps[0]);
  const learns = ([, steps]) => steps[0].policy === "main";
  const agents = [...own.agents];
  const [agent] = agents.find(learns) ?? agents.find(thinks) ?? agents[0];
  chooseAgent(own, agent);
  own.data = data;
}

const numbersIn = (value) =>
  value !== null && typeof value === "object" ? Object.values(value).flatMap(numbersIn) : [value];

// A drop is measured over a fiftieth of the episode, or a long one's would be only its jitter. Its `step` is the steepest.
function chooseAgent(own, agent) {
  const steps = own.agents.get(agent);
  const span = Math.ceil(steps.length / 50);
  const falls = steps
    .slice(span)
    .map((to, start) => ({ start, from: steps[start], to, size: steps[start].value - to.value }));
  const drops = [];
  for (const fall of falls.filter(({ size }) => size > 0).sort((a, b) => b.size - a.size)) {
    if (drops.length < MOST_DROPS && drops.every(({ start }) => Math.abs(start - fall.start) > 2 * span)) {
      const places = Array.from({ length: span }, (_, n) => fall.start + n + 1);
      drops.push({ ...fall, step: steps[highest(places, (n) => steps[n - 1].value - steps[n].value)].step });
    }
  }
  Object.assign(own, { agent, steps, drops, drawn: null });
}

const video = () => $("#player video");
const stepShowing = () => Math.min(Math.floor(video().currentTime * trace.data.fps + 1e-3), trace.length - 1);

function seek(step) {
  video().pause();
  const { point, clip } = view.selected;
  const frames = Math.min(trace.length, point.clips[clip].frames); // a vector env may not show its last step
  video().currentTime = (Math.min(Math.max(step, 0), frames - 1) + 0.5) / trace.data.fps;
  view.selected.chosen = true;
  moveCursor();
}

function traceView() {
  if (!trace.url) return note("This video has no trace.");
  if (!trace.data)
    return note(trace.failed ? `${decodeURIComponent(trace.url)} cannot be read.` : "Reading the trace…");
  const atPointer = ({ currentTarget, clientX }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    seek(Math.floor(((clientX - left) / width) * trace.length));
  };
  const onkeydown = (event) => {
    const leap = Math.ceil(trace.length / 10);
    const by = { ArrowLeft: -1, ArrowRight: 1, PageUp: -leap, PageDown: leap, Home: -trace.length, End: trace.length }[
      event.key
    ];
    if (by) {
      event.preventDefault();
      seek(stepShowing() + by);
    }
  };
  const onpointermove = (event) => event.pointerType === "mouse" && event.buttons === 1 && atPointer(event);
  const slider = {
    role: "slider",
    tabIndex: 0,
    ariaLabel: "Step of the episode",
    ariaValueMin: 0,
    ariaValueMax: trace.length - 1,
  };
  const agents = [...trace.agents].map(([name, [first]]) => [name, `${name} (${first.policy})`]);
  return [
    h(
      "div",
      { id: "trace", ...slider, onclick: atPointer, onpointermove, onkeydown },
      h("canvas", { own: true }),
      h("div", { id: "cursor" }),
    ),
    h("p", { id: "readout", own: true }),
    h(
      "div",
      { className: "controls" },
      agents.length > 1 &&
        choice("Agent", agents, trace.agent, (agent) => {
          chooseAgent(trace, agent);
          render();
        }),
      trace.drops.length > 0 && h("span", { className: "note" }, "Largest drops in value:"),
      trace.drops.map(({ step, size }) =>
        button(`−${number(size)} at step ${number(step)}`, () => seek(step), { className: "drop" }),
      ),
    ),
    !trace.data.complete && note("The trace reached its size limit, so it ends before the video does."),
  ];
}

// A value of any nesting, as text. The parts of a Dict action keep their names.
function listed(value) {
  if (value === null || typeof value !== "object") return number(value);
  if (!Array.isArray(value))
    return Object.entries(value)
      .filter(([, part]) => part !== null)
      .map(([name, part]) => `${name}: ${listed(part)}`)
      .join("; ");
  const items = value
    .slice(0, MOST_LISTED)
    .map((item) => (item !== null && typeof item === "object" ? `(${listed(item)})` : number(item)));
  return items.join(", ") + (value.length > MOST_LISTED ? ", …" : "");
}

// The name of each number in a value, in the order of `numbersIn`.
function namesIn(value, name = "") {
  if (value === null || typeof value !== "object") return [name];
  return Object.entries(value).flatMap(([key, part]) =>
    namesIn(part, Array.isArray(value) ? `${name}[${key}]` : `${name} ${key}`.trim()),
  );
}

const inWords = (name) => name.replaceAll("_", " ");

// What was done at this step: by the chosen agent, or else by the one whose turn it is.
function factsOfStep(step) {
  const moves = trace.moves.get(step) ?? [];
  const move = moves.find((each) => agentOf(each) === trace.agent) ?? moves[0];
  if (!move) return ["nobody acts"];
  const facts = ["action", "reward", "value", "probabilities", "q_values", "mean", "stddev"]
    .filter((key) => key in move)
    .map((key) => `${key.replace("q_values", "Q")} ${listed(move[key])}`);
  const columns = Object.entries(move.columns ?? {}).map(([name, value]) => `${inWords(name)} ${number(value)}`);
  facts.splice(2, 0, ...columns);
  if (trace.agents.size === 1) return facts;
  return [moves.length === 1 ? `${agentOf(move)}'s turn` : agentOf(move), ...facts];
}

function factsOfEnd() {
  if (!trace.data.complete) return ["the trace has ended"];
  const total = (steps) => number(steps.reduce((sum, { reward }) => sum + reward, 0));
  if (trace.agents.size === 1) return ["the last frame", `return ${total(trace.steps)}`];
  const agents = trace.agents.size > MOST_LISTED ? [trace.agent] : [...trace.agents.keys()];
  return ["the last frame", ...agents.map((name) => `${name}'s return ${total(trace.agents.get(name))}`)];
}

function moveCursor() {
  if (!$("#trace")) return;
  const step = stepShowing();
  const facts = step === trace.length - 1 ? factsOfEnd() : factsOfStep(step);
  const text = [`Step ${number(step)}`, ...facts].join(" · ");
  $("#cursor").style.left = `${(100 * (step + 0.5)) / trace.length}%`;
  Object.assign($("#trace"), { ariaValueNow: step, ariaValueText: text });
  $("#readout").textContent = text;
}

function followVideo() {
  moveCursor();
  if (video() && !video().paused) requestAnimationFrame(followVideo);
}

// It draws by columns of pixels, so that a long episode is as quick to show as a short one.
function drawTrace() {
  const canvas = $("#trace canvas");
  const look = `${canvas?.parentNode.clientWidth} ${dark.matches}`;
  if (!canvas || (trace.drawn === look && canvas.of === trace)) return;
  trace.drawn = look;
  canvas.of = trace;
  const { steps, length } = trace;
  const width = canvas.parentNode.clientWidth;
  const colour = colourAt(0);
  const scale = devicePixelRatio;
  const x = (step) => ((step + 0.5) * width) / length;
  const columns = [...Map.groupBy(steps, ({ step }) => Math.round((step * width) / length)).values()];
  const context = canvas.getContext("2d");
  // A column reaches to the agent's next step, and its edges are whole pixels, which leaves no seams.
  const edges = [...columns.map(([{ step }]) => step), length - 1].map((step) => Math.round((step * width) / length));
  const fillColumn = (n, top, height, gap = 0) =>
    context.fillRect(Math.min(edges[n], width - 1), top, Math.max(edges[n + 1] - edges[n] - gap, 1), height);

  const scaleOf = (values) => {
    const low = values.reduce((a, b) => Math.min(a, b), values[0] ?? 0); // too many to be arguments
    const high = values.reduce((a, b) => Math.max(a, b), values[0] ?? 0);
    const depth = (value) => (high > low ? (high - value) / (high - low) : 0.5);
    return { range: `${number(low)} to ${number(high)}`, y: (value) => 2 + (ROW_HEIGHT - 4) * depth(value) };
  };
  const extremes = (column, value) => {
    const values = finite(column.map(value));
    return [Math.min(...values), Math.max(...values)];
  };
  const curves = (label, values) => {
    const { range, y } = scaleOf(finite(values.flatMap((value) => steps.map(value))));
    values.forEach((value, n) => {
      context.strokeStyle = colourAt(n);
      context.lineWidth = 1.5;
      context.lineJoin = "round";
      context.beginPath();
      for (const column of columns) {
        for (const height of extremes(column, value)) context.lineTo(x(column[0].step), y(height));
      }
      context.stroke();
    });
    return `${label}, ${range}`;
  };
  // Gains rise from the zero line. With any loss, that line is in the middle, and losses hang from it in red.
  const rewards = () => {
    const values = [0, ...steps.map(({ reward }) => reward)];
    const { range } = scaleOf(values);
    const { y } = scaleOf(values.some((value) => value < 0) ? values.flatMap((value) => [value, -value]) : values);
    const gap = width > 5 * length ? 1 : 0;
    context.fillStyle = themed("--faint");
    context.fillRect(0, y(0) - 0.5, width, 1);
    columns.forEach((column, n) => {
      const [low, high] = extremes([{ reward: 0 }, ...column], ({ reward }) => reward);
      context.fillStyle = themed("--good");
      fillColumn(n, y(high), y(0) - y(high), gap);
      context.fillStyle = themed("--bad");
      fillColumn(n, y(0), y(low) - y(0), gap);
    });
    return `Reward, ${range}`;
  };
  // An extra column is paid for each step, as a reward is, so it is drawn as bars. The last step may lack it.
  const bars = (name) => {
    const value = (step) => step.columns?.[name];
    const { range, y } = scaleOf([0, ...finite(steps.map(value))]);
    const gap = width > 5 * length ? 1 : 0;
    context.fillStyle = colourAt(1);
    columns.forEach((column, n) => {
      const [low, high] = extremes([{ columns: { [name]: 0 } }, ...column], value);
      fillColumn(n, y(high), y(low) - y(high), gap);
    });
    return `${inWords(name).replace(/^./, (letter) => letter.toUpperCase())}, ${range}`;
  };
  const choices = (key) => {
    const shares = (step) => {
      const values = numbersIn(step[key]);
      if (key === "probabilities") return finite(values);
      const [low, high] = extremes(values, (value) => value);
      return values.map((value) => (value === null ? 0 : (value - low) / (high - low || 1)));
    };
    const count = shares(steps[0]).length;
    const rows = Math.min(count, MOST_ROWS);
    for (const [place, column] of columns.entries()) {
      const sums = new Array(rows).fill(0);
      for (const step of column) {
        shares(step).forEach((share, n) => {
          sums[Math.floor((n * rows) / count)] += share / column.length;
        });
      }
      sums.forEach((share, row) => {
        context.fillStyle = colour;
        context.globalAlpha = Math.min(share, 1);
        fillColumn(place, (row * ROW_HEIGHT) / rows, ROW_HEIGHT / rows);
      });
    }
    context.globalAlpha = 1;
    const parts = Array.isArray(steps[0][key])
      ? []
      : Object.keys(steps[0][key]).filter((name) => steps[0][key][name] !== null);
    const label = `${key === "probabilities" ? "Probability" : "Q"} of each action, from the top`;
    return parts.length ? `${label}: ${parts.join(", then ")}` : label;
  };

  const [first] = steps;
  const entries = numbersIn(first.action)
    .slice(0, 8)
    .map((_, n) => (step) => numbersIn(step.action)[n]);
  const ranked = ["probabilities", "q_values"].find((key) => key in first);
  const actions = () => curves("Action", entries);
  const rows = [
    "value" in first && (() => curves("Value", [({ value }) => value])),
    rewards,
    ...Object.keys(first.columns ?? {}).map((name) => () => bars(name)),
    ranked && (() => choices(ranked)),
    (!ranked || "mean" in first) && actions,
  ].filter(Boolean);
  const shadeDrops = () => {
    context.fillStyle = themed("--bad");
    context.globalAlpha = 0.45;
    for (const { from, to } of trace.drops) {
      const right = x(to.step);
      const left = Math.min(x(from.step), right - 3);
      context.fillRect(left, 0, right - left, ROW_HEIGHT);
    }
    context.globalAlpha = 1;
  };
  const drawLegend = (left) => {
    for (const [n, name] of namesIn(first.action).slice(0, entries.length).entries()) {
      context.fillStyle = colourAt(n);
      context.fillText(name, left, -4);
      left += context.measureText(name).width + 8;
    }
  };
  const height = rows.length * (ROW_HEIGHT + LABEL_HEIGHT);
  Object.assign(canvas, { width: width * scale, height: height * scale, style: `height: ${height}px` });
  rows.forEach((drawRow, place) => {
    context.setTransform(scale, 0, 0, scale, 0, scale * (place * (ROW_HEIGHT + LABEL_HEIGHT) + LABEL_HEIGHT));
    context.fillStyle = themed("--page");
    context.fillRect(0, 0, width, ROW_HEIGHT);
    if (place === 0) shadeDrops();
    const label = drawRow();
    context.fillStyle = themed("--faint");
    context.font = "12px system-ui, sans-serif";
    context.fillText(label, 0, -4);
    if (drawRow === actions && entries.length > 1) drawLegend(context.measureText(label).width + 12);
  });
}
