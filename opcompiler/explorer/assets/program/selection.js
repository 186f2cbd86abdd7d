// What is selected. Every view draws itself from this, and the address names it.

const selection = {
  ops: new Set(),
  fusion: undefined, // The index of one, if that is what was selected.
  line: undefined, // The `pane` and the `index` of one, likewise.
  launches: [], // Those that the ops have a part in.
  fusions: new Set(), // Their indices.
  partners: new Set(), // The other ops in those.
  matches: new Set(), // The ops that the search finds.
  only: false, // Whether listings hide the lines of other ops.
  views: [],

  /** The view that a selection is made in, its `origin`, holds still. The others scroll to it. */
  set(chosen, { origin, passing } = {}) {
    this.show(chosen, origin);
    const runs = runsOf([...this.ops].sort((a, b) => a - b));
    const fields = {
      ops: runs.map(([first, last]) => (first < last ? `${first}-${last}` : first)).join(),
      fusion: this.fusion,
      pane: this.line?.pane,
      line: this.line && this.line.index + 1,
    };
    address.write(fields, passing);
  },

  /** An address may be that of another program, so what this one lacks is left out. */
  restore(fields) {
    const runs = (fields.ops?.match(/\d+(-\d+)?/g) ?? []).map((run) => run.split("-").map(Number));
    this.show({
      ids: [...ops.keys()].filter((id) => runs.some((run) => run[0] <= id && id <= run.at(-1))),
      fusion: fusions[Number(fields.fusion)]?.fusion,
      line: fields.pane && { pane: fields.pane, index: fields.line - 1 },
    });
  },

  show({ ids = [], fusion, line }, origin) {
    Object.assign(this, { fusion, line });
    this.ops = new Set(fusion === undefined ? ids : ownersOf(fusions[fusion]));
    this.launches = launchesOf(this.ops);
    const indices = fusion === undefined ? this.launches.map((x) => x.fusion.fusion) : [fusion];
    this.fusions = new Set(indices);
    const members = indices.flatMap((index) => ownersOf(fusions[index]));
    this.partners = new Set(members.filter((id) => !this.ops.has(id)));
    for (const view of this.views) view.update(view !== origin);
  },

  get isEmpty() {
    return !this.ops.size && this.fusion === undefined;
  },

  /** Selects the next or the previous op in program order. */
  move(step) {
    const ids = [...ops.keys()];
    const at = ids.findIndex((id) => this.ops.has(id));
    if (ids.length)
      this.set({ ids: [ids[nextStop([...ids.keys()], at, step)]] }, { passing: true });
  },

  /** How an item is lit: "forward", "backward", "fused" or not at all. */
  light(item) {
    if (this.fusion !== undefined && (item.fusion ?? this.fusion) !== this.fusion) return "";
    if (item.forward?.some((id) => this.ops.has(id))) return "forward";
    if (item.backward?.some((id) => this.ops.has(id))) return "backward";
    const isPartner = item.isOp && item.forward.some((id) => this.partners.has(id));
    return isPartner || this.fusions.has(item.fusion) ? "fused" : "";
  },

  owns(item) {
    return ["forward", "backward"].includes(this.light(item));
  },

  /** The classes of a line, or of an item that stands for ops. */
  kinds(item) {
    const isFound = item.isOp
      ? item.forward.some((id) => this.matches.has(id))
      : finder.finds(item.text ?? item.name);
    return [this.light(item), isFound && "found", item.heading && "heading"];
  },
};

finder.watchers.push(() => {
  const found = finder.query ? facts.ops.filter((op) => finder.finds(searchText(op))) : [];
  selection.matches = new Set(found.map((op) => op.id));
});

finder.places.push({
  name: "Ops",
  noun: "op",
  matches() {
    const isNamed = (id) => finder.finds(ops.get(id).name); // These come first.
    return [...selection.matches].sort((a, b) => isNamed(b) - isNamed(a));
  },
  go: (id) => selection.set({ ids: [id] }, { passing: true }),
});
