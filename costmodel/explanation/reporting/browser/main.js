// Starting each plot of the page from the data that it carries.

async function start(id, open) {
  const section = document.getElementById(id);
  if (!section) return;
  const notice = section.querySelector(".notice");
  try {
    const view = JSON.parse(section.querySelector("script").textContent);
    notice.hidden = true;
    section.querySelector(".stage").hidden = false;
    await open(section, view, await Table.unpack(view.table));
    section.ariaBusy = "false";
  } catch (error) {
    Object.assign(notice, { hidden: false, textContent: `This browser cannot draw the plot: ${error.message}` });
    throw error;
  }
}

start("front-plot", (section, view, table) => new FrontPlot(section, view, table).showWorkload(0));
start("grid-plot", async (section, view, table) => new Explorer(section, view, table, await unpackNumbers(view.rowNumbers)).change());
