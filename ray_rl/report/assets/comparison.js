// The table of runs. A group of seeds is one row, which opens into its runs.

const across = (members, value) => finite(members.map(value));

// Each column has a value to sort by and a text, for one run or for several.
function columnsOf() {
  const middle = (value) => (members) => median(across(members, value));
  const column = (name, value, text = number) => ({ name, value, text: (members) => text(value(members)) });
  const ends = (members) => across(members, (run) => run.ended);
  const distinct = (value) => (members) => unique(members.map(value)).join(", ");
  const asIs = (text) => text;
  const states = (members) => [...Map.groupBy(members, stateOf)].map(([state, each]) => {
    const share = state === "running" && median(across(each, (run) => run.stop.share));
    return `${members.length > 1 ? `${each.length} ` : ""}${state}${share ? ` (${percent(share)})` : ""}`;
  }).join(", ");
  return [
    column("Final", middle((run) => run.ended)),
    groups.length < runs.length && {
      name: "Spread",
      value: (members) => (ends(members).length > 1 ? Math.max(...ends(members)) - Math.min(...ends(members)) : null),
      text: (members) => (ends(members).length > 1 ? [Math.min, Math.max].map((pick) => number(pick(...ends(members)))).join(" to ") : "–"),
    },
    column("Best", (members) => highest(members, (run) => run.best)?.best),
    unique(runs.map((run) => run.measure.label)).length > 1 && column("Measure", distinct((run) => run.measure.label), asIs),
    column("State", states, asIs),
    column("Env steps", middle((run) => run.last.steps)),
    column("Time", middle((run) => run.last.seconds), duration),
    ...differing.map((name) => column(name, distinct((run) => (run.settings[name] ?? "null").replace(/^null$/, "–")), asIs)),
  ].filter(Boolean);
}

// Numbers, as settings often are, go by size. What is missing comes last either way.
function sorted(rows, value) {
  const comparable = (each) => (typeof each === "string" && each.trim() && Number.isFinite(+each) ? +each : each === "–" ? null : each ?? null);
  const order = (a, b) => (typeof a === "number" && typeof b === "number" ? a - b : String(a).localeCompare(String(b), "en", { numeric: true }));
  return rows.map((row) => [row, comparable(value(row))])
    .sort(([, a], [, b]) => (a === null || b === null ? (a === null) - (b === null) : order(a, b) * (view.sort.descending ? -1 : 1)))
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
    return h("th", { key: name, ariaSort: active ? (view.sort.descending ? "descending" : "ascending") : "none" }, button(name, sort));
  };
  const row = (members, name, { key, inner }) => {
    const on = members.filter((run) => !view.hidden.has(run.name)).length;
    const onchange = ({ target }) => {
      for (const run of members) view.hidden[target.checked ? "delete" : "add"](run.name);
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
    return h("tr", { key: `${members.length > 1} ${key}`, className: inner ? "seed" : "" },
      h("td", { className: "name" },
        h("input", { type: "checkbox", ariaLabel: `Show ${name}`, checked: on > 0, indeterminate: on > 0 && on < members.length, onchange }),
        swatch(members[0].colour),
        members.length > 1
          ? [name, " ", button(`${members.length} seeds`, expand, { ariaExpanded: view.expanded.has(key) })]
          : link(members[0], name)),
      h("td", {}, star && button("Best video", play, { ariaLabel: `Best video of ${name}` })),
      columns.map((column) => h("td", { key: column.name, "data-column": column.name }, column.text(members))));
  };
  const rows = sorted(groups, (group) => (by ? by.value(group.members) : group.name)).flatMap(({ members, name, key }) => [
    row(members, name, { key }),
    members.length > 1 && view.expanded.has(key)
      && sorted(members, (run) => (by ? by.value([run]) : run.name)).map((run) => row([run], run.name, { key: run.name, inner: true })),
  ]);
  const errors = runs.filter((run) => stateOf(run) === "failed");
  return h("section", { id: "runs" }, h("h2", {}, "Runs"),
    h("div", { className: "scroll" }, h("table", {},
      h("thead", {}, h("tr", {}, heading("Run"), h("td", {}), columns.map(({ name }) => heading(name)))), h("tbody", {}, rows))),
    h("p", { className: "note" }, "Final is where a run ended up: the mean of its last few scores.",
      groups.length < runs.length && " For a group of seeds it is their median, and Spread is their range."),
    errors.map(({ name, status }) => h("details", { key: name },
      h("summary", {}, `${name} failed: ${status.reason.trim().split("\n").at(-1).slice(0, 200)}`), h("pre", {}, status.reason))));
}
