// The flame graph's boxes, top-down or inverted. Each grows its children only once it is wide enough to see.

class Branches {
    /** @param {Sums} sums @param {boolean} inverted */
    constructor(sums, inverted) {
        this.sums = sums;
        this.inverted = inverted;
        this.root = this.branch(null, sums.model.callee[0], sums.totalAt(0), [0]);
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
        const {sums} = this, {model} = sums;
        return branch.children ||= (this.inverted && branch.parent
            ? this.callers(branch)
            : model.children(branch.nodes[0]).map(node => this.branch(branch, model.callee[node], sums.totalAt(node), [node]))
        ).filter(child => child.samples > 0);
    }

    /** Below a machine come the functions in which samples were taken, widest first.
     * @param {Branch} branch */
    callers(branch) {
        const {sums} = this, {model} = sums;
        /** @type {Map<number, Branch>} */
        const groups = new Map();
        /** @param {number} node @param {number} leaf */
        const join = (node, leaf) => {
            const callee = model.callee[node];
            let group = groups.get(callee);
            if (!group) groups.set(callee, group = this.branch(branch, callee, nothing(), []));
            group.nodes.push(node);
            group.leaves.push(leaf);
            sums.add(group, leaf, false);
        };
        if (branch.depth === 1) {
            for (let node = branch.nodes[0]; node < model.end[branch.nodes[0]]; node++)
                if (sums.self[node] > 0 || (model.isDiff && sums.otherSelf[node] > 0)) join(node, node);
        } else {
            branch.nodes.forEach((node, i) => {
                if (model.parent[model.parent[node]] !== 0) join(model.parent[node], branch.leaves[i]);
            });
        }
        for (const group of groups.values()) group.width = branch.width * group.samples / branch.samples;
        return [...groups.values()].sort((a, b) => b.samples - a.samples || a.callee - b.callee);
    }

    /** The callees from the root down, as the address holds them.
     * @param {Branch} branch */
    path(branch) {
        const callees = [];
        for (let step = branch; step.parent; step = step.parent) callees.push(step.callee.toString(36));
        return callees.reverse().join(".");
    }

    /** As far along that path as the filters allow.
     * @param {string} path */
    find(path) {
        let branch = this.root;
        for (const word of path.split(".")) {
            const next = this.children(branch).find(child => child.callee === parseInt(word, 36));
            if (!next) break;
            branch = next;
        }
        return branch;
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
