// What is selected and what is searched for. Every view draws itself from this.

/** A line, a fusion or a row of a table lists the ops that it is `forward` and `backward` for. */
const ownersOf = (item) => [...(item.forward ?? []), ...(item.backward ?? [])];

const selection = {
  ops: new Set(),
  fusions: new Set(), // The indices of those that the selected ops are in.
  partners: new Set(), // The other ops in those.
  only: false,
  query: "",
  matches: new Set(),
  views: [],

  /** The view that a selection is made in, its `origin`, holds still. The others scroll to it. */
  set(ids, origin) {
    this.ops = new Set(ids);
    const holds = (index) => ownersOf(fusions[index]).some((id) => this.ops.has(id));
    this.fusions = new Set([...fusions.keys()].filter(holds));
    const members = [...this.fusions].flatMap((index) => ownersOf(fusions[index]));
    this.partners = new Set(members.filter((id) => !this.ops.has(id)));
    for (const view of this.views) view.update(view !== origin);
  },

  search(text) {
    this.query = text.trim().toLowerCase();
    const found = this.query ? facts.ops.filter((op) => this.finds(searchText(op))) : [];
    this.matches = new Set(found.map((op) => op.id));
    for (const view of this.views) view.update(false);
  },

  finds(text) {
    return this.query !== "" && text.toLowerCase().includes(this.query);
  },

  /** Selects the op that is `step` on from the selected one, among `ids`. */
  move(step, ids = [...ops.keys()]) {
    const index = ids.findIndex((id) => this.ops.has(id));
    if (ids.length) this.set([ids.at(index < 0 ? Math.min(step, 0) : (index + step) % ids.length)]);
  },

  /** How an item is lit: "forward", "backward", "fused" or not at all. */
  light(item) {
    if (item.forward?.some((id) => this.ops.has(id))) return "forward";
    if (item.backward?.some((id) => this.ops.has(id))) return "backward";
    const isPartner = item.isOp && item.forward.some((id) => this.partners.has(id));
    return isPartner || this.fusions.has(item.fusion) ? "fused" : "";
  },
};

function searchText(op) {
  const values = [...op.inputs, ...op.outputs].map((x) => `${x.name} ${x.type}`);
  const types = op.outputs.map((x) => format.type(x.type));
  return [fullName(op), op.origin, op.source, ...values, ...types].join("\n");
}
