// Drawing with plotly.js. Each point carries its row as `customdata`, and ticks are in the user's units.

const MOST_TICKS = 7;
const LONGEST_TICK = 32; // Characters.
const FRONT_COLOR = "#1f77b4";
const BEATEN_COLOR = "#b4bac2";

/** Plotly reads tags such as <a> in any text. */
function plain(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function titleOf(text) {
  return { text: plain(text), standoff: 12 };
}

function shortened(text) {
  return text.length > LONGEST_TICK ? `${text.slice(0, LONGEST_TICK - 1)}…` : text;
}

/** Values that are round in the unit shown: 100 Gb/s, not 12.5 GB/s. */
function linearTicks(column, low, high) {
  if (!(high > low)) return [low];
  const { factor } = column.unitFor(Math.max(Math.abs(low), Math.abs(high)));
  const rough = (high - low) / factor / MOST_TICKS;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((multiple) => multiple * power >= rough) * power * factor;
  const first = Math.ceil(low / step);
  return range(Math.floor(high / step) - first + 1).map((k) => (first + k) * step);
}

function logTicks(column, low, high) {
  if (high < 4 * low) return linearTicks(column, low, high);
  const [base, one] = column.isBinary ? [2, 1] : [10, column.unitFor(low).factor];
  const [first, last] = [low, high].map((end) => Math.floor(Math.log(end / one) / Math.log(base)));
  const stride = Math.ceil((last - first + 1) / MOST_TICKS);
  const multiples = base === 10 && last - first < 3 ? [1, 2, 5] : [1];
  return range(last - first + 2)
    .map((k) => first + k)
    .filter((power) => power % stride === 0)
    .flatMap((power) => multiples.map((multiple) => multiple * one * base ** power))
    .filter((tick) => tick >= low && tick <= high);
}

function tickTexts(column, ticks) {
  return ticks.map((tick) => (tick ? plain(column.format(tick)) : "0"));
}

/** An axis for a column of numbers, wide enough for some `rows`. It is linear if any is not positive. */
function numberAxis(column, rows, wantsLog, label = column.label) {
  const extent = column.extent(rows);
  const isLog = wantsLog && extent[0] > 0;
  const [low, high] = extent[0] > extent[1] ? [0, 1] : extent.map(isLog ? Math.log10 : Number);
  const margin = 0.06 * (high - low || Math.abs(high) || 1);
  const ends = [low - margin, high + margin];
  return { column, layout: { title: titleOf(label), type: isLog ? "log" : "linear", range: ends } };
}

/** An axis whose entries stand at 0, 1, 2 and so on. */
function entryAxis(label, names) {
  const tickvals = evenlySpaced(range(names.length), 16);
  const ticktext = tickvals.map((entry) => plain(shortened(names[entry])));
  return { layout: { title: titleOf(label), type: "linear", range: [-0.5, names.length - 0.5], tickvals, ticktext } };
}

function ticksOf({ column }, { type, range: ends }) {
  const tickvals = type === "log" ? logTicks(column, 10 ** ends[0], 10 ** ends[1]) : linearTicks(column, ...ends);
  return { tickvals, ticktext: tickTexts(column, tickvals) };
}

function pointsOf(table, x, y, rows, style) {
  const [xs, ys] = [x, y].map((column) => rows.map((row) => table.plotted(column, row)));
  return { type: "scatter", mode: "markers", x: xs, y: ys, customdata: rows, ...style };
}

/** The traces of a front over the designs that it beat. `names` go with its rows. */
function frontTraces(table, x, y, { front, beaten, names = [], isJoined }) {
  const order = range(front.length).sort((a, b) => x.values[front[a]] - x.values[front[b]]);
  const mode = ["markers", isJoined && "lines", names.length && "text"].filter(Boolean).join("+");
  return [
    pointsOf(table, x, y, beaten, { name: "designs that it beat", marker: { color: BEATEN_COLOR, size: 6 }, legendrank: 2 }),
    pointsOf(table, x, y, order.map((k) => front[k]), {
      name: "the front",
      mode,
      marker: { color: FRONT_COLOR, size: 9 },
      line: { width: 1.5 },
      text: order.map((k) => plain(names[k] ?? "")),
      textposition: "top right",
      cliponaxis: false,
      legendrank: 1,
    }),
  ];
}

function aimOf(column, isMaximized) {
  return `${column.label} (${isMaximized ? "more" : "less"} is better)`;
}

/** A plot that shows a row's values under the pointer, and calls `choose` with the row that is clicked. */
class Chart {
  constructor(section, table, choose) {
    this.node = section.querySelector(".chart");
    this.tooltip = section.querySelector(".tooltip");
    Object.assign(this, { table, choose, isListening: false });
  }

  /** `chosen` is the point [x, y] to ring. The reader's zoom lasts until `revision` changes. */
  async draw({ traces, x, y, chosen, legend = "" }, revision) {
    this.tooltip.hidden = true; // Plotly forgets the point under the pointer, and would never say that it left.
    this.axes = { xaxis: x, yaxis: y };
    const ring = { symbol: "circle-open", size: 17, color: "#d6336c", line: { width: 2.5 } };
    const data = [
      ...traces.map((trace) => ({ ...trace, hoverinfo: "none" })),
      { type: "scatter", mode: "markers", x: [chosen[0]], y: [chosen[1]], marker: ring, hoverinfo: "skip", showlegend: false },
    ];
    const axisOf = (axis) => ({ ...axis.layout, ...(axis.column && ticksOf(axis, axis.layout)), automargin: true, zeroline: false });
    const layout = {
      xaxis: axisOf(x),
      yaxis: axisOf(y),
      font: { family: "system-ui, sans-serif", size: 13, color: "#1c2430" },
      margin: { l: 70, r: 30, t: 40, b: 55 },
      legend: { title: { text: plain(legend) }, orientation: "h", y: 1.02, yanchor: "bottom" },
      modebar: { orientation: "v" },
      hovermode: "closest",
      uirevision: revision,
    };
    const config = {
      responsive: true,
      displaylogo: false,
      doubleClick: "autosize",
      modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]],
    };
    await Plotly.react(this.node, data, layout, config);
    if (!this.isListening) this.listen();
    await this.retick();
  }

  listen() {
    this.isListening = true;
    this.node.on("plotly_hover", ({ points, event }) => showTooltip(this.tooltip, this.table, points[0].customdata, event));
    this.node.on("plotly_unhover", () => (this.tooltip.hidden = true));
    this.node.addEventListener("pointerleave", () => (this.tooltip.hidden = true));
    this.node.on("plotly_click", ({ points }) => this.choose(points[0].customdata));
    this.node.on("plotly_relayout", () => this.retick());
  }

  /** Ticks for the ranges that the reader has zoomed to. */
  async retick() {
    const changes = {};
    for (const [name, axis] of Object.entries(this.axes).filter(([, each]) => each.column)) {
      const { tickvals, ticktext } = ticksOf(axis, this.node.layout[name]);
      if (String(tickvals) === String(this.node.layout[name].tickvals)) continue;
      Object.assign(changes, { [`${name}.tickvals`]: tickvals, [`${name}.ticktext`]: ticktext });
    }
    if (Object.keys(changes).length) await Plotly.relayout(this.node, changes);
  }
}
