// The table that ranks runs. A group of seeds is one row, which opens into its runs.

const SCORES = ["Final", "Peak", "Confirmed"];

const across = (members, value) => finite(members.map(value));

// The lowest and the highest of where these runs ended up, or null unless there are two.
function rangeOf(members) {
  const ends = across(lasting(members), (run) => run.ended);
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

// The metric of the runs' confirmed scores, if they have the same one.
function confirmedMetric() {
  const metrics = unique(runs.map((run) => run.checkpoint?.confirmed?.metric).filter(Boolean));
  return metrics.length === 1 ? metrics[0].replace(/^evaluation\/env_runners\//, "") : null;
}

// Where a cost ended up, beside its limit.
function costColumn(key) {
  const middle = (members, part) => median(across(lasting(members), (run) => finalCosts(run).costs?.[key]?.[part]));
  const text = (members) => {
    if (middle(members, "value") === null) return "–";
    const both = `${number(middle(members, "value"))} of ${number(middle(members, "limit"))}`;
    return mostly(members, endedOver) ? h("span", { className: "over" }, both) : both;
  };
  return { name: `Final ${key}`, value: (members) => middle(members, "value"), text };
}

// Each column has a value to sort by and a text, for one run or for several.
function columnsOf() {
  const middle = (value) => (members) => median(across(members, value));
  const column = (name, value, text = number) => ({ name, value, text: (members) => text(value(members)) });
  const asIs = (text) => text;
  const setting = (name) => (members) => {
    const used = members.map((run) => run.settings[name] ?? UNSET).filter((text) => text !== UNSET);
    return unique(used).join(", ") || "–";
  };
  return [
    column("Final", finalOf),
    ...limitKeys().map(costColumn),
    groups.length < runs.length && { name: "Spread", value: spreadOf, text: spreadText },
    column("Peak", (members) => highest(members, (run) => run.best)?.best),
    confirmedMetric() &&
      column(
        "Confirmed",
        middle((run) => run.checkpoint?.confirmed?.value),
      ),
    column("State", statesText, asIs),
    column(
      capital(stepsName()),
      middle((run) => run.last.steps),
    ),
    column(
      "Time",
      middle((run) => run.last.seconds),
      duration,
    ),
    ...varied.map((name) => column(name, setting(name), asIs)),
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

// Each row has its `members`. By a score, those that break a limit come after the others, and then those that ended early.
function sorted(rows, column) {
  const byScore = SCORES.includes(column?.name);
  const isOver = { Final: endedOver, Confirmed: policyIsOver }[column?.name] ?? (() => false);
  return rows
    .map((row) => ({
      row,
      last: byScore && mostlyEndedEarly(row.members),
      over: mostly(row.members, isOver),
      value: comparable(column ? column.value(row.members) : row.name),
    }))
    .sort((a, b) => a.last - b.last || a.over - b.over || compared(a.value, b.value))
    .map(({ row }) => row);
}

function rankingView() {
  if (runs.length < 2) return null;
  const columns = columnsOf();
  const by = columns.find(({ name }) => name === view.sort.column);
  const heading = (name) => {
    const active = name === view.sort.column;
    const sort = () => {
      view.sort = { column: name, descending: active ? !view.sort.descending : SCORES.includes(name) };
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
    const play = () => select(star, bestVideo(star), bestClip(bestVideo(star)));
    const leader = leaderOf(members);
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
          ...NOT_RESTORED,
        }),
        swatch(members[0].colour),
        h("a", { href: leader.page ?? addressOf({ run: leader.name }) }, name),
        members.length > 1 && [
          " ",
          button(`${members.length} seeds`, expand, { ariaExpanded: view.expanded.has(key) }),
        ],
      ),
      h("td", {}, star && button("Best video", play, { ariaLabel: `Best video of ${name}` })),
      columns.map((column) => h("td", { key: column.name, "data-column": column.name }, column.text(members))),
    );
  };
  const rows = [];
  for (const { members, name, key } of sorted(groups, by)) {
    rows.push(row(members, name, { key }));
    if (members.length > 1 && view.expanded.has(key)) {
      const seeds = members.map((run) => ({ members: [run], name: run.name }));
      for (const seed of sorted(seeds, by)) rows.push(row(seed.members, seed.name, { key: seed.name, inner: true }));
    }
  }
  const errors = runs.filter((run) => stateOf(run) === "failed");
  return h(
    "section",
    { id: "runs" },
    h("h2", {}, "Runs"),
    scrolling(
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
    note(
      "Final is where a run ended up: the mean of its last five scores, or of its last half if that is fewer.",
      groups.length < runs.length &&
        " For a group of seeds it is their median, and Spread is their range. A group's name opens its best seed.",
      confirmedMetric() && ` Confirmed is the ${confirmedMetric()} of a folder's policy, on fresh episodes.`,
      limitKeys().length > 0 && " Runs that break a limit rank below those that keep theirs, and Peak is within them.",
      runs.some(endedEarly) && " Runs that ended early come last, and are left out of their group's Final.",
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
