// Starting each plot of the page from the data that it carries.

async function start(id, open) {
  const section = document.getElementById(id);
  if (!section) return;
  try {
    const view = JSON.parse(section.querySelector("script").textContent);
    section.querySelector(".status").textContent = "";
    section.querySelector(".stage").hidden = false;
    await open(section, view, await Table.unpack(view.table));
    section.ariaBusy = "false";
  } catch (error) {
    section.querySelector(".status").textContent = `This browser cannot draw the plot: ${error.message}`;
    throw error;
  }
}

start("front-plot", (section, view, table) => new FrontPlot(section, view, table).showWorkload(0));
start("grid-plot", async (section, view, table) => new Explorer(section, view, table, await unpackNumbers(view.rowNumbers)).change());
