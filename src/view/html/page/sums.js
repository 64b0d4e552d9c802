// Sums over the part of the profile that the filters keep.

/** @returns {Amount} */
const nothing = () => ({samples: 0, other: 0, variance: 0, otherVariance: 0});

/** @param {Wait} wait */
const placeOf = wait => wait.object ? `${wait.callers}, on ${wait.object}` : wait.callers;

/** The parts of a guest's wall time in which its vCPU runs no code. */
const STANDSTILLS = ["idle", "iowait", "steal", "throttled", "host_blocked"];

/** Samples by node, for one setting of the filters. */
class Sums {
    /** @param {Model} model @param {View} view */
    constructor(model, view) {
        const {data, written} = model;
        /** @type {Model} */
        this.model = model;
        this.native = showsNative(data, view);
        /** @type {Tree} */
        this.tree = model.tree(this.native);
        this.showsOld = view.widths === "old";
        this.range = parseRange(model, view.range);
        /** By node of the written tree. */
        this.own = new Float64Array(written.size);
        this.otherSelf = new Float64Array(model.isDiff ? this.tree.size : 0);
        this.variance = this.otherSelf.slice();
        this.otherVariance = this.otherSelf.slice();
        /** By machine, then by the kind of the leaf or by the standstill: samples in each slot, whatever the range. */
        this.activity = data.machines.map(() => /** @type {Map<number | string, Float64Array>} */ (new Map()));
        /** By machine: the samples of its event in the range, whatever the other filters. */
        this.unfiltered = new Float64Array(data.machines.length);
        /** By series: the samples of the machine, the process and the range that are chosen. */
        this.ofSeries = new Float64Array(data.series.length);

        const events = model.eventsShown(view.event), ofEvent = data.series.map(series => series.event === events[series.machine]);
        if (model.isDiff) this.addSides(view);
        else this.addSeries(view, ofEvent);

        const {nodeOf} = this.tree;
        this.self = nodeOf ? new Float64Array(this.tree.size) : this.own;
        if (nodeOf) for (let node = 0; node < written.size; node++) this.self[nodeOf[node]] += this.own[node];
        this.total = this.tree.totals(this.self);
        this.otherTotal = this.tree.totals(this.otherSelf);
        this.totalVariance = this.tree.totals(this.variance);
        this.otherTotalVariance = this.tree.totals(this.otherVariance);
        /** @type {Float64Array | null} */
        this.writtenTotal = null;
        /** @type {FunctionRow[] | null} */
        this.functionRows = null;

        this.ofMachine = data.machines.map(nothing);
        for (const node of this.tree.children(0)) this.ofMachine[model.machine(this.tree.callee[node])] = this.totalAt(node);
        // Machines are sampled at different rates, so widths are in time where every machine's event tells it.
        const side = Number(!this.showsOld), shown = !data.difference ? data.series.filter((_, i) => ofEvent[i])
            : data.difference.machines.flatMap(({samples, sampleSeconds, total}, machine) =>
                samples[side] > 0 ? [{machine, sampleSeconds: sampleSeconds[side], offCpu: total?.of === "waiting"}] : []);
        this.offCpu = shown.some(series => series.offCpu) && (model.isDiff || shown.every(series => series.offCpu));
        this.timed = shown.length > 0 && shown.every(series => series.sampleSeconds > 0 && (model.isDiff || series.offCpu === this.offCpu));
        this.sampleWidth = data.machines.map(() => 1);
        for (const series of this.timed ? shown : []) this.sampleWidth[series.machine] = series.sampleSeconds;
    }

    /** @param {View} view @param {boolean[]} ofEvent by series */
    addSeries(view, ofEvent) {
        const {model, own, unfiltered, ofSeries} = this, {data, written} = model;
        const [from, to] = this.range || [0, Infinity], kept = this.keptNodes(view);
        const passes = data.series.map(({part, wait}, i) => ofEvent[i] && (!view.part || part === view.part) &&
            (!view.wait || wait?.kind === view.wait) && (!view.where || (wait && placeOf(wait) === view.where)));
        const standstill = data.series.map(({part}) => part && STANDSTILLS.includes(part) ? part : "");
        for (let i = 0; i < data.counts; i++) {
            const node = model.countNode[i], slot = model.countSlot[i], series = model.countSeries[i], count = model.count[i];
            const {machine} = data.series[series], inRange = slot >= from && slot < to;
            if (inRange && ofEvent[series]) unfiltered[machine] += count;
            if (inRange && kept[node]) ofSeries[series] += count;
            if (!kept[node] || !passes[series]) continue;
            if (inRange) own[node] += count;
            if (!data.slotSeconds) continue;
            const layer = standstill[series] || (kept[node] === Kind.idle ? "idle" : this.leafKind(written.callee[node]));
            let counts = this.activity[machine].get(layer);
            if (!counts) this.activity[machine].set(layer, counts = new Float64Array(model.slots));
            counts[slot] += count;
        }
    }

    /** The part of the range, in seconds of the recording, that the page has samples of. */
    span() {
        const {slotSeconds, window: [first, last]} = this.model.data;
        const [from, to] = (this.range || [0, Infinity]).map(slot => Math.max(first, Math.min(last, slot * (slotSeconds || 1))));
        return {from, to};
    }

    /** @param {number} callee of the written tree */
    leafKind(callee) { return this.model.shownAs(callee, this.native) < 0 ? Kind.jit : this.model.kind(callee); }

    /** @param {View} view */
    addSides(view) {
        const {model, tree: {nodeOf}} = this, kept = this.keptNodes(view), side = Number(!this.showsOld);
        for (let i = 0; i < model.data.counts; i++) {
            const written = model.countNode[i], node = nodeOf ? nodeOf[written] : written, isShown = model.countSeries[i] === side;
            if (isShown) this.unfiltered[model.machine(model.written.callee[written])] += model.count[i];
            if (!kept[written]) continue;
            (isShown ? this.variance : this.otherVariance)[node] += model.variance[i];
            if (isShown) this.own[written] += model.count[i];
            else this.otherSelf[node] += model.count[i];
        }
    }

    /** By node of the written tree: 0 if it is filtered out, Kind.idle if it is idle, else 1.
     * @param {View} view @returns {Uint8Array} */
    keptNodes(view) {
        const {model} = this, {written} = model, kept = new Uint8Array(written.size);
        for (const node of model.processNodes(view.machine)) {
            const callee = written.callee[node], idle = model.kind(callee) === Kind.idle;
            if (view.process ? model.name(callee) === view.process : !(idle && view.idle))
                kept.fill(idle ? Kind.idle : 1, node, written.end[node]);
        }
        return kept;
    }

    /** @param {number} node @returns {Amount} */
    totalAt(node) {
        const amount = nothing();
        this.add(amount, node, true);
        return amount;
    }

    /** @param {Amount} amount @param {number} node @param {boolean} descendants */
    add(amount, node, descendants) {
        amount.samples += (descendants ? this.total : this.self)[node];
        if (!this.model.isDiff) return;
        amount.other += (descendants ? this.otherTotal : this.otherSelf)[node];
        amount.variance += (descendants ? this.totalVariance : this.variance)[node];
        amount.otherVariance += (descendants ? this.otherTotalVariance : this.otherVariance)[node];
    }

    /** Of the samples of its machine that are shown.
     * @param {number} samples @param {number} callee */
    percent(samples, callee) { return 100 * samples / (this.ofMachine[this.model.machine(callee)].samples || 1); }

    /** As query/diff.c has it.
     * @param {Amount} amount @param {number} callee */
    change(amount, callee) {
        const all = this.ofMachine[this.model.machine(callee)];
        const common = (amount.samples + amount.other) / (all.samples + all.other);
        /** @param {number} part @param {number} variance @param {number} whole @param {number} wholeVariance */
        const side = (part, variance, whole, wholeVariance) => {
            const usual = wholeVariance / whole, within = part > 0 ? variance / part : usual;
            const outside = whole - part > whole * 1e-9 ? (wholeVariance - variance) / (whole - part) : usual;
            return {share: part / (whole || 1), taken: variance > 0 ? part * part / variance : 0,
                    size: whole > 0 ? whole / (within * (1 - common) + outside * common) : 0};
        };
        const sides = [side(amount.other, amount.otherVariance, all.other, all.otherVariance),
                       side(amount.samples, amount.variance, all.samples, all.variance)];
        if (this.showsOld) sides.reverse();
        const [before, after] = sides.map(({share}) => 100 * share), [one, two] = sides;
        const pooled = (one.share * one.size + two.share * two.size) / (one.size + two.size);
        /** @param {number} seen @param {number} expected */
        const surprise = (seen, expected) => seen > 0 ? seen * Math.log(seen / expected) : 0;
        const g = sides.reduce((sum, {share, size}) =>
            sum + 2 * size * (surprise(share, pooled) + surprise(1 - share, 1 - pooled)), 0);
        const testable = Math.round(one.taken + two.taken) >= 10;
        const significant = testable && Math.sqrt(g) >= (this.model.data.difference?.threshold || 0);
        return {before, after, points: after - before, testable, significant, only: onlyIn(this.model, this.model.machine(callee))};
    }

    /** @returns {readonly FunctionRow[]} */
    functions() { return this.functionRows ||= this.addUpFunctions(); }

    /** A function that calls itself counts once in its total. */
    addUpFunctions() {
        const {callee, end, size} = this.tree, {data} = this.model, countedUntil = new Uint32Array(data.callees.length);
        /** @type {FunctionRow[]} */
        const rows = data.callees.map((_, i) => ({callee: i, self: nothing(), total: nothing()}));
        for (let node = 0; node < size; node++) {
            const row = rows[callee[node]];
            this.add(row.self, node, false);
            if (node < countedUntil[row.callee]) continue;
            countedUntil[row.callee] = end[node];
            this.add(row.total, node, true);
        }
        return rows.filter(row => this.model.kind(row.callee) >= Kind.user && row.total.samples + row.total.other > 0);
    }

    /** What calls it directly, or what it calls.
     * @param {number} focus @param {boolean} callers */
    neighbours(focus, callers) {
        const {callee, parent, end, size} = this.tree;
        /** @type {Map<number, Amount & {callee: number, until: number}>} */
        const found = new Map();
        for (let node = 1; node < size; node++) {
            const below = callee[node], above = callee[parent[node]], neighbour = callers ? above : below;
            if ((callers ? below : above) !== focus || neighbour === focus || this.model.kind(neighbour) < Kind.truncated)
                continue;
            const edge = found.get(neighbour) || {...nothing(), callee: neighbour, until: 0};
            if (node < edge.until) continue;
            edge.until = end[node];
            this.add(edge, node, true);
            found.set(neighbour, edge);
        }
        return [...found.values()].filter(edge => edge.samples + edge.other > 0).sort((a, b) => b.samples - a.samples);
    }

    /** By node of the written tree, with its descendants. */
    writtenTotals() { return this.writtenTotal ||= this.model.written.totals(this.own); }

    /** The lines of a runtime's function, hottest first.
     * @param {(node: number) => boolean} isWanted picks its nodes in the tree that is drawn @returns {LineRow[]} */
    lines(isWanted) {
        const {model, own, tree: {nodeOf}} = this, {callee, end, size} = model.written;
        if (!nodeOf || !model.hasLines) return [];
        const total = this.writtenTotals();
        /** @type {Map<number, LineRow & {until: number}>} */
        const found = new Map();
        for (let node = 1; node < size; node++) {
            if (total[node] === 0 || !isWanted(nodeOf[node]) || model.kind(callee[node]) !== Kind.line) continue;
            const line = found.get(callee[node]) || {callee: callee[node], self: 0, total: 0, until: 0};
            found.set(line.callee, line);
            for (let below = node; below < end[node]; below = nodeOf[below] === nodeOf[node] ? below + 1 : end[below])
                if (nodeOf[below] === nodeOf[node]) line.self += own[below];
            if (node < line.until) continue;
            line.until = end[node];
            line.total += total[node];
        }
        return [...found.values()].sort((a, b) => b.total - a.total);
    }

    /** The share of the graph's width with a match on its stack, and those samples.
     * @param {Uint8Array} matches */
    matched(matches) {
        const {callee, end, size} = this.tree;
        let width = 0, samples = 0;
        for (let node = 1; node < size; node = matches[callee[node]] ? end[node] : node + 1) {
            if (!matches[callee[node]]) continue;
            samples += this.total[node];
            width += this.total[node] * this.sampleWidth[this.model.machine(callee[node])];
        }
        const whole = this.ofMachine.reduce((sum, all, machine) => sum + all.samples * this.sampleWidth[machine], 0);
        return {percent: 100 * width / (whole || 1), samples};
    }
}

/** "old" or "new" for a machine that has samples in only that profile of a difference, else "".
 * @param {Model} model @param {number} machine */
function onlyIn(model, machine) {
    const [old, fresh] = model.data.difference?.machines[machine].samples || [0, 0];
    return (old > 0) === (fresh > 0) ? "" : old > 0 ? "old" : "new";
}
