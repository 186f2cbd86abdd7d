// What outlasts a reload. The address says what is shown, and storage has the reader's settings.

/** A notebook's sandboxed frame refuses history and storage. The page then does without them. */
function ifAllowed(action) {
  try {
    return action();
  } catch (error) {
    if (!(error instanceof DOMException)) throw error;
  }
}

const settings = {
  get: (name) => ifAllowed(() => localStorage.getItem(`opcompiler.${name}`)) ?? null,
  set: (name, value) => ifAllowed(() => localStorage.setItem(`opcompiler.${name}`, value)),
};

const address = {
  wasPassing: false,

  /** A run of `passing` changes, such as steps by key, makes one entry in the history. */
  write(fields, passing = false) {
    const given = Object.entries(fields).filter(([, value]) => (value ?? "") !== "");
    const hash = `#${new URLSearchParams(given)}`.replaceAll("%2C", ",");
    if (hash === (location.hash || "#")) return;
    const method = passing && this.wasPassing ? "replaceState" : "pushState";
    this.wasPassing = passing;
    ifAllowed(() => history[method](null, "", hash));
  },

  /** Calls `show` with the fields now, and after Back, Forward or an edit of the address. */
  follow(show) {
    const read = () => {
      this.wasPassing = false;
      show(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
    };
    addEventListener("popstate", read);
    read();
  },
};
