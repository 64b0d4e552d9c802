// The profile as it was written, and the tree of functions that is drawn from it.

/** As in query/calls.h. */
const Kind = {root: 0, machine: 1, process: 2, idle: 3, truncated: 4, line: 5, user: 6, dispatch: 7, jit: 8, kernel: 9,
              hypervisor: 10};

/** @param {string} base64 */
async function unpack(base64) {
    const text = atob(base64), packed = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
    const body = /** @type {ReadableStream<Uint8Array>} */ (new Response(packed).body);
    return new Uint8Array(await new Response(body.pipeThrough(new window.DecompressionStream("gzip"))).arrayBuffer());
}

/** Nodes are in preorder, so a node's descendants are those from it up to `end[node]`. */
class Tree {
    /** @param {Uint32Array} parent @param {Uint32Array} callee
     * @param {Uint32Array | null} nodeOf by node of the written tree, the one here that has its samples */
    constructor(parent, callee, nodeOf = null) {
        this.parent = parent;
        this.callee = callee;
        this.nodeOf = nodeOf;
        this.size = parent.length;
        const end = this.end = new Uint32Array(this.size);
        for (let node = this.size - 1; node >= 0; node--) {
            end[node] ||= node + 1;
            end[parent[node]] ||= end[node];
        }
    }

    /** @param {number} node */
    children(node) {
        const found = [];
        for (let child = node + 1; child < this.end[node]; child = this.end[child]) found.push(child);
        return found;
    }

    /** Each node's number together with those of its descendants.
     * @param {Float64Array} own */
    totals(own) {
        const sums = own.slice(), {parent} = this;
        for (let node = sums.length - 1; node > 0; node--) sums[parent[node]] += sums[node];
        return sums;
    }

    /** A tree in which each callee is replaced by `shownAs[callee]`, or left out where that is -1. The samples and
     * children of what is left out go to its parent, and equal siblings become one.
     * @param {Int32Array} shownAs */
    folded(shownAs) {
        const {end, callee: written} = this, nodeOf = new Uint32Array(this.size);
        const parent = new Uint32Array(this.size), callee = new Uint32Array(this.size);
        /** @param {number} node */
        const shown = node => shownAs[written[node]];
        // Runs of equal siblings wait here, with the one that comes first on top.
        const pending = [0];
        let size = 0;
        for (; pending.length > 0; size++) {
            const first = pending[pending.length - 1], children = [];
            parent[size] = nodeOf[this.parent[first]];
            callee[size] = shown(first);
            for (let top = first; shown(top) === callee[size] && nodeOf[this.parent[top]] === parent[size];) {
                pending.pop();
                nodeOf[top] = size;
                for (let node = top + 1; node < end[top];) {
                    if (shown(node) < 0) {
                        nodeOf[node++] = size;
                    } else {
                        children.push(node);
                        node = end[node];
                    }
                }
                if (pending.length === 0) break;
                top = pending[pending.length - 1];
            }
            if (children.length > 1) children.sort((a, b) => shown(b) - shown(a));
            for (const child of children) pending.push(child);
        }
        return new Tree(parent.subarray(0, size), callee.subarray(0, size), nodeOf);
    }
}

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
        this.isDiff = Boolean(data.difference);
        /** It has nodes for the lines of a runtime's functions, and for an interpreter's own frames. */
        this.written = new Tree(read(new Uint32Array(data.nodes)).map((distance, i) => i - distance), read(new Uint32Array(data.nodes)));
        const node = this.countNode = read(new Uint32Array(data.counts));
        const series = this.countSeries = read(new Uint32Array(data.counts));
        const slot = this.countSlot = read(new Uint32Array(data.counts));
        const count = this.count = read(new Float64Array(data.counts)).map(units => units / data.denominator);
        this.variance = read(new Float64Array(this.isDiff ? data.counts : 0)).map((units, i) => count[i] * units / data.fraction);

        this.slots = 1;
        for (let i = 1; i < data.counts; i++) {
            if (node[i] === 0 && series[i] === series[i - 1]) slot[i] += slot[i - 1];
            node[i] += node[i - 1];
        }
        if (data.slotSeconds) {
            // A recording runs a moment past its round length, which is not worth a slot of its own.
            this.slots = Math.max(1, Math.round(data.ledgers[0].seconds / data.slotSeconds));
            for (let i = 0; i < data.counts; i++) slot[i] = Math.min(slot[i], this.slots - 1);
        }
        this.hasDispatch = data.callees.some(callee => callee[3] === Kind.dispatch);
        this.hasLines = data.callees.some(callee => callee[3] === Kind.line);
        /** @type {Tree[]} */
        this.trees = [];
        this.processEvents = this.eventsOfProcesses();
    }

    /** @param {number} callee */
    name(callee) { return this.data.callees[callee][0]; }
    /** @param {number} callee */
    image(callee) { return this.data.images[this.data.callees[callee][1]]; }
    /** @param {number} callee */
    machine(callee) { return this.data.callees[callee][2]; }
    /** @param {number} callee */
    kind(callee) {
        const kind = this.data.callees[callee][3];
        return kind === Kind.dispatch ? Kind.user : kind;
    }

    /** What a callee of the written tree is drawn as, or -1.
     * @param {number} callee @param {boolean} native */
    shownAs(callee, native) {
        const own = this.data.callees[callee], before = this.data.callees[callee - 1];
        if (own[3] === Kind.line || (own[3] === Kind.dispatch && !native)) return -1;
        // The same function is an ordinary one in samples whose script's frames were not read.
        const hasTwin = own[3] === Kind.dispatch && before?.[3] === Kind.user && before[0] === own[0] && before[2] === own[2] &&
            (this.isDiff || before[1] === own[1]);
        return hasTwin ? callee - 1 : callee;
    }

    /** @param {boolean} native whether it has an interpreter's own frames */
    tree(native) {
        if (!this.hasDispatch && !this.hasLines) return this.written;
        return this.trees[Number(native)] ||= this.written.folded(Int32Array.from(this.data.callees, (_, i) => this.shownAs(i, native)));
    }

    /** The nodes below that machine, or below all if the name is empty.
     * @param {string} machine */
    processNodes(machine) {
        const {written} = this;
        return written.children(0).filter(node => !machine || this.name(written.callee[node]) === machine)
            .flatMap(node => written.children(node));
    }

    /** By node of a process: the events that it has samples of. */
    eventsOfProcesses() {
        const {data, written} = this, found = /** @type {Map<number, Set<string>>} */ (new Map());
        let i = 0;
        for (const node of this.processNodes("")) {
            const events = new Set();
            for (; i < data.counts && this.countNode[i] < written.end[node]; i++) events.add(data.series[this.countSeries[i]]?.event || "");
            found.set(node, events);
        }
        return found;
    }

    /** Its image, and whose that is where a guest's samples have the function twice: its kernel's and the host's.
     * @param {number} callee */
    place(callee) {
        const {callees} = this.data, own = callees[callee];
        const hasNamesake = [callee - 1, callee + 1].some(other =>
            own.slice(0, 3).every((word, i) => callees[other]?.[i] === word) && this.kind(other) !== this.kind(callee));
        return this.image(callee) + (hasNamesake && this.kind(callee) === Kind.hypervisor ? " of the host" : "");
    }

    /** Those of that machine, or of all if the name is empty.
     * @param {string} machine */
    seriesOf(machine) { return this.data.series.filter(series => !machine || this.data.machines[series.machine].name === machine); }

    /** By machine: the event that is chosen, or else its first.
     * @param {string} chosen */
    eventsShown(chosen) {
        const {data} = this, first = data.machines.map(() => ({event: chosen, order: Infinity}));
        for (const series of chosen ? [] : data.series)
            if (series.order < first[series.machine].order) first[series.machine] = series;
        return first.map(({event}) => event);
    }
}
