// A comparison's means and differences, each drawn with its 95% interval.

const MOST_DECIMALS = 12;

const metricOf = (contestant, name) => contestant.metrics.find((metric) => metric.name === name);
const signed = (value, text = number) => `${value > 0 ? "+" : ""}${text(value)}`;

// An interval's numbers get as many decimals as show two digits of its width.
function textWithin([, low, high]) {
  if (low === null || high === null || !(high > low)) return number;
  const decimals = Math.min(Math.max(1 - Math.floor(Math.log10(high - low)), 0), MOST_DECIMALS);
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals, signDisplay: "negative" };
  return new Intl.NumberFormat("en", digits).format;
}

// Each row has a `name`, a `detail`, an `interval` and a `colour`. They share one scale, which for differences has 0.
function intervalsView(heading, rows, { differences = false } = {}) {
  const ends = finite([...rows.flatMap(({ interval }) => interval), differences ? 0 : null]);
  const lowest = Math.min(...ends);
  const span = Math.max(...ends) - lowest;
  const at = (value) => (span > 0 ? (100 * (value - lowest)) / span : 50);
  const row = ({ name, detail, interval, colour }) => {
    const [middle, low, high] = interval;
    const plain = textWithin(interval);
    const text = (value) => (differences ? signed(value, plain) : plain(value));
    const bounded = low !== null && high !== null;
    const drawing = [
      differences && h("div", { className: "zero", style: `left: ${at(0)}%` }),
      bounded && h("div", { className: "range", style: `left: ${at(low)}%; right: ${100 - at(high)}%` }),
      middle !== null && h("div", { className: "middle", style: `left: ${at(middle)}%` }),
    ];
    return h(
      "li",
      {},
      h("span", { className: "name" }, name),
      h(
        "span",
        { className: "figures" },
        h("b", {}, text(middle)),
        h("span", { className: "note" }, bounded ? ` ${text(low)} to ${text(high)}` : " no interval"),
      ),
      h("div", { className: "drawing", style: `color: ${colour}` }, drawing),
      detail && note(detail),
    );
  };
  return h(
    "div",
    { className: differences ? "differences" : "means" },
    h("h3", {}, heading),
    h("ul", { className: "intervals" }, rows.map(row)),
  );
}

// A difference has the colour of the contestant that is higher, and is grey while its interval holds 0.
// The main metric's verdicts head the page, and its means say what each contestant is.
function metricView({ contestants, differences, paired, estimatedFrom }, metric, { isMain }) {
  const colourOf = (name) => colourAt(contestants.findIndex((each) => each.name === name));
  const means = contestants
    .filter((each) => metricOf(each, metric))
    .map((each) => ({
      name: each.name,
      detail: isMain && each.source !== each.name && each.source,
      interval: metricOf(each, metric).interval,
      colour: colourOf(each.name),
    }));
  const gaps = differences
    .filter((each) => each.metric === metric)
    .map(({ first, second, interval, verdict }) => {
      const [, low, high] = interval;
      let colour = themed("--faint");
      if (low > 0) colour = colourOf(first);
      if (high < 0) colour = colourOf(second);
      return { name: `${first} − ${second}`, detail: !isMain && verdict, interval, colour };
    });
  let kind = paired ? "Paired" : "Unpaired";
  if (estimatedFrom) kind = "Estimated";
  const heading = `${kind} difference, with its 95% interval. The upright line is 0`;
  return h(
    "div",
    { className: "columns" },
    intervalsView(`${estimatedFrom ? "Return" : "Mean"}, with its 95% interval`, means),
    gaps.length > 0 && intervalsView(heading, gaps, { differences: true }),
  );
}

function verdictsView(verdicts, notes) {
  if (!verdicts.length && !notes.length) return null;
  return h(
    "section",
    { id: "verdicts" },
    verdicts.map((text) => h("p", { className: "verdict" }, text)),
    notes.map((text) => note(text)),
  );
}
