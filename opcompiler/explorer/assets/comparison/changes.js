// Finds the parts in which two lines differ.

const LARGEST_TABLE = 250_000; // Pairs of words. Beyond it, the whole middle counts as changed.

const wordsOf = (text) => text.match(/\d+|[A-Za-z_]+|\s+|./gsu) ?? [];

/** For each of two texts, the start and the end of each part that the other lacks. */
function changedParts(left, right) {
  const sides = [wordsOf(left), wordsOf(right)];
  const kept = commonWords(...sides);
  return sides.map((words, side) => {
    let end = 0;
    const spans = words.map((word) => [end, (end += word.length)]);
    return spans.filter((_, index) => !kept[side].has(index));
  });
}

/** The indices, in each list, of a longest common subsequence. */
function commonWords(a, b) {
  const kept = [new Set(), new Set()];
  const keep = (i, j) => kept[0].add(i) && kept[1].add(j);
  let [start, m, n] = [0, a.length, b.length];
  for (; start < Math.min(m, n) && a[start] === b[start]; start++) keep(start, start);
  while (Math.min(m, n) > start && a[m - 1] === b[n - 1]) keep(--m, --n);
  if ((m - start) * (n - start) > LARGEST_TABLE) return kept;

  // The length of the longest that starts at i and j.
  const table = range(start, m + 1).map(() => new Uint16Array(n - start + 1));
  const length = (i, j) => table[i - start][j - start];
  for (let i = m - 1; i >= start; i--) {
    for (let j = n - 1; j >= start; j--) {
      table[i - start][j - start] =
        a[i] === b[j] ? length(i + 1, j + 1) + 1 : Math.max(length(i + 1, j), length(i, j + 1));
    }
  }
  for (let [i, j] = [start, start]; i < m && j < n;) {
    if (a[i] === b[j]) keep(i++, j++);
    else if (length(i + 1, j) >= length(i, j + 1)) i++;
    else j++;
  }
  return kept;
}
