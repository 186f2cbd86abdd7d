// Puts the panes on the page, and handles the header and the keys.

function summary() {
  const entries = [["ops", ops.size]];
  if (facts.fusions) {
    entries.push(
      ["fusions", fusions.length],
      ["stages", facts.memory.length > 1 && facts.memory.length],
      ["FLOPs", format.count(sum(facts.ops.map((op) => sum(op.flops))))],
      ["at peak", format.bytes(sum(Object.values(peakMemory())))],
      [`a run on ${facts.device}`, facts.seconds && format.seconds(facts.seconds.run)],
      ["to compile", facts.seconds && format.seconds(facts.seconds.compile)],
    );
  }
  const entry = ([term, value]) =>
    html("div", {}, html("dt", {}, term), html("dd", {}, `${value}`));
  return entries.filter(([, value]) => value).map(entry);
}

/** A button that shows or hides a pane. */
function toggle(section) {
  const button = html("button", { "aria-pressed": true }, section.getAttribute("aria-label"));
  button.onclick = () => {
    section.hidden = !section.hidden;
    button.setAttribute("aria-pressed", !section.hidden);
    refresh();
  };
  return button;
}

const refresh = () => selection.set(selection.ops);

function switchTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = dataset.theme === "dark" ? "light" : "dark";
  refresh();
}

function switchOnly() {
  selection.only = !selection.only;
  byId("only").setAttribute("aria-pressed", selection.only);
  refresh();
}

function search(text) {
  byId("search").value = text;
  selection.search(text);
  byId("found").value = selection.query && plural(selection.matches.size, "op");
}

/** Goes to the next op that the search finds, or if there is none, to the next line. */
function nextMatch(step) {
  if (selection.matches.size) selection.move(step, [...selection.matches]);
  else for (const listing of listings) listing.step(step);
}

const isDark = matchMedia("(prefers-color-scheme: dark)").matches;
document.documentElement.dataset.theme = isDark ? "dark" : "light";
document.body.classList.toggle("drawing", !facts.fusions);
document.title = byId("title").textContent = facts.title;
byId("summary").append(...summary());

const opLines = facts.fusions && facts.ops.map((op) => ({ forward: [op.id], isOp: true }));
const listings = [
  ["source", facts.source, sourceLine],
  ["ops", opLines, opLine],
  ["stablehlo", facts.stablehlo, codeLine(HLO_TOKENS), { filtered: true }],
  ["triton", facts.triton, codeLine(PYTHON_TOKENS), { filtered: true }],
  ["optimized", facts.optimized, codeLine(HLO_TOKENS), { filtered: true }],
].flatMap(([id, lines, ...rest]) => {
  if (lines?.length) return new Listing(byId(id), lines, ...rest);
  byId(id).remove();
  return [];
});
if (facts.fusions) selection.views.push(new Table(byId("costs")));
else byId("costs").remove();
const graph = new Graph(byId("graph"));
selection.views.push(...listings, graph, new Details(byId("details")));
byId("toggles").append(...[...document.querySelectorAll("section:not(#details)")].map(toggle));
refresh();

byId("theme").onclick = switchTheme;
byId("only").onclick = switchOnly;
byId("search").oninput = (event) => search(event.target.value);

const KEYS = {
  j: () => selection.move(1),
  k: () => selection.move(-1),
  ArrowDown: () => selection.move(1),
  ArrowUp: () => selection.move(-1),
  n: () => listings.forEach((listing) => listing.step(1)),
  p: () => listings.forEach((listing) => listing.step(-1)),
  f: switchOnly,
  t: switchTheme,
  "/": () => byId("search").select(),
  "?": () => byId("keys").togglePopover(),
  "+": () => graph.scale(graph.zoom * 1.25),
  "-": () => graph.scale(graph.zoom / 1.25),
  0: () => graph.fit(),
};

document.onkeydown = (event) => {
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") {
    if (selection.query) search("");
    else selection.set([]);
    byId("search").blur();
  } else if (event.target === byId("search")) {
    if (event.key === "Enter") nextMatch(event.shiftKey ? -1 : 1);
  } else if (Object.hasOwn(KEYS, event.key)) {
    event.preventDefault();
    KEYS[event.key]();
  }
};
