// Gives a long list of ops an outline: runs of a repeated block, and parts between those.
//
// A block is always a stretch of the program's order, so folding it makes no cycle in the graph.

const LONGEST_LIST = 48; // A scope with more members is divided,
const OUTLINE_LENGTH = 18; // into about this many.
const SMALLEST_PART = 6;
const LONGEST_BLOCK = 300;

/** The members of a scope, in blocks if they are too many to take in. */
function inBlocks(members) {
  if (members.length <= LONGEST_LIST) return members;
  const outline = withRuns(members, signaturesOf(members), cutCosts(members));
  if (outline.length <= OUTLINE_LENGTH) return outline;
  const runs = outline.filter((x) => x.repeats).length;
  if (runs > OUTLINE_LENGTH / 2) return inParts(outline, outline.length / OUTLINE_LENGTH);
  const size = (outline.length - runs) / (OUTLINE_LENGTH - runs);
  const stretches = [[]];
  for (const x of outline) {
    if (x.repeats) stretches.push([x], []);
    else stretches.at(-1).push(x);
  }
  return stretches.flatMap((stretch) => inParts(stretch, size));
}

/** A number for each member, which is the same for those with the same types of op. */
function signaturesOf(members) {
  const texts = members.map((x) => x.ids.map((id) => typeOf(ops.get(id))).join());
  const numbers = new Map(texts.map((text, index) => [text, index]));
  return texts.map((text) => numbers.get(text));
}

/** How bad it is to start a block at each member. Few values should cross, into a new layer. */
function cutCosts(members) {
  const positions = new Map(members.flatMap((x, index) => x.ids.map((id) => [id, index])));
  const lastReaders = [...members.keys()];
  for (const [id, index] of positions) {
    for (const { from } of ops.get(id).inputs.filter((x) => positions.has(x.from))) {
      lastReaders[positions.get(from)] = Math.max(lastReaders[positions.get(from)], index);
    }
  }
  const ending = members.map(() => 0);
  for (const index of lastReaders) ending[index]++;
  const isMatrix = (x) => x.stored && x.type.includes(",");
  let crossing = 0;
  return members.map((member, index) => {
    const cost = crossing + (ops.get(member.ids[0]).inputs.some(isMatrix) ? 0 : 1.5);
    crossing += 1 - ending[index];
    return cost;
  });
}

/** The `count` repeats of `period` members that spare the most. They may start `slack` later. */
function bestRun(signatures) {
  let best = { spared: SMALLEST_PART - 1 };
  for (let period = 1; period <= Math.min(signatures.length / 2, LONGEST_BLOCK); period++) {
    let start = 0;
    for (let end = period; end <= signatures.length; end++) {
      if (signatures[end] === signatures[end - period]) continue;
      const count = Math.floor((end - start) / period);
      const spared = (count - 1) * period;
      if (spared > best.spared)
        best = { start, period, count, spared, slack: (end - start) % period };
      start = end - period + 1;
    }
  }
  return best.count && best;
}

function withRuns(members, signatures, costs) {
  const run = bestRun(signatures);
  if (!run) return members;
  const { period, count } = run;
  const start = least(range(run.start, run.start + run.slack + 1), (x) => costs[x + period]);
  const repeats = range(0, count).map((n) => {
    const first = start + n * period;
    return blockOf(inBlocks(members.slice(first, first + period)));
  });
  const parts = count > LONGEST_LIST ? inParts(repeats, count / OUTLINE_LENGTH) : repeats;
  const name = `${count} × ${repeats[0].op ? typeOf(repeats[0].op) : repeats[0].name}`;
  const around = (...ends) =>
    withRuns(...[members, signatures, costs].map((x) => x.slice(...ends)));
  const whole = { ...blockOf(parts), name, repeats: count };
  return [...around(0, start), whole, ...around(start + count * period)];
}

/** Divides members into blocks of about `size`, where the cuts cost the least. */
function inParts(members, size) {
  if (members.length < 3) return members;
  size = Math.max(SMALLEST_PART, Math.ceil(size));
  const costs = cutCosts(members);
  const leeway = Math.floor(size / 2);
  const parts = [];
  let start = 0;
  while (members.length - start > size + leeway + 1) {
    const aim = start + size;
    const cost = (x) => costs[x] + Math.abs(x - aim) / size;
    const end = least(range(aim - leeway, aim + leeway + 1), cost);
    parts.push(members.slice(start, end));
    start = end;
  }
  parts.push(members.slice(start));
  const divided = (part) =>
    part.length > LONGEST_LIST ? inParts(part, part.length / OUTLINE_LENGTH) : part;
  return parts.map((part) => blockOf(divided(part)));
}

/** A block is named for the two types of op that do the most of its work. */
function blockOf(members) {
  if (members.length === 1) return members[0];
  const ids = members.flatMap((member) => member.ids);
  const work = new Map();
  for (const id of ids) {
    const type = typeOf(ops.get(id));
    const weights = ops.get(id).inputs.filter((x) => x.stored && x.type.includes(",")).length;
    work.set(type, (work.get(type) ?? 0) + costOf([id], "flops") + 100 * weights + 1);
  }
  const main = [...work.keys()].sort((a, b) => work.get(b) - work.get(a)).slice(0, 2);
  const name = [...work.keys()].filter((type) => main.includes(type)).join(", ");
  return { name, members, ids, isBlock: true };
}
