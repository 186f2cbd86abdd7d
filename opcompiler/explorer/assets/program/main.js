// Puts a program's panes on the page, and gives it its keys.

function summary() {
  const count = [ops.size === 1 ? "op" : "ops", format.whole(ops.size)];
  if (!isCompiled) return [count];
  return [
    count,
    [fusions.length === 1 ? "launch" : "launches", format.whole(fusions.length)],
    ["stages", facts.memory.length > 1 && format.whole(facts.memory.length)],
    ["FLOPs", format.count(costOf([...ops.keys()], "flops"))],
    ["at peak", format.bytes(sum(Object.values(peakMemory)))],
    isTimed ? [`a run on ${facts.device}`, format.seconds(facts.seconds.run)] : ["", facts.device],
    ["to compile", isTimed && format.seconds(facts.seconds.compile)],
  ];
}

/** The panes that the page has data for, in the order of their buttons. Few show at the start. */
function makePanes() {
  const pane = (id, name, wanted, weight, data = facts[id]) =>
    isCompiled && data?.length > 0 && new Pane(id, name, { wanted, weight });
  return {
    source: pane("source", "Source", true, 200),
    graph: new Pane("graph", "Graph", { wanted: isCompiled || undefined, weight: 480 }),
    ops: pane("ops", "Ops", false, 300),
    passes: pane("passes", "Passes", false, 600),
    stablehlo: pane("stablehlo", "StableHLO", false, 500),
    triton: pane("triton", "Triton", false, 500),
    optimized: pane("optimized", "Optimized HLO", true, 500),
    costs: pane("costs", "Costs", true, 590, facts.ops),
    details: new Pane("details", "Selection", { weight: isCompiled ? 410 : 320 }),
  };
}

function arrange(panes) {
  const { source, graph, ops, passes, stablehlo, optimized, triton, costs, details } = panes;
  if (!isCompiled) return new Split("page", "row", 1, [graph, details]);
  return new Split("page", "row", 1, [
    new Split("program", "column", 310, [source, graph]),
    new Split("results", "column", 690, [
      new Split("code", "row", 610, [
        new Split("planned", "column", 500, [ops, passes]),
        new Split("lowered", "column", 500, [stablehlo, triton]),
        optimized,
      ]),
      new Split("figures", "row", 390, [costs, details]),
    ]),
  ]);
}

function switchOnly() {
  selection.only = !selection.only;
  only.setAttribute("aria-pressed", selection.only);
  for (const listing of listings) listing.update(false);
}

const panes = makePanes();
const toggles = Object.values(panes).map((pane) => pane.toggle);
const only = button("Only selected", "Hide the lines of other ops (f)", switchOnly);
assign(only, { id: "only", "aria-pressed": false });

startFrame({
  summary: summary(),
  tools: isCompiled && [html("nav", { id: "toggles", "aria-label": "Panes" }, toggles), only],
  clear: () => selection.set({}),
  keys: [
    { does: "Select the next or the previous op", keys: both("j", "k", (x) => selection.move(x)) },
    {
      label: "↓, ↑",
      does: "The same, or move by rows in the pane that has the focus",
      keys: both("ArrowDown", "ArrowUp", (x) => selection.move(x)),
    },
    {
      does: "Go to the next or the previous lines of the selection",
      keys: both("n", "p", (x) => listings.forEach((listing) => listing.step(x))),
    },
    { does: "Show only the lines of the selection", keys: { f: switchOnly } },
    {
      label: "+, -",
      does: "Zoom the graph. Ctrl and the wheel zoom at the pointer.",
      keys: { ...both("+", "-", (x) => graph.zoom(x)), "=": () => graph.zoom(1) },
    },
    { does: "Fit the graph to its pane", keys: { 0: () => graph.fit() } },
    { label: "Enter", does: "Fold or unfold the scope that has the focus" },
    { label: "Esc", does: "Clear the search, and then the selection" },
  ],
});
layout.start(arrange(panes));

const listings = Object.entries({
  source: SourceListing,
  ops: OpListing,
  optimized: OptimizedListing,
  stablehlo: CodeListing,
  triton: TritonListing,
}).flatMap(([id, View]) => (panes[id] ? new View(panes[id], facts[id]) : []));
const graph = new Graph(panes.graph);
const passes = panes.passes && new Passes(panes.passes, facts.passes);
selection.views.push(...listings, graph, new Details(panes.details));
if (panes.costs) selection.views.push(new Costs(panes.costs));
finder.places.push(...[...listings, passes].map((view) => view.place).filter(Boolean));
address.follow((fields) => selection.restore(fields));
