// The program's ops and fusions. A fusion is whatever XLA launches, be it a single instruction.

const ops = new Map(facts.ops.map((op) => [op.id, op]));
const fusions = (facts.fusions ?? []).map((fusion, index) => ({ ...fusion, fusion: index }));
const isCompiled = "fusions" in facts;
const isTimed = "seconds" in facts;

/** The ids of the ops that read each op's outputs. */
const readers = new Map(facts.ops.map((op) => [op.id, []]));
for (const op of facts.ops) {
  for (const id of new Set(op.inputs.map((x) => x.from))) readers.get(id)?.push(op.id);
}

const typeOf = (op) => op.name.slice(0, op.name.lastIndexOf("#"));
const fullName = (op) => [...op.path, op.name].join("/");
const resultOf = (op) => format.type(op.outputs[0]?.type ?? "");
const engineName = (engine) => (engine ? `engine ${engine}` : "host");
const engineClass = (engine) =>
  engine === null ? "" : engine ? `engine-${(engine - 1) % 4}` : "engine-host";

/** A line, a fusion or a row of a table lists the ops that it is `forward` and `backward` for. */
const ownersOf = (item) => [...new Set([...(item.forward ?? []), ...(item.backward ?? [])])];

const ownerNames = (item) => [
  ...(item.forward ?? []).map((id) => ops.get(id).name),
  ...(item.backward ?? []).map((id) => `∇${ops.get(id).name}`),
];

/** The "seconds", "flops" or "bytes" of some ops: in pass 0, forward, in pass 1, or in both. */
const costOf = (ids, key, pass) =>
  sum(ids.map((id) => ops.get(id)[key] ?? [0, 0]).map((pair) => pair[pass] ?? sum(pair)));

const totalSeconds = Math.max(
  costOf([...ops.keys()], "seconds"), // It has the host's time.
  sum(fusions.map((x) => x.seconds ?? 0)), // It has that of fusions which are for no op.
);
const timeText = (seconds) => `${format.seconds(seconds)}, ${format.share(seconds / totalSeconds)}`;

const isStaged = fusions.some((fusion) => fusion.stage);
const fusionName = (x) => (isStaged ? `stage ${x.stage}: ${x.name}` : x.name);

/**
 * The fusions that some ops have a part in, the costliest first. Each comes with the `seconds` of
 * their part, and the `line` of the instruction that does the most of it.
 */
function launchesOf(ids) {
  const launches = fusions.flatMap((fusion) => {
    const parts = fusion.parts.filter((part) => ids.has(part.op));
    if (!parts.length) return [];
    const share = sum(parts.map((part) => part.share));
    const [seconds, bytes] = [share * (fusion.seconds ?? 0), share * fusion.bytes];
    const { line } = least(parts, (part) => -part.share);
    return { fusion, line, seconds, bytes, isProduct: fusion.product && share > 0 };
  });
  return launches.sort(
    (a, b) => b.seconds - a.seconds || b.isProduct - a.isProduct || b.bytes - a.bytes,
  );
}

/** The sizes of what the hungriest stage holds. */
const peakMemory = least(facts.memory ?? [], (sizes) => -sum(Object.values(sizes))) ?? {};

function searchText(op) {
  const values = [...op.inputs, ...op.outputs].map((x) => `${x.name} ${x.type}`);
  const types = op.outputs.map((x) => format.type(x.type));
  const attributes = op.attrs.map(([name, text]) => `${name}=${text}`);
  return [fullName(op), op.origin, op.source, ...values, ...types, ...attributes].join("\n");
}
