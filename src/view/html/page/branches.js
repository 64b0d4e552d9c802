// The flame graph's boxes, top-down or inverted. Each grows its children only once it is wide enough to see.

class Branches {
    /** @param {Sums} sums @param {boolean} inverted */
    constructor(sums, inverted) {
        this.sums = sums;
        this.inverted = inverted;
        this.root = this.branch(null, sums.tree.callee[0], sums.totalAt(0), [0]);
        this.root.width = this.children(this.root).reduce((sum, child) => sum + child.width, 0);
    }

    /** @param {Branch | null} parent @param {number} callee @param {Amount} amount @param {number[]} nodes @returns {Branch} */
    branch(parent, callee, {samples, other, variance, otherVariance}, nodes) {
        const width = samples * (this.sums.sampleWidth[this.sums.model.machine(callee)] || 0);
        return {callee, parent, depth: parent ? parent.depth + 1 : 0, samples, other, variance, otherVariance, width,
                nodes, leaves: [], children: null};
    }

    /** @param {Branch} branch @returns {Branch[]} */
    children(branch) {
        const {sums} = this, {tree} = sums;
        return branch.children ||= (this.inverted && branch.parent
            ? this.callers(branch)
            : tree.children(branch.nodes[0]).map(node => this.branch(branch, tree.callee[node], sums.totalAt(node), [node]))
        ).filter(child => child.samples > 0);
    }

    /** Below a machine come the functions in which samples were taken, widest first.
     * @param {Branch} branch */
    callers(branch) {
        const {sums} = this, {model, tree} = sums;
        /** @type {Map<number, Branch>} */
        const groups = new Map();
        /** @param {number} node @param {number} leaf */
        const join = (node, leaf) => {
            const callee = tree.callee[node];
            let group = groups.get(callee);
            if (!group) groups.set(callee, group = this.branch(branch, callee, nothing(), []));
            group.nodes.push(node);
            group.leaves.push(leaf);
            sums.add(group, leaf, false);
        };
        if (branch.depth === 1) {
            for (let node = branch.nodes[0]; node < tree.end[branch.nodes[0]]; node++)
                if (sums.self[node] > 0 || (model.isDiff && sums.otherSelf[node] > 0)) join(node, node);
        } else {
            branch.nodes.forEach((node, i) => {
                if (tree.parent[tree.parent[node]] !== 0) join(tree.parent[node], branch.leaves[i]);
            });
        }
        for (const group of groups.values()) group.width = branch.width * group.samples / branch.samples;
        return [...groups.values()].sort((a, b) => b.samples - a.samples || a.callee - b.callee);
    }

    /** As the address holds it.
     * @param {Branch} branch */
    path(branch) {
        const callees = [];
        for (let step = branch; step.parent; step = step.parent) callees.push(step.callee);
        return pathOf(this.sums.model, callees.reverse());
    }

    /** Null if the filters leave no such box.
     * @param {string} path */
    find(path) {
        const {model} = this.sums;
        let branch = this.root;
        for (const step of path ? path.split(";") : []) {
            const image = model.image(branch.callee);
            const next = this.children(branch).find(child => stepOf(model, child.callee, image) === step);
            if (!next) return null;
            branch = next;
        }
        return branch;
    }

    /** The path that a box will have once an interpreter's own frames are switched on or off. Of the places that it
     * then has, this is the one with the most samples.
     * @param {Branch} branch */
    pathAfterSwitch(branch) {
        const {sums} = this, {model, tree: {nodeOf}} = sums, other = model.tree(!sums.native), totals = sums.writtenTotals();
        if (this.inverted || !nodeOf || !other.nodeOf) return "";
        let best = 0;
        for (let node = 1; node < nodeOf.length; node++)
            if (nodeOf[node] === branch.nodes[0] && (!best || totals[node] > totals[best])) best = node;
        return pathOfNode(model, other, other.nodeOf[best]);
    }

    /** The boxes of each row, from the left.
     * @param {Branch} zoomed @param {number} pixels */
    layOut(zoomed, pixels) {
        const narrowest = 0.7, scale = pixels / zoomed.width;
        /** @type {Box[][]} */
        const rows = [];
        for (let step = /** @type {Branch | null} */ (zoomed); step && step.samples > 0; step = step.parent)
            rows[step.depth] = [{branch: step, left: 0, width: pixels}];
        for (let row = rows[zoomed.depth] || []; row.length > 0;) {
            const next = [];
            for (const box of row) {
                let left = box.left;
                for (const branch of this.children(box.branch)) {
                    const width = branch.width * scale;
                    if (width >= narrowest) next.push({branch, left, width});
                    left += width;
                }
            }
            if (next.length > 0) rows.push(next);
            row = next;
        }
        return rows;
    }
}
