// The page's controls. Text enters the page only through `element`, as text nodes, so it is never markup.

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** A menu of `[text, item]` pairs. `choose` is called with the item. */
function menu(label, choices, chosen, choose) {
  const options = choices.map(([text, item]) => element("option", { selected: item === chosen }, text));
  const select = element("select", { name: label, onchange: () => choose(choices[select.selectedIndex][1]) }, ...options);
  return element("label", {}, `${label} `, select);
}

function checkbox(label, checked, toggle) {
  const input = element("input", { type: "checkbox", name: label, checked, onchange: () => toggle(input.checked) });
  return element("label", {}, input, ` ${label}`);
}

/** A slider over the entries 0 to `length - 1`, which shows `nameOf(entry)` beside it. */
class Slider {
  constructor(title, length, nameOf, move) {
    this.nameOf = nameOf;
    const oninput = () => move(this.input.valueAsNumber);
    this.input = element("input", { type: "range", name: title, ariaLabel: title, min: 0, max: length - 1, oninput });
    this.output = element("output");
    this.aside = element("span", { className: "note" });
    this.node = element("div", { className: "slider" }, element("span", {}, title), this.input, this.output, this.aside);
  }

  show(entry) {
    this.input.value = entry;
    this.output.textContent = this.input.ariaValueText = this.nameOf(entry);
  }
}
