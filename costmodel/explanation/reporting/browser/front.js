// The study's Pareto front, from front_view.py. A click on a design shows its breakdown.

const SPACE_FOR_NAMES = 0.3; // Of the x axis, added at its right.

class FrontPlot {
  constructor(section, view, table) {
    Object.assign(this, { section, table, workloads: view.workloads, showsAll: false, revision: 0 });
    this.objectives = view.objectives.map((k) => table.columns[k]);
    this.maximized = new Set(view.maximized.map((k) => table.columns[k]));
    [this.x, this.y] = [table.columns[view.x], table.columns[view.y]];
    this.chart = new Chart(section, table, (row) => this.choose(row));

    const objectives = this.objectives.map((column) => [column.title, column]);
    const controls = ["x", "y"].map((key) => menu(key, objectives, this[key], (column) => this.change({ [key]: column })));
    if (this.workloads.some(({ beaten, nearby }) => nearby.length < beaten.length)) {
      controls.push(checkbox("designs far behind the front", false, (showsAll) => this.change({ showsAll })));
    }
    section.querySelector(".controls").replaceChildren(...controls);
    if (this.workloads.length > 1) {
      const nameOf = (entry) => this.workloads[entry].name;
      this.slider = new Slider(view.per, this.workloads.length, nameOf, (entry) => this.showWorkload(entry));
      section.querySelector(".sliders").replaceChildren(this.slider.node);
    }
  }

  showWorkload(entry) {
    this.slider?.show(entry);
    return this.change({ workload: this.workloads[entry], row: this.workloads[entry].front[0] });
  }

  change(changes) {
    Object.assign(this, changes, { revision: this.revision + 1 });
    return this.choose(this.row);
  }

  choose(row) {
    this.row = row;
    const { table, x, y } = this;
    const { front, names } = this.workload;
    const beaten = this.showsAll ? this.workload.beaten : this.workload.nearby;
    const heading = front.includes(row) ? "A design on the front" : "A design that the front beat";
    showRow(this.section.querySelector(".details"), heading, table, row);
    const axisOf = (column) =>
      numberAxis(column, [...front, ...beaten], column.suitsLog([...front, ...beaten]), aimOf(column, this.maximized.has(column)));
    const traces = frontTraces(table, x, y, { front, beaten, names, isJoined: this.objectives.length === 2 });
    const [xAxis, yAxis] = [axisOf(x), axisOf(y)];
    const ends = xAxis.layout.range;
    if (names.length) ends[1] += SPACE_FOR_NAMES * (ends[1] - ends[0]);
    return this.chart.draw({ traces, x: xAxis, y: yAxis, chosen: [x.values[row], y.values[row]] }, this.revision);
  }
}
