// The view in the address's fragment, and in the browser's history. It goes by names and times, never by numbers of
// this page's own, so that it means the same over another range of a daemon's history.

/** @type {View} */
const DEFAULT_VIEW = {tab: "", machine: "", event: "", process: "", wait: "", where: "", part: "", idle: "", widths: "",
                      native: "", invert: "", search: "", regex: "", range: "", zoom: "", sort: "", function: "", theme: ""};

/** @param {View} view */
const fragmentOf = view => `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;

function viewInAddress() {
    const given = new URLSearchParams(location.hash.slice(1));
    return /** @type {View} */ (Object.fromEntries(Object.keys(DEFAULT_VIEW).map(key => [key, given.get(key) || ""])));
}

/** @param {Data} data @param {View} view */
const showsNative = (data, view) => view.native ? view.native === "show" : data.native;

/** What a range counts from: the recording's start, or 1970 where times are those of the clock.
 * @param {Data} data */
const rangeOrigin = data => data.byClock ? data.ledgers[0].started : 0;

/** "FROM-TO" in seconds, as slots; null if no slot is in it.
 * @param {Model} model @param {string} text @returns {[number, number] | null} */
function parseRange({data, slots}, text) {
    const [from, to] = text.split("-").map(seconds =>
        Math.max(0, Math.min(slots, Math.round((Number(seconds) - rangeOrigin(data)) / data.slotSeconds))));
    return data.slotSeconds && to > from ? [from, to] : null;
}

/** @param {Model} model @param {number[]} range slots */
const rangeText = ({data}, range) => range.map(slot => Number((rangeOrigin(data) + slot * data.slotSeconds).toFixed(3))).join("-");

const KIND_MARKS = {[Kind.idle]: "_[i]", [Kind.jit]: "_[j]", [Kind.kernel]: "_[k]", [Kind.hypervisor]: "_[h]"};
const LONGEST_STEP = 80;

/** A callee as one step of a path with ";" between: NAME, or NAME@IMAGE if the step before has another image.
 * @param {Model} model @param {number} callee @param {string} imageBefore */
function stepOf(model, callee, imageBefore) {
    const image = model.image(callee), mark = KIND_MARKS[model.kind(callee)] || "";
    const step = (model.name(callee) + mark + (image === imageBefore ? "" : `@${image}`)).replaceAll(";", ":");
    // Browsers limit the length of an address, and a C++ name may have thousands of characters.
    return step.length <= LONGEST_STEP ? step : `${[...step].slice(0, LONGEST_STEP / 2).join("")}…~${hashOf(step).toString(36)}`;
}

/** @param {Model} model @param {number[]} callees from a machine down */
const pathOf = (model, callees) => callees.map((callee, i) => stepOf(model, callee, i ? model.image(callees[i - 1]) : "")).join(";");

/** @param {Model} model @param {Tree} tree @param {number} leaf */
function pathOfNode(model, tree, leaf) {
    const callees = [];
    for (let node = leaf; node > 0; node = tree.parent[node]) callees.push(tree.callee[node]);
    return pathOf(model, callees.reverse());
}

/** The name in the last step of such a path.
 * @param {string} path */
const lastNameIn = path => path.slice(path.lastIndexOf(";") + 1).replace(/(_\[.\])?(@[^@]*|~\w+)?$/, "");

/** @param {Model} model @param {number} callee */
const functionPath = (model, callee) => `${model.data.machines[model.machine(callee)].name};${stepOf(model, callee, "")}`;

/** No two neighbours in the history are equal, so Back always changes something. */
class Steps {
    constructor() {
        /** What is being changed bit by bit, as by typing; all of that is one step. */
        this.edit = "";
        this.previous = "";
        this.pending = "";
        this.timer = 0;
    }

    /** @param {View} view @param {string} edit */
    record(view, edit) {
        if (edit && edit === this.edit) {
            // Browsers refuse to write their history as often as a key repeats.
            this.pending = fragmentOf(view);
            clearTimeout(this.timer);
            this.timer = setTimeout(() => this.flush(), 200);
            return;
        }
        this.flush();
        this.edit = this.push(fragmentOf(view)) ? edit : "";
    }

    /** @param {string} fragment */
    push(fragment) {
        const current = fragmentOf(viewInAddress());
        if (fragment === current) return false;
        this.previous = current;
        history.pushState(null, "", fragment);
        return true;
    }

    flush() {
        if (this.pending && this.pending === this.previous) this.push(this.pending);
        else if (this.pending) history.replaceState(null, "", this.pending);
        this.pending = "";
    }

    /** The browser has moved, to an address of which `view` is the part that applies.
     * @param {View} view */
    arrive(view) {
        this.edit = this.pending = "";
        if (fragmentOf(view) !== fragmentOf(viewInAddress())) history.replaceState(null, "", fragmentOf(view));
    }
}
