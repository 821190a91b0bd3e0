// The plot of a grid, from grid_view.py. The sliders choose one row, and the plot shows the rows around it.

const MOST_LINES = 10;
const MOST_MARKED = 60; // A line through more points has no markers.
const MOST_DOTS = 3000;
const KINDS = [["lines", "lines"], ["heat map", "heatmap"], ["trade-off", "tradeoff"]];

/** An axis of the grid. Row numbers grow by `stride` from one of its entries to the next. */
class Setting {
  constructor({ title, length, columns, isWorkload }, stride, table) {
    Object.assign(this, { title, length, stride, columns: columns.map((k) => table.columns[k]) });
    this.isFree = !isWorkload; // Whether a trade-off is among all its entries.
    this.column = this.columns.length === 1 && this.columns[0].isNumber ? this.columns[0] : null;
    this.label = this.columns.length === 1 ? this.columns[0].label : title;
    this.entries = range(length); // In the order in which they are drawn.
    if (this.column) this.entries.sort((a, b) => this.position(a) - this.position(b));
  }

  entryOf(row) {
    return Math.floor(row / this.stride) % this.length;
  }

  /** The row that differs from another only in this setting. */
  moved(row, entry) {
    return row + (entry - this.entryOf(row)) * this.stride;
  }

  position(entry) {
    return this.column ? this.column.values[entry * this.stride] : entry;
  }

  name(entry) {
    const row = entry * this.stride;
    if (this.columns.length === 1) return this.columns[0].text(row);
    return this.columns.map((column) => `${column.title.split(".").at(-1)} ${column.text(row)}`).join(", ");
  }

  get names() {
    return this.entries.map((entry) => this.name(entry));
  }
}

/** The rows that no other beats in both scores, of which less is better. */
function paretoRows(rows, first, second) {
  const front = [];
  for (const row of rows.toSorted((a, b) => first(a) - first(b) || second(a) - second(b))) {
    const last = front.at(-1);
    const isTie = front.length && first(row) === first(last) && second(row) === second(last);
    if (!front.length || isTie || second(row) < second(last)) front.push(row);
  }
  return front;
}

/** Some of many rows. The golden ratio keeps the choice from falling into step with an axis of the grid. */
function scattered(rows, most) {
  return rows.filter((_, k) => ((k * 0.6180339887) % 1) * rows.length < most);
}

class Explorer {
  constructor(section, view, table, rowNumbers) {
    Object.assign(this, { section, table, rowNumbers, colors: new Map(view.colors), revision: 0 });
    let stride = view.nRows;
    this.settings = view.settings.map((setting) => new Setting(setting, (stride /= setting.length), table));
    this.maximized = new Set(view.maximized.map((k) => table.columns[k]));

    const { first } = view;
    const isDefined = (column) => table.feasibleRows.some((row) => Number.isFinite(column.values[row]));
    this.value = table.columns[first.value];
    this.numbers = table.columns.filter((column) => column === this.value || (column.isNumber && isDefined(column)));
    this.against = table.columns[first.against] ?? this.numbers.find((column) => column !== this.value) ?? this.value;
    this.kind = first.kind;
    this.x = this.settings[first.x];
    this.by = this.settings[first.by] ?? null;
    this.logs = new Map(); // By column, where the study or the reader has chosen.
    if (first.xScale) this.logs.set(this.xColumn, first.xScale === "log");
    if (first.yScale) this.logs.set(this.value, first.yScale === "log");
    this.keepsScale = false;
    this.row = this.middleRow();

    this.chart = new Chart(section, table, (row) => this.choose(row));
    this.sliders = new Map(this.settings.map((setting) => [setting, this.sliderFor(setting)]));
    section.querySelector(".sliders").replaceChildren(...[...this.sliders.values()].map((slider) => slider.node));
  }

  /** The feasible row that is nearest to the middle of the grid. */
  middleRow() {
    const distance = (row) => this.settings.reduce((sum, s) => sum + Math.abs(s.entryOf(row) / (s.length - 1) - 0.5), 0);
    const rows = this.table.feasibleRows;
    return rows.reduce((best, row) => (distance(row) < distance(best) ? row : best), rows[0] ?? 0);
  }

  sliderFor(setting) {
    const nameOf = (step) => setting.name(setting.entries[step]);
    return new Slider(setting.title, setting.length, nameOf, (step) => this.choose(setting.moved(this.row, setting.entries[step])));
  }

  get xColumn() {
    return this.kind === "tradeoff" ? this.against : this.x.column;
  }

  isLog(column) {
    if (!this.logs.has(column)) this.logs.set(column, column.suitsLog(this.table.feasibleRows));
    return this.logs.get(column);
  }

  choose(row) {
    this.row = row;
    return this.draw();
  }

  /** Show other axes. A setting cannot be on two of them, and a heat map needs two. */
  change(changes = {}) {
    const before = this.x;
    Object.assign(this, changes);
    if (this.by === this.x) this.by = before === this.x ? null : before;
    if (this.kind === "heatmap") this.by ??= this.settings.find((setting) => setting !== this.x);
    this.revision += 1;
    this.showControls();
    return this.draw();
  }

  showControls() {
    const controls = this.section.querySelector(".controls");
    const focused = controls.contains(document.activeElement) ? document.activeElement.name : null;
    controls.replaceChildren(...this.menus(), ...this.switches());
    [...controls.querySelectorAll("[name]")].find((control) => control.name === focused)?.focus();
    const drawn = new Map([[this.x, "on the x axis"], [this.by, this.kind === "lines" ? "a line each" : "on the y axis"]]);
    for (const [setting, slider] of this.sliders) {
      const free = (isFree) => {
        setting.isFree = isFree;
        this.draw();
      };
      slider.aside.replaceChildren(this.kind === "tradeoff" ? checkbox("all values", setting.isFree, free) : drawn.get(setting) ?? "");
    }
  }

  menus() {
    const choice = (label, key, choices) => menu(label, choices, this[key], (item) => this.change({ [key]: item }));
    const titled = (items) => items.map((item) => [item.title, item]);
    const [settings, numbers] = [titled(this.settings), titled(this.numbers)];
    const others = settings.filter(([, setting]) => setting !== this.x);
    const kind = choice("Plot", "kind", KINDS.filter(([, each]) => each !== "heatmap" || others.length));
    if (this.kind === "tradeoff") return [kind, choice("x", "against", numbers), choice("y", "value", numbers)];
    if (this.kind === "heatmap") return [kind, choice("x", "x", settings), choice("y", "by", others), choice("Colour", "value", numbers)];
    const lines = others.length ? [choice("A line for each", "by", [["(one line)", null], ...others])] : [];
    return [kind, choice("x", "x", settings), choice("y", "value", numbers), ...lines];
  }

  switches() {
    const toggle = (label, isOn, set) =>
      checkbox(label, isOn, (checked) => {
        set(checked);
        this.change();
      });
    const log = (label, column) => toggle(label, this.isLog(column), (isOn) => this.logs.set(column, isOn));
    const more = (label, column) =>
      toggle(label, this.maximized.has(column), (isOn) => (isOn ? this.maximized.add(column) : this.maximized.delete(column)));
    if (this.kind === "tradeoff") {
      return [log("log x", this.against), log("log y", this.value), more("more x is better", this.against), more("more y is better", this.value)];
    }
    const keep = toggle("one scale for all slider positions", this.keepsScale, (isOn) => (this.keepsScale = isOn));
    if (this.kind === "heatmap") return [log("log colour", this.value), keep];
    return [...(this.x.column ? [log("log x", this.x.column)] : []), log("log y", this.value), keep];
  }

  draw() {
    for (const [setting, slider] of this.sliders) slider.show(setting.entries.indexOf(setting.entryOf(this.row)));
    showRow(this.section.querySelector(".details"), `Row ${this.rowNumbers[this.row]}`, this.table, this.row);
    const plot = this[this.kind]();
    const missing = plot.rows.filter((row) => !this.table.isFeasible(row)).length;
    const infeasible = missing ? `${missing.toLocaleString("en")} of these ${plot.rows.length.toLocaleString("en")} points are infeasible, and not drawn.` : "";
    this.section.querySelector(".status").textContent = [plot.note, infeasible].filter(Boolean).join(" ");
    return this.chart.draw(plot, this.revision);
  }

  /** The rows that the scale of the value must cover. */
  scaledRows(rows) {
    return this.keepsScale ? this.table.feasibleRows : rows.filter((row) => this.table.isFeasible(row));
  }

  along(setting, row) {
    return setting.entries.map((entry) => setting.moved(row, entry));
  }

  lines() {
    const { table, x, by, value, row } = this;
    const starts = by ? this.along(by, row) : [row];
    const shown = [...new Set([...evenlySpaced(starts, MOST_LINES), row])];
    const traces = shown.map((start) => {
      const rows = this.along(x, start);
      const name = by ? by.name(by.entryOf(start)) : "";
      return {
        type: "scatter",
        mode: x.length > MOST_MARKED ? "lines" : "lines+markers",
        line: { dash: x.column ? "solid" : "dot", width: x.column ? 2 : 1 },
        marker: { size: x.column ? 7 : 10, color: this.colors.get(name.toLowerCase()) },
        x: x.entries.map((entry) => x.position(entry)),
        y: rows.map((each) => table.plotted(value, each)),
        customdata: rows,
        name: plain(name),
        showlegend: Boolean(by),
      };
    });
    const rows = traces.flatMap((trace) => trace.customdata);
    return {
      traces,
      rows,
      x: x.column ? numberAxis(x.column, rows, this.isLog(x.column)) : entryAxis(x.label, x.names),
      y: numberAxis(value, this.scaledRows(rows), this.isLog(value)),
      chosen: [x.position(x.entryOf(row)), table.plotted(value, row)],
      legend: by?.label,
      note: shown.length < starts.length ? `${shown.length} of the ${starts.length} lines are drawn. The slider brings in any other.` : "",
    };
  }

  heatmap() {
    const { table, x, by, value, row } = this;
    const cells = this.along(by, row).map((start) => this.along(x, start));
    const [low, high] = value.extent(this.scaledRows(cells.flat()));
    const isLog = this.isLog(value) && low > 0;
    const scaled = (number) => (isLog && number !== null ? Math.log10(number) : number);
    const ticks = low > high ? [] : (isLog ? logTicks : linearTicks)(value, low, high);
    const trace = {
      type: "heatmap",
      z: cells.map((rows) => rows.map((each) => scaled(table.plotted(value, each)))),
      customdata: cells,
      zmin: scaled(low),
      zmax: scaled(high),
      colorscale: "Viridis",
      colorbar: { title: { text: plain(value.label), side: "right" }, thickness: 14, tickvals: ticks.map(scaled), ticktext: tickTexts(value, ticks) },
    };
    const chosen = [x, by].map((setting) => setting.entries.indexOf(setting.entryOf(row)));
    return { traces: [trace], rows: cells.flat(), x: entryAxis(x.label, x.names), y: entryAxis(by.label, by.names), chosen };
  }

  tradeoff() {
    const { table, against, value, row } = this;
    const free = this.settings.filter((setting) => setting.isFree);
    const rows = free.reduce((starts, setting) => starts.flatMap((start) => this.along(setting, start)), [row]);
    const defined = rows.filter((each) => table.plotted(against, each) !== null && table.plotted(value, each) !== null);
    const scoreOf = (column) => (each) => (this.maximized.has(column) ? -1 : 1) * column.values[each];
    const onFront = new Set(paretoRows(defined, scoreOf(against), scoreOf(value)));
    const front = evenlySpaced([...onFront], MOST_DOTS);
    const beaten = scattered(defined.filter((each) => !onFront.has(each)), MOST_DOTS);
    const axisOf = (column) => numberAxis(column, defined, this.isLog(column), aimOf(column, this.maximized.has(column)));
    const nDrawn = front.length + beaten.length;
    const sample = nDrawn < defined.length ? `, of which ${nDrawn.toLocaleString("en")} are drawn` : "";
    return {
      traces: frontTraces(table, against, value, { front, beaten, isJoined: true }),
      rows,
      x: axisOf(against),
      y: axisOf(value),
      chosen: [table.plotted(against, row), table.plotted(value, row)],
      note: `The front is that of ${defined.length.toLocaleString("en")} points of this page${sample}.`,
    };
  }
}
