// The table of runs. A group of seeds is one row, which opens into its runs.

const across = (members, value) => finite(members.map(value));

// The lowest and the highest of where these runs ended up, or null unless there are two.
function rangeOf(members) {
  const ends = across(members, (run) => run.ended);
  return ends.length > 1 ? { low: Math.min(...ends), high: Math.max(...ends) } : null;
}

function spreadOf(members) {
  const range = rangeOf(members);
  return range && range.high - range.low;
}

function spreadText(members) {
  const range = rangeOf(members);
  return range ? `${number(range.low)} to ${number(range.high)}` : "–";
}

function statesText(members) {
  const parts = [];
  for (const [state, alike] of Map.groupBy(members, stateOf)) {
    let text = members.length > 1 ? `${alike.length} ${state}` : state;
    const share = median(across(alike, (run) => run.stop.share));
    if (state === "running" && share) text += ` (${percent(share)})`;
    parts.push(text);
  }
  return parts.join(", ");
}

// Each column has a value to sort by and a text, for one run or for several.
function columnsOf() {
  const middle = (value) => (members) => median(across(members, value));
  const column = (name, value, text = number) => ({ name, value, text: (members) => text(value(members)) });
  const distinct = (value) => (members) => unique(members.map(value)).join(", ");
  const asIs = (text) => text;
  return [
    column(
      "Final",
      middle((run) => run.ended),
    ),
    groups.length < runs.length && { name: "Spread", value: spreadOf, text: spreadText },
    column("Best", (members) => highest(members, (run) => run.best)?.best),
    unique(runs.map((run) => run.measure.label)).length > 1 &&
      column(
        "Measure",
        distinct((run) => run.measure.label),
        asIs,
      ),
    column("State", statesText, asIs),
    column(
      "Env steps",
      middle((run) => run.last.steps),
    ),
    column(
      "Time",
      middle((run) => run.last.seconds),
      duration,
    ),
    ...differing.map((name) =>
      column(
        name,
        distinct((run) => (run.settings[name] ?? "null").replace(/^null$/, "–")),
        asIs,
      ),
    ),
  ].filter(Boolean);
}

// Text that is a number, as a setting often is, goes by its size. What is missing is null.
function comparable(value) {
  if (value === undefined || value === "–") return null;
  const isNumber = typeof value === "string" && value.trim() && Number.isFinite(Number(value));
  return isNumber ? Number(value) : value;
}

// What is missing comes last either way.
function compared(a, b) {
  if (a === b) return 0;
  if (a === null) return 1;
  if (b === null) return -1;
  const bothNumbers = typeof a === "number" && typeof b === "number";
  const order = bothNumbers ? a - b : String(a).localeCompare(String(b), "en", { numeric: true });
  return view.sort.descending ? -order : order;
}

function sorted(rows, value) {
  return rows
    .map((row) => [row, comparable(value(row))])
    .sort(([, a], [, b]) => compared(a, b))
    .map(([row]) => row);
}

function comparisonView() {
  if (runs.length < 2) return null;
  const columns = columnsOf();
  const by = columns.find(({ name }) => name === view.sort.column);
  const heading = (name) => {
    const active = name === view.sort.column;
    const sort = () => {
      view.sort = { column: name, descending: active ? !view.sort.descending : ["Final", "Best"].includes(name) };
      render();
    };
    const direction = view.sort.descending ? "descending" : "ascending";
    return h("th", { key: name, ariaSort: active ? direction : "none" }, button(name, sort));
  };
  const row = (members, name, { key, inner }) => {
    const on = members.filter((run) => !view.hidden.has(run.name)).length;
    const onchange = ({ target }) => {
      for (const run of members) {
        if (target.checked) view.hidden.delete(run.name);
        else view.hidden.add(run.name);
      }
      render();
    };
    const expand = () => {
      if (!view.expanded.delete(key)) view.expanded.add(key);
      render();
    };
    const filmed = members.filter(({ videos }) => videos.length);
    const star = highest(filmed, (run) => run.measure.value(bestVideo(run))) ?? filmed[0];
    const play = () => {
      select(star, bestVideo(star), bestClip(bestVideo(star)));
      $("#player").scrollIntoView({ block: "nearest" });
    };
    const link = (run, text) => h("a", { href: run.page ?? `#${new URLSearchParams({ run: run.name })}` }, text);
    return h(
      "tr",
      { key: `${members.length > 1} ${key}`, className: inner ? "seed" : "" },
      h(
        "td",
        { className: "name" },
        h("input", {
          type: "checkbox",
          ariaLabel: `Show ${name}`,
          checked: on > 0,
          indeterminate: on > 0 && on < members.length,
          onchange,
        }),
        swatch(members[0].colour),
        members.length > 1
          ? [name, " ", button(`${members.length} seeds`, expand, { ariaExpanded: view.expanded.has(key) })]
          : link(members[0], name),
      ),
      h("td", {}, star && button("Best video", play, { ariaLabel: `Best video of ${name}` })),
      columns.map((column) => h("td", { key: column.name, "data-column": column.name }, column.text(members))),
    );
  };
  const rows = [];
  for (const { members, name, key } of sorted(groups, (group) => (by ? by.value(group.members) : group.name))) {
    rows.push(row(members, name, { key }));
    if (members.length > 1 && view.expanded.has(key)) {
      const seeds = sorted(members, (run) => (by ? by.value([run]) : run.name));
      rows.push(...seeds.map((run) => row([run], run.name, { key: run.name, inner: true })));
    }
  }
  const errors = runs.filter((run) => stateOf(run) === "failed");
  return h(
    "section",
    { id: "runs" },
    h("h2", {}, "Runs"),
    h(
      "div",
      { className: "scroll" },
      h(
        "table",
        {},
        h(
          "thead",
          {},
          h(
            "tr",
            {},
            heading("Run"),
            h("td", {}),
            columns.map(({ name }) => heading(name)),
          ),
        ),
        h("tbody", {}, rows),
      ),
    ),
    h(
      "p",
      { className: "note" },
      "Final is where a run ended up: the mean of its last few scores.",
      groups.length < runs.length && " For a group of seeds it is their median, and Spread is their range.",
    ),
    errors.map(({ name, status }) =>
      h(
        "details",
        { key: name },
        h("summary", {}, `${name} failed: ${status.reason.trim().split("\n").at(-1).slice(0, 200)}`),
        h("pre", {}, status.reason),
      ),
    ),
  );
}
