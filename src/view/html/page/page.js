// Ties the parts together. The view lives in the address's fragment, and all else follows from it.

/** @type {View} */
const DEFAULT_VIEW = {tab: "", machine: "", process: "", event: "", idle: "", invert: "", search: "", range: "",
                      zoom: "", sort: "", function: "", theme: ""};
const TABS = ["flame", "functions", "ledger"];
const DARK_SYSTEM = matchMedia("(prefers-color-scheme: dark)");

/** @param {string} id */
const input = id => /** @type {HTMLInputElement} */ (byId(id));

function viewFromAddress() {
    const given = new URLSearchParams(location.hash.slice(1));
    return /** @type {View} */ (Object.fromEntries(Object.keys(DEFAULT_VIEW).map(key => [key, given.get(key) || ""])));
}

/** @param {View} view */
const filtersOf = view => JSON.stringify([view.machine, view.process, view.event, view.idle, view.range]);

class Page {
    /** @param {Model} model */
    constructor(model) {
        this.model = model;
        this.view = viewFromAddress();
        this.sums = new Sums(model, this.view);
        this.branches = new Branches(this.sums, Boolean(this.view.invert));
        this.matches = this.view.search ? findMatches(model, this.view.search) : null;
        this.flame = new Flame(this);
        this.timeline = new Timeline(this);
        this.functions = new Functions(this);
        const {data} = model, {seconds} = data.ledgers[0];
        document.title = `${data.title} – virtprof`;
        byId("title").textContent = byId("title").title = data.title;
        byId("summary").textContent = counted(model.count.reduce((a, b) => a + b, 0), "sample") +
            (seconds && !model.isDiff ? ` in ${secondsText(seconds)}` : "");
        showLedgers(data);
        showAccounts(this);
        this.listen();
        this.show();
    }

    get tab() { return TABS.includes(this.view.tab) ? this.view.tab : TABS[0]; }

    /** @param {Partial<View>} changes @param {boolean} remembered whether the browser's Back undoes it */
    change(changes, remembered = false) {
        this.adopt({...this.view, ...changes});
        const fragment = new URLSearchParams(Object.entries(this.view).filter(([, value]) => value));
        history[remembered ? "pushState" : "replaceState"](null, "", `#${fragment}`);
    }

    /** @param {View} view */
    adopt(view) {
        const old = this.view, refiltered = filtersOf(view) !== filtersOf(old);
        this.view = view;
        if (refiltered) this.sums = new Sums(this.model, view);
        if (refiltered || view.invert !== old.invert) this.branches = new Branches(this.sums, Boolean(view.invert));
        if (view.search !== old.search) this.matches = view.search ? findMatches(this.model, view.search) : null;
        this.show();
    }

    show() {
        const {view, tab} = this;
        document.documentElement.dataset.theme = view.theme || (DARK_SYSTEM.matches ? "dark" : "light");
        for (const name of TABS) {
            byId(name).hidden = name !== tab;
            document.querySelector(`[data-tab=${name}]`)?.setAttribute("aria-selected", String(name === tab));
        }
        this.showControls();
        this.showLegend();
        this.timeline.show();
        byId("empty").hidden = this.sums.total[0] > 0 || tab !== "flame";
        byId("empty").textContent = this.model.data.counts ? "No sample passes these filters." : "There are no samples; the ledger may say why.";
        byId("status").textContent = "";
        if (tab === "flame") this.flame.show();
        if (tab === "functions") this.functions.show();
    }

    /** @param {"machine" | "process" | "event"} key @param {string} any the default's label @param {string[]} names */
    offer(key, any, names, fewest = 2) {
        const select = input(key), chosen = this.view[key];
        select.replaceChildren(new Option(any, ""));
        for (const name of new Set(chosen ? [...names, chosen] : names)) select.append(new Option(key === "event" && this.model.isDiff ? `Widths of ${name}` : name, name));
        select.value = chosen;
        select.hidden = names.length < fewest && !chosen;
    }

    showControls() {
        const {model, view, sums, matches} = this, {data} = model;
        const machines = model.children(0).filter(node => !view.machine || model.name(model.callee[node]) === view.machine);
        const processes = machines.flatMap(node => model.children(node)).map(node => model.callee[node]);
        const names = processes.filter(callee => model.kind(callee) === Kind.process).map(callee => model.name(callee));
        const events = data.events.filter((_, i) => model.seriesOf.some(present => present[i]));
        this.offer("machine", "All machines", data.machines.map(machine => machine.name));
        this.offer("process", "All processes", [...new Set(names)].sort());
        if (model.isDiff) this.offer("event", "Widths of new", ["old"], 1);
        else this.offer("event", events[0] || "", events.slice(1), 1);
        input("idle").checked = !view.idle;
        /** @type {HTMLElement} */ (input("idle").parentElement).hidden = !processes.some(callee => model.kind(callee) === Kind.idle);
        input("invert").checked = Boolean(view.invert);
        if (input("search").value !== view.search) input("search").value = view.search;
        byId("reset").hidden = !view.zoom || this.tab !== "flame";
        byId("range").hidden = !sums.range;
        byId("range").textContent = `${view.range.replace("-", " to ")} s ✕`;
        const matched = matches && sums.matched(matches);
        byId("matched").textContent = matched ? `${percentText(matched.percent)} matched (${counted(matched.samples, "sample")})` : "";
    }

    showLegend() {
        const {model} = this, machines = model.data.machines.slice(0, 4);
        const kinds = [Kind.user, Kind.jit, Kind.kernel, Kind.hypervisor].filter(kind => model.data.callees.some(callee => callee[3] === kind));
        /** @type {[string[], string][]} */
        const keys = model.isDiff
            ? [[[changeColour({before: 1, after: 3, significant: true})], "grew"], [[changeColour({before: 3, after: 1, significant: true})], "shrank"],
               [[changeColour({before: 1, after: 1, significant: false})], "within noise"]]
            : kinds.map(kind => [machines.map((_, machine) => colourOf(model, machine, kind)), KIND_NAMES[kind]]);
        byId("legend").replaceChildren(...keys.map(([colours, meaning]) => element("span", "", ...colours.map(swatch), ` ${meaning}`)));
    }

    listen() {
        addEventListener("hashchange", () => this.adopt(viewFromAddress()));
        addEventListener("resize", () => this.show());
        addEventListener("keydown", event => this.press(event));
        DARK_SYSTEM.addEventListener("change", () => this.show());
        for (const tab of TABS)
            document.querySelector(`[data-tab=${tab}]`)?.addEventListener("click", () => this.change({tab}, true));
        input("machine").addEventListener("change", () => this.change({machine: input("machine").value, process: ""}, true));
        for (const key of ["process", "event"]) input(key).addEventListener("change", () => this.change({[key]: input(key).value}, true));
        input("idle").addEventListener("change", () => this.change({idle: input("idle").checked ? "" : "hide"}));
        input("invert").addEventListener("change", () => this.invert());
        input("search").addEventListener("input", () => this.change({search: input("search").value}));
        byId("reset").addEventListener("click", () => this.change({zoom: ""}, true));
        byId("range").addEventListener("click", () => this.change({range: ""}, true));
        byId("theme").addEventListener("click", () => this.switchTheme());
        byId("show-help").addEventListener("click", () => this.help());
    }

    invert() { this.change({invert: this.view.invert ? "" : "1", zoom: ""}, true); }
    switchTheme() { this.change({theme: isDark() ? "light" : "dark"}); }
    help() { /** @type {HTMLDialogElement} */ (byId("help")).showModal(); }

    /** @param {string} key @returns {(() => void) | undefined} */
    actionFor(key) {
        const {flame, view, tab} = this, {chosen} = flame;
        if (tab === "flame" && key.startsWith("Arrow")) return () => flame.move(key);
        if (tab === "functions" && (key === "ArrowUp" || key === "ArrowDown")) return () => this.functions.move(key === "ArrowUp" ? -1 : 1);
        if (TABS[Number(key) - 1]) return () => this.change({tab: TABS[Number(key) - 1]}, true);
        return {
            "/": () => input("search").select(),
            "?": () => this.help(),
            i: () => this.invert(),
            t: () => this.switchTheme(),
            n: () => flame.nextMatch(1),
            N: () => flame.nextMatch(-1),
            f: () => this.change({tab: "functions", function: chosen && chosen.depth > 1 ? String(chosen.callee) : ""}, true),
            Enter: () => flame.zoomTo(chosen),
            Escape: () => this.change(view.zoom && tab === "flame" ? {zoom: ""} : view.search ? {search: ""} : {range: ""}, true),
        }[key];
    }

    /** @param {KeyboardEvent} event */
    press(event) {
        const {key, target} = event;
        if (event.ctrlKey || event.metaKey || event.altKey || byId("help").hasAttribute("open")) return;
        if (target instanceof Element && target.closest("#history")) return;
        if (target === input("search")) {
            if (key !== "Enter" && key !== "Escape") return;
            input("search").blur();
            if (key === "Enter") this.flame.nextMatch(1);
            return;
        }
        const action = this.actionFor(key);
        if (!action || target instanceof HTMLSelectElement || (key === "Enter" && target instanceof HTMLButtonElement)) return;
        event.preventDefault();
        if (key.startsWith("Arrow") && this.tab === "flame") byId("flame").focus();
        action();
    }
}

async function start() {
    /** @type {Data} */
    const data = JSON.parse(byId("data").textContent || "");
    new Page(new Model(data, await unpack(data.numbers)));
    document.body.dataset.readyAt = String(Math.round(performance.now()));
}

start().catch(error => {
    byId("empty").hidden = false;
    byId("empty").textContent = `This page could not be drawn; it needs a browser from 2023 or later. ${error}`;
    throw error;
});
