// Puts the comparison of two programs on the page, and gives it its keys.

const STAGE_NAMES = new Map([
  ["program", "Program"],
  ["stablehlo", "StableHLO"],
  ["hlo", "HLO"],
  ["optimized", "Optimized HLO"],
  ["triton", "Triton"],
]);

function total({ name, before, after, unit }) {
  const text = unit === "bytes" ? format.bytes : format.count;
  if (before === after) return [name, text(before)];
  const [sign, kind] = after > before ? ["+", "more"] : ["−", "less"];
  const change = span(kind, ` ${sign}${text(Math.abs(after - before))}`);
  return [name, [`${text(before)} → ${text(after)}`, change]];
}

function showStage(stage) {
  stageTabs.press(stage);
  comparison.show(stage);
}

function chooseStage(stage) {
  showStage(stage);
  address.write({ stage: stage.name });
}

function showPosition(change) {
  const { length } = comparison.stage.changes;
  position.value = length ? `Change ${change + 1} of ${format.whole(length)}` : "No changes";
}

const { names, totals, first } = facts.comparison;
const stages = facts.comparison.stages.map((stage) => new Stage(stage));
const stageLabel = ({ name, changes }) => [
  STAGE_NAMES.get(name) ?? name,
  span("badge", format.whole(changes.length)),
];
const stageTabs = tabs(stages, stageLabel, chooseStage);
const position = html("output", { id: "position" });
const panes = [new Pane("before", names[0]), new Pane("after", names[1])];
const comparison = new Comparison(panes, showPosition);

function stepStage(by) {
  chooseStage(stages[nextStop([...stages.keys()], stages.indexOf(comparison.stage), by)]);
}

document.body.classList.add("comparison");
startFrame({
  summary: totals.map(total),
  tools: [
    assign(stageTabs.element, { id: "stages" }),
    position,
    button("↑", "The previous change (p)", () => comparison.step(-1)),
    button("↓", "The next change (n)", () => comparison.step(1)),
    button("Unchanged lines", "Unfold or fold them all (f)", () => comparison.switchFolds()),
  ],
  keys: [
    {
      does: "Go to the next or the previous change",
      keys: {
        ...both("n", "p", (x) => comparison.step(x)),
        ...both("j", "k", (x) => comparison.step(x)),
      },
    },
    { does: "Show the next or the previous stage", keys: both("]", "[", stepStage) },
    { does: "Unfold or fold all unchanged lines", keys: { f: () => comparison.switchFolds() } },
  ],
});
layout.start(new Split("sides", "row", 1, panes));
finder.places.push(comparison.place);
const stageNamed = (name) => stages.find((stage) => stage.name === name);
address.follow((fields) => showStage(stageNamed(fields.stage) ?? stageNamed(first) ?? stages[0]));
