// The ops as a tree of scopes, and which of those are unfolded.

const MOST_NODES = 500; // Unfolding a whole level stops here, to keep layout quick.

/** Every item has the `ids` of its ops, and is an `op` or has a `name` and `members`. */
function scopeTree() {
  const newScope = (name) => ({ name, members: [], named: new Map() });
  const root = newScope("");
  for (const op of facts.ops) {
    let scope = root;
    for (const name of op.path) {
      if (!scope.named.has(name)) {
        scope.named.set(name, newScope(name));
        scope.members.push(scope.named.get(name));
      }
      scope = scope.named.get(name);
    }
    scope.members.push({ op, ids: [op.id] });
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
    this.leaves = new Map(items.filter((x) => x.op).map((x) => [x.op.id, x]));
    this.scopes = items.slice(1).filter((x) => x.members);
    this.open = new Set(); // By the reader.
    this.visited = []; // Open only while they hold the selection.
    this.depth = Infinity; // Deeper scopes are folded for the moment, whatever those two say.
    // A small program starts with all its ops in view, and a large one as an outline.
    const named = this.scopes.filter((scope) => !scope.isBlock);
    this.unfold(named, ops.size <= LONGEST_LIST ? ops.size : OUTLINE_LENGTH);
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
  unfold(scopes, most = MOST_NODES) {
    let count = this.nodes().length;
    for (const scope of scopes) {
      if (!this.isOpen(scope.parent)) continue;
      if ((count += scope.members.length - 1) <= most) this.open.add(scope);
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
