// The search box. It counts the matches in each place, and steps through those of one.

const finder = {
  query: "",
  /** Each has a `name`, a `noun` for what it holds, `matches()`, `go(match)` and maybe a `pane`. */
  places: [],
  watchers: [], // Called when the query changes.
  results: [],
  current: undefined,
  at: -1,

  start() {
    assign(byId("search"), {
      oninput: (event) => this.search(event.target.value),
      onkeydown: (event) => {
        if (event.key === "Enter") this.step(event.shiftKey ? -1 : 1);
      },
    });
  },

  search(text) {
    byId("search").value = text;
    this.query = text.trim().toLowerCase();
    for (const watcher of this.watchers) watcher();
    this.recount();
  },

  /** To be called when the text of a place changes too. */
  recount() {
    const results = this.places.map((place) => ({
      place,
      matches: this.query ? place.matches() : [],
    }));
    this.results = results.filter((x) => x.matches.length);
    const inView = this.results.find((x) => x.place.pane?.isWanted ?? true);
    const label = (x) => [x.place.name, span("faint", plural(x.matches.length, x.place.noun))];
    this.choices = tabs(this.results, label, (result) => {
      this.choose(result);
      this.step(1);
      byId("search").focus();
    });
    fill(byId("places"), this.results.length > 1 && this.choices.element);
    this.choose(inView ?? this.results[0]);
  },

  choose(result) {
    this.current = result;
    this.at = -1;
    this.choices.press(result);
    const count = result ? plural(result.matches.length, result.place.noun) : "No matches";
    byId("found").value = this.query && count;
  },

  step(by) {
    if (!this.current) return;
    const { place, matches } = this.current;
    this.at = nextStop([...matches.keys()], this.at, by);
    byId("found").value = `${format.whole(this.at + 1)} of ${format.whole(matches.length)}`;
    place.pane?.bringUp();
    place.go(matches[this.at]);
  },

  finds(text) {
    return this.query !== "" && text.toLowerCase().includes(this.query);
  },

  /** The start and the end of each match in a text. */
  spans(text) {
    if (!this.query) return [];
    const pattern = new RegExp(this.query.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), "gi");
    return [...text.matchAll(pattern)].map((x) => [x.index, x.index + x[0].length]);
  },
};
