// The tree of calls, and sums over the part of it that the filters keep.

const Kind = {root: 0, machine: 1, process: 2, idle: 3, truncated: 4, user: 5, jit: 6, kernel: 7, hypervisor: 8};

/** @returns {Amount} */
const nothing = () => ({samples: 0, other: 0, variance: 0, otherVariance: 0});

/** @param {string} base64 */
async function unpack(base64) {
    const text = atob(base64), packed = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
    const body = /** @type {ReadableStream<Uint8Array>} */ (new Response(packed).body);
    return new Uint8Array(await new Response(body.pipeThrough(new window.DecompressionStream("gzip"))).arrayBuffer());
}

/** Nodes are in preorder, so a node's descendants are those from it up to `end[node]`. */
class Model {
    /** @param {Data} data @param {Uint8Array} bytes */
    constructor(data, bytes) {
        let at = 0;
        /** @template {Uint32Array | Float64Array} T @param {T} column */
        const read = column => {
            for (let i = 0; i < column.length; i++) {
                let value = 0, scale = 1;
                for (; bytes[at] > 127; scale *= 128) value += (bytes[at++] - 128) * scale;
                column[i] = value + bytes[at++] * scale;
            }
            return column;
        };
        this.data = data;
        this.isDiff = data.ledgers.length > 1;
        const parent = this.parent = read(new Uint32Array(data.nodes));
        this.callee = read(new Uint32Array(data.nodes));
        const node = this.countNode = read(new Uint32Array(data.counts));
        const series = this.countSeries = read(new Uint32Array(data.counts));
        const slot = this.countSlot = read(new Uint32Array(data.counts));
        const count = this.count = read(new Float64Array(data.counts)).map(units => units / data.denominator);
        this.variance = read(new Float64Array(this.isDiff ? data.counts : 0)).map((units, i) => count[i] * units / data.fraction);

        const end = this.end = new Uint32Array(data.nodes);
        for (let i = data.nodes - 1; i >= 0; i--) {
            parent[i] = i - parent[i];
            end[i] ||= i + 1;
            end[parent[i]] ||= end[i];
        }
        this.slots = 1 + (slot[0] || 0);
        for (let i = 1; i < data.counts; i++) {
            if (node[i] === 0 && series[i] === series[i - 1]) slot[i] += slot[i - 1];
            node[i] += node[i - 1];
            this.slots = Math.max(this.slots, slot[i] + 1);
        }
        if (data.slotSeconds) this.slots = Math.max(this.slots, Math.ceil(data.ledgers[0].seconds / data.slotSeconds));
        /** The events that each machine has samples of, in order. */
        this.seriesOf = data.machines.map(() => /** @type {boolean[]} */ ([]));
        for (let i = 0; i < data.counts; i++) this.seriesOf[this.machine(this.callee[node[i]])][series[i]] = true;
    }

    /** @param {number} callee */
    name(callee) { return this.data.callees[callee][0]; }
    /** @param {number} callee */
    image(callee) { return this.data.images[this.data.callees[callee][1]]; }
    /** @param {number} callee */
    machine(callee) { return this.data.callees[callee][2]; }
    /** @param {number} callee */
    kind(callee) { return this.data.callees[callee][3]; }

    /** @param {number} node */
    children(node) {
        const found = [];
        for (let child = node + 1; child < this.end[node]; child = this.end[child]) found.push(child);
        return found;
    }
}

/** Samples by node, for one setting of the filters. */
class Sums {
    /** @param {Model} model @param {View} view */
    constructor(model, view) {
        const {data, parent} = model, size = data.nodes, otherSize = model.isDiff ? size : 0;
        /** @type {Model} */
        this.model = model;
        this.showsOld = model.isDiff && view.event === "old";
        const self = this.self = new Float64Array(size), otherSelf = this.otherSelf = new Float64Array(otherSize);
        const variance = this.variance = new Float64Array(otherSize), otherVariance = this.otherVariance = variance.slice();
        /** By machine, then kind of leaf: its samples in each slot of time, whatever the range. */
        this.activity = data.machines.map(() => /** @type {Float64Array[]} */ ([]));
        this.range = parseRange(model, view.range);
        const [from, to] = this.range || [0, Infinity], kept = this.keptNodes(view);
        const chosen = model.isDiff ? Number(!this.showsOld) : data.events.indexOf(view.event);
        const wanted = model.seriesOf.map(present => chosen < 0 ? present.indexOf(true) : chosen);
        for (let i = 0; i < data.counts; i++) {
            const node = model.countNode[i], slot = model.countSlot[i];
            if (!kept[node]) continue;
            const callee = model.callee[node], machine = model.machine(callee);
            if (model.isDiff) (model.countSeries[i] === wanted[machine] ? variance : otherVariance)[node] += model.variance[i];
            if (model.countSeries[i] !== wanted[machine]) {
                if (model.isDiff) otherSelf[node] += model.count[i];
                continue;
            }
            const kind = kept[node] === Kind.idle ? Kind.idle : model.kind(callee);
            (this.activity[machine][kind] ||= new Float64Array(model.slots))[slot] += model.count[i];
            if (slot >= from && slot < to) self[node] += model.count[i];
        }
        /** @param {Float64Array} own */
        const withDescendants = own => {
            const sums = own.slice();
            for (let node = sums.length - 1; node > 0; node--) sums[parent[node]] += sums[node];
            return sums;
        };
        this.total = withDescendants(self);
        this.otherTotal = withDescendants(otherSelf);
        this.totalVariance = withDescendants(variance);
        this.otherTotalVariance = withDescendants(otherVariance);

        this.ofMachine = data.machines.map(nothing);
        for (const node of model.children(0)) this.ofMachine[model.machine(model.callee[node])] = this.totalAt(node);
        // Machines are sampled at different rates, so widths are in time where every machine's event tells it.
        this.timed = !model.isDiff && chosen <= 0 && data.machines.some(machine => machine.sampleSeconds > 0) &&
            data.machines.every((machine, i) => machine.sampleSeconds > 0 || model.seriesOf[i].length === 0);
        this.sampleWidth = data.machines.map(machine => this.timed ? machine.sampleSeconds : 1);
    }

    /** By node: 0 if it is filtered out, Kind.idle if it is idle, else 1.
     * @param {View} view @returns {Uint8Array} */
    keptNodes(view) {
        const model = this.model, kept = new Uint8Array(model.data.nodes);
        const others = view.idle === "running" ? model.data.ledgers[0].machines.flatMap(machine => machine.wallTime.map(part => part.process)) : [];
        for (const machine of model.children(0)) {
            if (view.machine && model.name(model.callee[machine]) !== view.machine) continue;
            for (const node of model.children(machine)) {
                const callee = model.callee[node], idle = model.kind(callee) === Kind.idle;
                if (view.process ? model.name(callee) === view.process : !(idle && view.idle) && !others.includes(model.name(callee)))
                    kept.fill(idle ? Kind.idle : 1, node, model.end[node]);
            }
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

    /** Of its machine's samples.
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
        const significant = Math.round(one.taken + two.taken) >= 10 && Math.sqrt(g) >= this.model.data.threshold;
        return {before, after, points: after - before, significant};
    }

    /** A function that calls itself counts once in its total. */
    functions() {
        const {callee, end, data} = this.model, countedUntil = new Uint32Array(data.callees.length);
        /** @type {FunctionRow[]} */
        const rows = data.callees.map((_, i) => ({callee: i, self: nothing(), total: nothing()}));
        for (let node = 0; node < data.nodes; node++) {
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
        const {callee, parent, end, data} = this.model;
        /** @type {Map<number, Amount & {callee: number, until: number}>} */
        const found = new Map();
        for (let node = 1; node < data.nodes; node++) {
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

    /** The share of the graph's width with a match on its stack, and those samples.
     * @param {Uint8Array} matches */
    matched(matches) {
        const {callee, end, data} = this.model;
        let width = 0, samples = 0;
        for (let node = 1; node < data.nodes; node = matches[callee[node]] ? end[node] : node + 1) {
            if (!matches[callee[node]]) continue;
            samples += this.total[node];
            width += this.total[node] * this.sampleWidth[this.model.machine(callee[node])];
        }
        const whole = this.ofMachine.reduce((sum, all, machine) => sum + all.samples * this.sampleWidth[machine], 0);
        return {percent: 100 * width / (whole || 1), samples};
    }
}

/** "FROM-TO" in seconds, as slots.
 * @param {Model} model @param {string} text @returns {[number, number] | null} */
function parseRange(model, text) {
    const [from, to] = text.split("-").map(seconds => Math.round(Number(seconds) / model.data.slotSeconds));
    return from >= 0 && to > from && Number.isFinite(to) ? [from, to] : null;
}

/** By callee, whether it matches. A pattern that is no regex is taken as text.
 * @param {Model} model @param {string} pattern */
function findMatches(model, pattern) {
    const flags = /[A-Z]/.test(pattern.replace(/\\./g, "")) ? "" : "i";
    let regex;
    try {
        regex = new RegExp(pattern, flags);
    } catch {
        regex = new RegExp(pattern.replace(/\W/g, "\\$&"), flags);
    }
    const {callees} = model.data, matches = new Uint8Array(callees.length);
    for (let i = 0; i < callees.length; i++) matches[i] = Number(model.kind(i) !== Kind.root && regex.test(model.name(i)));
    return matches;
}
