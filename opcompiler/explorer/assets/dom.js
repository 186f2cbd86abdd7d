// The page's data, and ways to make elements. Text only ever goes in as text nodes.

const facts = JSON.parse(document.getElementById("facts").textContent);
const ops = new Map(facts.ops.map((op) => [op.id, op]));
const fusions = facts.fusions ?? [];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const span = (className, ...children) => html("span", { class: className }, ...children);
const byId = (id) => document.getElementById(id);
const sum = (numbers) => (numbers ?? []).reduce((total, x) => total + x, 0);
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Gives a section its title bar, with some controls, and its content. */
function pane(section, controls, ...content) {
  const title = html("h2", {}, section.getAttribute("aria-label"));
  section.append(html("div", { class: "bar" }, title, controls), ...content);
}

function scaled(value, step, units) {
  let index = 0;
  for (; value >= 999.5 && index < units.length - 1; index++) value /= step;
  return `${Number(value.toPrecision(3))} ${units[index]}`.trim();
}

const format = {
  count: (n) => scaled(n, 1000, ["", "k", "M", "G", "T"]),
  bytes: (n) => scaled(n, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]),
  seconds: (n) => scaled(n * 1e6, 1000, ["µs", "ms", "s"]),
  type: (text) => text.replace(/^bfloat/, "bf").replace(/^(?:(f)loat|(i)nt|(u)int)/, "$1$2$3"),
};

const fullName = (op) => [...op.path, op.name].join("/");
const engineName = (engine) => (engine ? `engine ${engine}` : "host");
const engineClass = (engine) =>
  engine === null ? "" : engine ? `engine-${(engine - 1) % 4}` : "engine-host";
