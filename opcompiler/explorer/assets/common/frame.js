// What every page has around its panes: the title, the theme, the search and the keys.

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
}

function switchTheme() {
  setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  settings.set("theme", document.documentElement.dataset.theme);
}

/** The actions of a key that goes on and one that goes back. */
const both = (next, previous, step) => ({ [next]: () => step(1), [previous]: () => step(-1) });

/** Each has what it does, and an action by key. Those that lists handle have only a `label`. */
const COMMON_KEYS = [
  { label: "Shift ↓, ↑, click", does: "Select lines, for Ctrl C or Copy. Dragging does too." },
  {
    does: "Search. Enter goes to the next match, and Shift Enter to the previous.",
    keys: { "/": () => byId("search").select() },
  },
  { does: "Light or dark", keys: { t: switchTheme } },
  { does: "This list", keys: { "?": () => byId("keys").togglePopover() } },
];

/** `summary` has a term and a value for each figure. Escape calls `clear` if nothing else is up. */
function startFrame({ summary, tools, keys, clear = () => {} }) {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
  setTheme(settings.get("theme") ?? (prefersDark ? "dark" : "light"));
  document.title = byId("title").textContent = byId("title").title = facts.title;
  const figure = ([term, value]) => html("div", {}, html("dt", {}, term), html("dd", {}, value));
  fill(byId("summary"), summary.filter(([, value]) => value).map(figure));
  fill(byId("tools"), tools);
  byId("theme").addEventListener("click", switchTheme);
  finder.start();

  const bindings = [...keys, ...COMMON_KEYS];
  const entry = (x) => [
    html("dt", {}, x.label ?? Object.keys(x.keys).join(", ")),
    html("dd", {}, x.does),
  ];
  fill(byId("keys"), bindings.map(entry));
  const actions = new Map(bindings.flatMap((x) => Object.entries(x.keys ?? {})));
  document.addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    const isTyping = event.target === byId("search");
    if (event.key === "Escape") {
      if (byId("keys").matches(":popover-open")) return; // The browser closes it.
      if (isTyping || finder.query) finder.search("");
      else clear();
      byId("search").blur();
    } else if (!isTyping && actions.has(event.key)) {
      event.preventDefault();
      actions.get(event.key)();
    }
  });
}
