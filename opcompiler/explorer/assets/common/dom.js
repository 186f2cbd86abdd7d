// The page's data, and ways to make elements. Text only ever goes in as text nodes.

const byId = (id) => document.getElementById(id);
const facts = JSON.parse(byId("facts").textContent);

/** Sets attributes, and listens for the events of those that start with "on". */
function assign(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  return element;
}

/** Replaces an element's children. Lists may nest, and what is falsy is left out. */
function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(assign(document.createElement(tag), attributes), children);

const svg = (tag, attributes = {}, ...children) =>
  fill(assign(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), children);

const classes = (...names) => names.flat().filter(Boolean).join(" ");
const span = (className, ...children) => html("span", { class: className }, children);
const button = (text, title, onclick) => html("button", { title, onclick }, text);
const link = (text, title, onclick) => assign(button(text, title, onclick), { class: "link" });

/** A button for each choice, of which `press` marks one. */
function tabs(choices, content, choose) {
  const buttons = choices.map((x) => html("button", { onclick: () => choose(x) }, content(x)));
  const press = (choice) =>
    buttons.forEach((x, index) => x.setAttribute("aria-pressed", choices[index] === choice));
  return { element: html("div", { class: "tabs" }, buttons), buttons, press };
}
