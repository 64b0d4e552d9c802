// The tabs, the filters and the legend: what each can be, and how it is shown.

const TABS = ["flame", "functions", "ledger", "waits"];
const FILTERS = /** @type {const} */ (["machine", "process", "event", "wait", "where", "part", "idle", "widths", "native", "range"]);
const MENUS = /** @type {const} */ (["machine", "process", "event", "wait", "widths"]);

/** The flame graph of all that a machine ran.
 * @type {Partial<View>} */
const WHOLE_MACHINE = {tab: "", process: "", event: "", wait: "", where: "", part: "", idle: "", search: "", zoom: ""};

/** @param {Iterable<string | undefined>} words */
const distinct = words => /** @type {string[]} */ ([...new Set(words)].filter(Boolean));

/** The values that a key can have besides its default, given the keys before it.
 * @param {Model} model @param {View} view @param {keyof View} key @returns {string[] | null} null: any */
function choicesFor(model, view, key) {
    const {data, written} = model, events = model.eventsShown(view.event), firstEvents = model.eventsShown("");
    const series = model.seriesOf(view.machine), ofEvent = series.filter(each => each.event === events[each.machine]);
    const waitEvents = distinct(view.tab === "waits" ? series.map(each => each.wait && each.event) : []);
    /** @param {number} node */
    const hasSamples = node => [events[model.machine(written.callee[node])], ...waitEvents].some(event => model.processEvents.get(node)?.has(event));
    /** @param {number} kind */
    const below = kind => model.processNodes(view.machine).filter(hasSamples)
        .map(node => written.callee[node]).filter(callee => model.kind(callee) === kind);
    switch (key) {
    case "tab": return TABS.slice(1, data.series.some(each => each.wait) ? 4 : 3);
    case "machine": return data.machines.map(machine => machine.name);
    case "event": return distinct(series.filter(each => each.event !== firstEvents[each.machine]).map(each => each.event));
    case "process": return distinct(below(Kind.process).map(callee => model.name(callee))).sort();
    case "wait": return distinct(ofEvent.map(each => each.wait?.kind));
    case "where": return distinct(ofEvent.map(({wait}) => wait && wait.kind === view.wait && wait.process === view.process ? placeOf(wait) : ""));
    case "part": return distinct(ofEvent.map(each => each.part));
    case "idle": return below(Kind.idle).length > 0 && !view.process && !view.part && !ofEvent.some(each => each.offCpu) ? ["hide"] : [];
    case "widths": return model.isDiff ? ["old"] : [];
    case "native": return model.hasDispatch ? [data.native ? "hide" : "show"] : [];
    case "range": return parseRange(model, view.range) ? null : [];
    case "invert": case "regex": return ["1"];
    case "theme": return ["light", "dark"];
    default: return null;
    }
}

/** Does the tab that is open show it, and so let it be changed?
 * @param {View} view @param {keyof View} key */
function isOnTab({tab}, key) {
    if (key === "invert" || key === "zoom") return !tab;
    return tab === "waits" ? key === "machine" || key === "process" : tab !== "ledger";
}

/** @param {Page} page @param {typeof MENUS[number]} key */
function showMenu({model, view}, key) {
    const select = input(key), choices = choicesFor(model, view, key) || [];
    const firstEvents = distinct(model.eventsShown("").filter((_, i) => !view.machine || model.data.machines[i].name === view.machine));
    const any = {machine: "All machines", process: "All processes", event: firstEvents.join(", "), wait: "All waits", widths: "Widths of new"}[key];
    /** @param {string} name */
    const label = name => key === "wait" ? `Waits for ${waitText(name)}` : key === "widths" ? `Widths of ${name}` : name;
    select.replaceChildren(new Option(any, ""));
    for (const name of choices) select.append(new Option(label(name), name));
    select.value = view[key];
    select.hidden = !isOnTab(view, key) || (!view[key] && choices.length < (key === "event" || key === "widths" ? 1 : 2));
}

/** @param {Page} page */
function showControls(page) {
    const {model, view, sums, matches} = page, {data} = model;
    for (const name of TABS) {
        const tab = /** @type {HTMLElement} */ (document.querySelector(`[data-tab=${name}]`));
        byId(name).hidden = name !== page.tab;
        tab.setAttribute("aria-selected", String(name === page.tab));
        tab.hidden = name !== TABS[0] && !choicesFor(model, view, "tab")?.includes(name);
    }
    for (const key of MENUS) showMenu(page, key);
    const ticked = {idle: !view.idle, native: sums.native, invert: Boolean(view.invert), regex: Boolean(view.regex)};
    for (const key of /** @type {const} */ (["idle", "native", "invert", "regex"])) {
        input(key).checked = ticked[key];
        /** @type {HTMLElement} */ (input(key).parentElement).hidden = !isOnTab(view, key) || !choicesFor(model, view, key)?.length;
    }
    const [from, to] = (sums.range || []).map(slot => Number((slot * data.slotSeconds).toFixed(3))), {started} = data.ledgers[0];
    const chips = {part: data.parts[view.part], where: view.where, zoom: "Zoom",
                   range: sums.range && (data.byClock ? spanText(data, started + from, started + to) : `${from} to ${to} s`)};
    for (const key of /** @type {const} */ (["part", "where", "range", "zoom"])) {
        byId(key).hidden = !view[key] || (key !== "range" && !isOnTab(view, key));
        byId(key).replaceChildren(element("span", "", chips[key] || ""), " ✕");
    }
    if (input("search").value !== view.search) input("search").value = view.search;
    input("search").hidden = byId("matched").hidden = !isOnTab(view, "search");
    const matched = matches && sums.matched(matches);
    byId("matched").textContent = page.hint || (matched ? `${percentText(matched.percent)} matched (${counted(matched.samples, "sample")})` : "");
}

/** @param {Model} model */
function showLegend(model) {
    const machines = model.data.machines.slice(0, 4), hasLoners = model.data.machines.some((_, machine) => onlyIn(model, machine));
    const kinds = [Kind.user, Kind.jit, Kind.kernel, Kind.hypervisor].filter(kind => model.data.callees.some(callee => callee[3] === kind));
    const changes = [{meaning: "share grew", before: 1, after: 3, significant: true}, {meaning: "shrank", before: 3, after: 1, significant: true},
                     {meaning: "within noise", before: 1, after: 1, significant: false},
                     ...hasLoners ? [{meaning: "in one profile only", before: 0, after: 1, significant: false, only: "new"}] : []];
    const keys = model.isDiff ? changes.map(change => ({colours: [changeColour(change)], meaning: change.meaning}))
        : kinds.map(kind => ({colours: machines.map((_, machine) => colourOf(model, machine, kind)), meaning: KIND_NAMES[kind]}));
    byId("legend").replaceChildren(...keys.map(({colours, meaning}) => element("span", "", ...colours.map(swatch), ` ${meaning}`)));
}

/** @param {Page} page */
function listenToControls(page) {
    for (const tab of TABS) document.querySelector(`[data-tab=${tab}]`)?.addEventListener("click", () => page.openTab(tab));
    for (const key of MENUS) input(key).addEventListener("change", () => page.change({[key]: input(key).value}));
    for (const key of ["part", "where", "range", "zoom"]) byId(key).addEventListener("click", () => page.change({[key]: ""}));
    for (const key of /** @type {const} */ (["idle", "native", "invert", "regex"])) input(key).addEventListener("change", () => page.toggle(key));
    input("search").addEventListener("input", () => page.change({search: input("search").value}, "search"));
    byId("theme").addEventListener("click", () => page.switchTheme());
    byId("show-help").addEventListener("click", showHelp);
}

const showHelp = () => /** @type {HTMLDialogElement} */ (byId("help")).showModal();
