// Arithmetic on lists, and numbers as text.

const sum = (numbers) => (numbers ?? []).reduce((total, x) => total + x, 0);
const largest = (numbers) => numbers.reduce((most, x) => Math.max(most, x), 0);
const clamp = (x, low, high) => Math.max(low, Math.min(x, high));
const range = (start, end) => Array.from({ length: end - start }, (_, index) => start + index);
const indicesOf = (items, test) => [...items.keys()].filter((index) => test(items[index], index));

/** The first of the items with the lowest `cost`. */
function least(items, cost) {
  const costs = items.map(cost);
  return items[costs.reduce((best, x, index) => (x < costs[best] ? index : best), 0)];
}

/** The runs of consecutive numbers in a sorted list, each as its first and its last. */
function runsOf(numbers) {
  const runs = [];
  for (const n of numbers) {
    if (runs.at(-1)?.[1] === n - 1) runs.at(-1)[1] = n;
    else runs.push([n, n]);
  }
  return runs;
}

/** The one of the sorted `stops` that comes after `at`, or before it, going round at the ends. */
function nextStop(stops, at, step) {
  if (step > 0) return stops.find((x) => x > at) ?? stops[0];
  return stops.findLast((x) => x < at) ?? stops.at(-1);
}

function scaled(value, step, units) {
  let index = 0;
  for (; value >= 999.5 && index < units.length - 1; index++) value /= step;
  return `${Number(value.toPrecision(3))} ${units[index]}`.trim();
}

const format = {
  whole: (n) => n.toLocaleString("en"),
  count: (n) => scaled(n, 1000, ["", "k", "M", "G", "T"]),
  bytes: (n) => scaled(n, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]),
  seconds: (n) => scaled(n * 1e9, 1000, ["ns", "µs", "ms", "s"]),
  share: (n) => (n < 0.001 ? "<0.1%" : `${(100 * n).toFixed(n < 0.0995 ? 1 : 0)}%`),
  type: (text) => text.replace(/^bfloat/, "bf").replace(/^(?:(f)loat|(i)nt|(u)int)/, "$1$2$3"),
};

const plural = (count, noun) => `${format.whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
