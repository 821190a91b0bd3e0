// The rows that page_table.py packed, and their values as text in the user's units.
"use strict";

const ROUNDS_UP = 1.00005; // So that 999.99 ns becomes 1 us.
const LOG_SPAN = 20; // Values that span this factor get a log scale.
const LOG_SPAN_OF_SIZES = 4;

async function unpackNumbers(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Float64Array(await new Response(inflated).arrayBuffer());
}

/** To some significant digits. A tie goes to the even digit, as it does in Python's tables. */
function rounded(value, digits) {
  const [mantissa, exponent] = value.toExponential(60).split("e");
  const end = mantissa.indexOf(".") + digits;
  const isTie = /^50*$/.test(mantissa.slice(end));
  const isEven = Number(mantissa[end - 1]) % 2 === 0;
  return Number(isTie && isEven ? `${mantissa.slice(0, end)}e${exponent}` : value.toPrecision(digits));
}

/** Some significant digits, or all the whole ones of a number that has more and is below `limit`. */
function digitsOf(value, digits, limit) {
  const size = Math.abs(value);
  const whole = size < limit ? Math.floor(size).toFixed(0).length : 0;
  const number = rounded(value, Math.max(digits, whole));
  const isPlain = size === 0 || (Math.abs(number) >= 1e-4 && size < limit);
  return isPlain ? String(number) : number.toExponential().replace(/(?<=e[+-])\d$/, "0$&");
}

/** A column's `values` are in bytes and seconds. Those of a column of text are codes. */
class Column {
  constructor(packed, values) {
    Object.assign(this, packed, { values, texts: new Map(packed.texts) });
  }

  unitFor(value) {
    return this.ladder.findLast((unit) => Math.abs(value) * ROUNDS_UP >= unit.least) ?? this.ladder[0];
  }

  /** As `Units.text` in costmodel/inputs/display.py. */
  format(value) {
    if (this.texts.has(value)) return this.texts.get(value);
    if (Number.isNaN(value)) return "";
    if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
    const { name, factor } = this.unitFor(value);
    if (!name) return digitsOf(value, 6, 1e15);
    return digitsOf(value / factor, 4, 1e9) + (/^[%/]/.test(name) ? "" : " ") + name;
  }

  text(row) {
    return this.format(this.values[row]);
  }

  /** The least and the greatest finite value in some rows. */
  extent(rows) {
    let [low, high] = [Infinity, -Infinity];
    for (const row of rows) {
      const value = this.values[row];
      if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
    return [low, high];
  }

  suitsLog(rows) {
    const [low, high] = this.extent(rows);
    return low > 0 && high >= low * (this.isBinary ? LOG_SPAN_OF_SIZES : LOG_SPAN);
  }
}

class Table {
  static async unpack(packed) {
    const unpackColumn = async (column) => new Column(column, await unpackNumbers(column.values));
    return new Table(packed, await Promise.all(packed.columns.map(unpackColumn)));
  }

  constructor(packed, columns) {
    this.columns = columns;
    this.feasible = columns[packed.feasible];
    this.reason = columns[packed.reason];
    this.breakdowns = packed.breakdowns.map(({ title, parts }) => ({ title, parts: parts.map((k) => columns[k]) }));
    const apart = new Set([this.feasible, this.reason, ...this.breakdowns.flatMap(({ parts }) => parts)]);
    this.listed = columns.filter((column) => !apart.has(column)); // Those that a row's values show.
    this.feasibleRows = range(this.feasible.values.length).filter((row) => this.isFeasible(row));
  }

  isFeasible(row) {
    return this.feasible.text(row) === "yes";
  }

  /** What to plot: null, which leaves a gap, where the row is infeasible or the value undefined. */
  plotted(column, row) {
    return this.isFeasible(row) && Number.isFinite(column.values[row]) ? column.values[row] : null;
  }
}

function range(length) {
  return Array.from({ length }, (_, index) => index);
}

/** At most `most` items of a list, from its first to its last. */
function evenlySpaced(items, most) {
  if (items.length <= most) return items;
  return range(most).map((k) => items[Math.round((k * (items.length - 1)) / (most - 1))]);
}
