"use strict";
const byId = (id) => document.getElementById(id);
const number = (n) => n.toLocaleString("en");

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

byId("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || usual) === "dark" ? "light" : "dark";
});

for (const button of document.querySelectorAll(".command button")) {
  button.addEventListener("click", async () => {
    const code = button.previousElementSibling;
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

function filterGallery(most) {
  const [fault, mutation] = [byId("by-fault").value, byId("by-mutations").value];
  let matching = 0;
  for (const card of byId("gallery").children) {
    const fits =
      (!fault || card.dataset.fault === fault) &&
      (!mutation || card.dataset.mutations.split(" ").includes(mutation));
    card.hidden = !fits || ++matching > most;
  }
  const all = number(Number(byId("shown").dataset.all));
  byId("shown").textContent = `Showing ${Math.min(matching, most)} of ${all} failures`;
  byId("more").hidden = matching <= most;
}

if (byId("gallery")) {
  const first = 12;
  for (const id of ["by-fault", "by-mutations"]) {
    byId(id).addEventListener("change", () => filterGallery(first));
  }
  byId("more").addEventListener("click", () => {
    filterGallery(Infinity);
    byId("by-fault").focus({ preventScroll: true });
  });
  filterGallery(first);
}

function neuronRow([low, high, hit, strip, passed], index, sections) {
  const cells = element("span", "strip");
  const stops = [...strip].map((level, n) => {
    const [from, to] = [n, n + 1].map((edge) => (100 * edge) / strip.length);
    return `color-mix(in srgb, var(--blue) ${level * 11}%, var(--track)) ${from}% ${to}%`;
  });
  cells.style.background = `linear-gradient(to right, ${stops})`;
  const row = element("li", "");
  row.append(
    element("span", "soft", `#${index}`),
    element("span", "n", low),
    cells,
    element("span", "", high),
    element("span", "n", low === high && !hit ? "constant" : `${number(hit)} of ${number(sections)}`),
    element("span", "fell", passed && `went ${passed}`),
  );
  return row;
}

function neuronList(rows, total, sections) {
  const [cell, list] = [element("td", "neurons"), element("ol", "")];
  const order = rows.map((_, n) => n).sort((a, b) => rows[a][2] - rows[b][2]);
  const some = rows.length < total ? ` These are the first ${number(rows.length)}.` : "";
  const more = element("button", "", "Show more neurons");
  const extend = (count) => {
    list.append(...order.splice(0, count).map((n) => neuronRow(rows[n], n, sections)));
    more.hidden = !order.length;
  };
  more.addEventListener("click", () => extend(200));
  extend(16);
  const note = `Least covered first. The stronger the colour, the more sections were hit.${some}`;
  cell.append(element("p", "soft small", note), list, more);
  cell.colSpan = 99;
  return cell;
}

let neurons;
for (const button of document.querySelectorAll("[data-layer]")) {
  button.addEventListener("click", () => {
    const [row, open] = [button.closest("tr"), button.ariaExpanded === "true"];
    button.ariaExpanded = String(!open);
    if (open) return row.nextElementSibling.remove();
    neurons ??= JSON.parse(byId("neurons").textContent);
    const added = element("tr", "");
    const { layer, neurons: total } = button.dataset;
    added.append(neuronList(neurons.layers[layer], Number(total), neurons.sections));
    row.after(added);
  });
}
