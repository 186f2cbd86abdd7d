// Colours a line of code, and marks in it what the search finds.

/** Each group of a syntax is named for the class of what it matches. */
const syntaxOf = (...parts) => new RegExp(parts.map((part) => part.source).join("|"), "g");

const HLO = syntaxOf(
  /(?<faint>\bmetadata=\{(?:"(?:\\.|[^"\\])*"|[^"}])*\}|\bloc\((?:"[^"]*"|unknown)\))/,
  /(?<callee>(?<=\b(?:calls|to_apply|body|condition|\w+_computation)=)%[\w.-]+)/,
  /(?<type>tensor<[^>]*>|\b(?:pred|[a-z]+\d+)\[[\d,?\s]*\])/,
  /(?<word>\b(?:stablehlo|chlo|func)\.\w+|(?<= )[a-z][\w.-]*(?=\())/,
);

const PYTHON = syntaxOf(
  /(?<faint>#.*)/,
  /(?<type>"[^"]*"|'[^']*')/,
  /(?<word>\b(?:def|class|return|with|as|for|in|if|else|import|from|lambda|tl\.\w+)\b)/,
);

/** `changes` has the start and the end of more parts to mark. */
function coloured(text, syntax, changes = []) {
  const kinds = Array(text.length).fill("");
  const add = (kind, [start, end]) => {
    for (let index = start; index < end; index++) kinds[index] += ` ${kind}`;
  };
  for (const match of syntax ? text.matchAll(syntax) : []) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    add(kind, [match.index, match.index + match[0].length]);
  }
  for (const part of changes) add("change", part);
  for (const part of finder.spans(text)) add("match", part);
  const starts = indicesOf(kinds, (kind, index) => kind !== kinds[index - 1]);
  const piece = (start, index) => {
    const part = text.slice(start, starts[index + 1]);
    return kinds[start] ? span(kinds[start].trim(), part) : part;
  };
  return span("code", starts.map(piece));
}
