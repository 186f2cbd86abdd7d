// The ops as a tree of scopes, and which of those are unfolded.

const MOST_NODES = 500; // Unfolding a whole level stops here, to keep layout quick.

/**
 * An item for each op. In a large program, a constant, or an op that only passes on a stored
 * value, is folded into its one reader: that item has `members` too.
 */
function opItems() {
  const itemOf = (op) => ({ op, ids: [op.id] });
  const isConstant = (op) =>
    ops.size > LONGEST_LIST &&
    op.inputs.every((x) => x.stored && x.from === null) &&
    op.inputs.length <= 1 &&
    !costOf([op.id], "flops") &&
    readers.get(op.id).length === 1 &&
    ops.get(readers.get(op.id)[0]).parent === op.parent;
  const constants = new Set(facts.ops.filter(isConstant));
  const withConstants = (op) => {
    const own = [...new Set(op.inputs.map((x) => ops.get(x.from)))].filter((x) => constants.has(x));
    const members = [...own, op].map(itemOf);
    return own.length ? { op, members, ids: members.flatMap((x) => x.ids) } : itemOf(op);
  };
  return facts.ops.filter((op) => !constants.has(op)).map(withConstants);
}

const isScope = (item) => Boolean(item.members) && !item.op;

/** Every item has the `ids` of its ops, and is an `op` or has a `name` and `members`. */
function scopeTree() {
  const newScope = (name) => ({ name, members: [], named: new Map() });
  const root = newScope("");
  for (const item of opItems()) {
    let scope = root;
    for (const name of item.op.path) {
      if (!scope.named.has(name)) {
        scope.named.set(name, newScope(name));
        scope.members.push(scope.named.get(name));
      }
      scope = scope.named.get(name);
    }
    scope.members.push(item);
  }

  function finished(scope) {
    if (scope.op) return scope;
    let members = inBlocks(scope.members.map(finished));
    if (members.length === 1 && members[0].isBlock) members = members[0].members;
    if (members.length === 1 && scope !== root) {
      const [only] = members; // A box around one thing says nothing.
      return only.op ? only : { ...only, name: `${scope.name}/${only.name}` };
    }
    return { name: scope.name, members, ids: members.flatMap((member) => member.ids) };
  }
  return finished(root);
}

class Outline {
  constructor() {
    this.root = Object.assign(scopeTree(), { depth: 0 });
    const items = [this.root];
    for (const [index, item] of items.entries()) {
      item.key = `item ${index}`;
      for (const member of item.members ?? []) {
        items.push(Object.assign(member, { parent: item, depth: item.depth + 1 }));
      }
    }
    const leaves = items.filter((x) => x.op && x.op !== x.parent.op);
    this.leaves = new Map(leaves.map((x) => [x.op.id, x]));
    this.scopes = items.slice(1).filter((x) => x.members);
    this.open = new Set(); // By the reader.
    this.visited = []; // Open only while they hold the selection.
    this.depth = Infinity; // Deeper scopes are folded for the moment, whatever those two say.
    this.unfoldNamed(ops.size <= LONGEST_LIST ? ops.size : OUTLINE_LENGTH);
  }

  /** Opens name scopes, a whole level at a time, while no more than `most` nodes show. */
  unfoldNamed(most) {
    const level = this.nodes().filter((x) => isScope(x) && !x.isBlock);
    const count = this.nodes().length + sum(level.map((scope) => scope.members.length - 1));
    if (!level.length || count > most) return;
    this.unfold(level);
    this.unfoldNamed(most);
  }

  isOpen(item) {
    if (item === this.root) return true;
    return item.depth <= this.depth && (this.open.has(item) || this.visited.includes(item));
  }

  /** The ops and the folded scopes that show. */
  nodes(item = this.root) {
    return this.isOpen(item) ? item.members.flatMap((member) => this.nodes(member)) : [item];
  }

  /** Takes what shows as the reader's own choice. */
  settle() {
    this.open = new Set(this.scopes.filter((scope) => this.isOpen(scope)));
    this.visited = [];
    this.depth = Infinity;
  }

  toggle(scope) {
    this.settle();
    if (!this.open.delete(scope)) this.open.add(scope);
  }

  foldAll() {
    this.settle();
    this.open.clear();
  }

  /** Unfolds scopes in order, as far as there is room. */
  unfold(scopes) {
    let count = this.nodes().length;
    for (const scope of scopes) {
      if ((count += scope.members.length - 1) <= MOST_NODES) this.open.add(scope);
    }
  }

  /** Opens the way to the first of some ops, but no scope that they fill. */
  visit(ids) {
    const [first] = ids;
    this.visited = [];
    this.depth = Infinity;
    for (let scope = this.leaves.get(first).parent; scope; scope = scope.parent) {
      if (!scope.ids.every((id) => ids.has(id))) this.visited.push(scope);
    }
  }
}
