// Ties the parts together. The view lives in the address's fragment, and all else follows from it.

const DARK_SYSTEM = matchMedia("(prefers-color-scheme: dark)");

/** @param {View} view */
const filtersOf = view => JSON.stringify(FILTERS.map(key => view[key]));

/** What a user is told of a filter that has been dropped.
 * @type {Partial<Record<keyof View, (value: string) => string>>} */
const DROPPED = {machine: name => `the machine ${name}`, process: name => `the process ${name}`, event: name => `the event ${name}`,
                 wait: kind => `waits for ${waitText(kind)}`, where: place => `waits in ${place}`,
                 part: () => "the part of the account", range: () => "the range on the timeline", zoom: lastNameIn, function: lastNameIn};

class Page {
    /** @param {Model} model */
    constructor(model) {
        this.model = model;
        this.steps = new Steps();
        this.machineNames = new ShortNames(model.data.machines.map(machine => machine.name));
        /** The filters that the last change dropped, in words.
         * @type {string[]} */
        this.dropped = [];
        this.view = this.applicable(viewInAddress());
        this.sums = new Sums(model, this.view);
        this.branches = new Branches(this.sums, Boolean(this.view.invert));
        this.zoomed = this.branches.root;
        /** @type {number | undefined} */
        this.chosenFunction = undefined;
        /** @type {Uint8Array | null} */
        this.matches = null;
        this.hint = "";
        this.flame = new Flame(this);
        this.timeline = new Timeline(this);
        this.functions = new Functions(this);
        this.findNames();
        this.steps.arrive(this.view);
        showHeader(model);
        showLedgers(model.data);
        listenToControls(this);
        addEventListener("hashchange", () => {
            this.adopt(viewInAddress());
            this.steps.arrive(this.view);
        });
        addEventListener("resize", () => this.show());
        addEventListener("keydown", event => press(this, event));
        DARK_SYSTEM.addEventListener("change", () => this.show());
        this.show();
    }

    get tab() { return this.view.tab || TABS[0]; }

    /** @param {Partial<View>} changes @param {string} edit changes in a row with the same one are one step for Back */
    change(changes, edit = "") {
        const focused = document.activeElement;
        this.adopt({...this.view, ...changes});
        this.steps.record(this.view, edit);
        // The keyboard must not be left on something that has gone.
        const now = document.activeElement, isLost = focused !== document.body && !(now instanceof HTMLElement && now.offsetParent);
        if (isLost) this.focusTab();
    }

    focusTab() { byId(this.tab === "functions" ? "rows" : this.tab).focus(); }

    /** For a narrow column.
     * @param {number} machine */
    machineName(machine) { return this.machineNames.within(this.model.data.machines[machine].name, 17); }

    /** @param {View} view @param {keyof View} key */
    drop(view, key) {
        const words = DROPPED[key]?.(view[key]);
        if (words) this.dropped.push(words);
        view[key] = "";
    }

    /** Without the filters that nothing here could pass.
     * @param {View} wanted */
    applicable(wanted) {
        const view = {...wanted};
        if (this.model.eventsShown("").includes(view.event) && !choicesFor(this.model, view, "event")?.includes(view.event)) view.event = "";
        for (const key of /** @type {(keyof View)[]} */ (Object.keys(view)))
            if (view[key] && choicesFor(this.model, view, key)?.includes(view[key]) === false) this.drop(view, key);
        return view;
    }

    /** Looks up what the view holds by name. */
    findNames() {
        const {model, view, sums, branches} = this, zoomed = branches.find(view.zoom);
        this.zoomed = zoomed || branches.root;
        if (!zoomed) this.drop(view, "zoom");
        this.chosenFunction = view.function ? sums.functions().find(row => functionPath(model, row.callee) === view.function)?.callee : undefined;
        if (view.function && this.chosenFunction === undefined) this.drop(view, "function");
        ({matches: this.matches, hint: this.hint} = search(model, view, sums.native));
    }

    /** @param {View} wanted */
    adopt(wanted) {
        this.dropped = [];
        const old = this.view, view = this.view = this.applicable(wanted), refiltered = filtersOf(view) !== filtersOf(old);
        if (refiltered) this.sums = new Sums(this.model, view);
        if (refiltered || view.invert !== old.invert) this.branches = new Branches(this.sums, Boolean(view.invert));
        this.findNames();
        this.show();
    }

    /** @param {string} tab */
    openTab(tab) {
        if (tab === TABS[0] || choicesFor(this.model, this.view, "tab")?.includes(tab)) this.change({tab: tab === TABS[0] ? "" : tab});
    }

    /** @param {"idle" | "native" | "invert" | "regex"} key */
    toggle(key) {
        const {model, view, branches} = this;
        if (!isOnTab(view, key)) return;
        const zoom = key === "invert" ? "" : key === "native" && view.zoom ? branches.pathAfterSwitch(this.zoomed) : view.zoom;
        this.change({[key]: view[key] ? "" : choicesFor(model, view, key)?.[0], zoom});
    }

    switchTheme() { this.change({theme: isDark() ? "light" : "dark"}); }

    /** What a share is of: all of a machine, and the part of that which the filters leave, if they leave less.
     * @param {number | null} machine null for each of them */
    scopeOf(machine) {
        const {model: {data}, view, sums} = this, name = machine === null ? "each machine" : data.machines[machine].name;
        const all = `${name}${sums.offCpu ? "'s waits" : ""}${sums.range ? " in this range" : ""}`;
        const isLess = sums.ofMachine.some(({samples}, i) => (machine ?? i) === i && samples > 0 && samples < sums.unfiltered[i] * (1 - 1e-9));
        const part = view.part || view.wait ? "what is shown" : view.process ? `the process ${view.process}` : "the time that is not idle";
        return {whole: data.partial ? `what the export kept of ${all}` : all,
                shown: isLess ? part + (machine === null ? " on each machine" : "") : ""};
    }

    /** Why the flame graph is empty. */
    emptiness() {
        const {model, view, sums} = this;
        if (!model.data.counts) return "There are no samples. The tab “What is missing” may say why.";
        if (sums.otherTotal[0] > 0) return `This is only in the ${view.widths ? "new" : "old"} one: choose its widths.`;
        return "No sample passes these filters.";
    }

    show() {
        const {model, view, tab, dropped} = this;
        showTheme(view);
        byId("dropped").hidden = dropped.length === 0;
        byId("dropped").textContent = `No longer chosen, since it does not apply here: ${distinct(dropped).join(", ")}.`;
        showControls(this);
        showLegend(model);
        showAccounts(this);
        showTotals(this);
        this.timeline.show();
        byId("empty").hidden = this.sums.total[0] > 0 || tab !== "flame";
        byId("empty").textContent = this.emptiness();
        byId("status").textContent = "";
        byId("tip").hidden = true;
        if (tab === "flame") this.flame.show();
        if (tab === "functions") this.functions.show();
        if (tab === "waits") showWaits(this);
    }
}

/** @param {View} view */
function showTheme({theme}) { document.documentElement.dataset.theme = theme || (DARK_SYSTEM.matches ? "dark" : "light"); }

/** @param {Model} model */
function showHeader(model) {
    const {data, isDiff, written} = model, {started, seconds} = data.ledgers[0];
    const isTaken = data.callees.map((_, callee) => model.image(callee) !== "[unsampled]"), events = model.eventsShown("");
    const isFirst = isDiff ? [true, true] : data.series.map(series => series.event === events[series.machine]);
    const samples = model.count.reduce((sum, count, i) =>
        isFirst[model.countSeries[i]] && isTaken[written.callee[model.countNode[i]]] ? sum + count : sum, 0);
    const when = isDiff || !seconds ? "" : data.byClock ? `, ${spanText(data, started, started + seconds)}` : ` in ${durationText(seconds)}`;
    byId("summary").textContent = counted(samples, "sample") + when;
    byId("filtered").hidden = !data.filters;
    byId("filtered").append("This is part of a profile: it was exported with ", element("code", "", data.filters), ".");
}

async function start() {
    /** @type {Data} */
    const data = JSON.parse(byId("data").textContent || "");
    /** @type {Page | undefined} */
    let page;
    document.title = `${data.title} – virtprof`;
    byId("title").textContent = byId("title").title = data.title;
    showTheme(viewInAddress());
    if (data.form) showForm(data.form, () => page ? (page.steps.flush(), page.view) : viewInAddress());
    if (data.ledgers.length > 0) page = new Page(new Model(data, await unpack(data.numbers)));
    else document.body.classList.add("without-profile");
    document.body.dataset.readyAt = String(Math.round(performance.now()));
}

start().catch(error => {
    byId("empty").hidden = false;
    byId("empty").textContent = `This page could not be drawn; it needs a browser from 2023 or later. ${error}`;
    throw error;
});
