// Draws the flame graph, and follows the pointer and the arrow keys in it.

const ROW_HEIGHT = 19, NARROWEST_LABELLED = 28, LINES_SHOWN = 4;

class Flame {
    /** @param {Page} page */
    constructor(page) {
        this.page = page;
        this.frame = byId("flame");
        this.canvas = /** @type {HTMLCanvasElement} */ (this.frame.querySelector("canvas"));
        /** @type {Box[][]} */
        this.rows = [];
        /** @type {Branch | null} */
        this.chosen = null;
        this.names = new ShortNames([]);
        this.frame.addEventListener("scroll", () => this.draw());
        this.canvas.addEventListener("mousemove", event => this.hover(event));
        this.canvas.addEventListener("mouseleave", () => { byId("tip").hidden = true; });
        this.canvas.addEventListener("click", event => this.zoomTo(this.boxAt(event)?.branch));
    }

    /** @param {Branch | null | undefined} branch */
    zoomTo(branch) {
        if (!branch) return;
        this.chosen = branch;
        this.page.change({zoom: this.page.branches.path(branch)});
    }

    show() {
        const {branches, zoomed} = this.page;
        this.canvas.style.height = `${this.frame.clientHeight}px`;
        this.rows = branches.layOut(zoomed, this.canvas.clientWidth);
        const labelled = this.rows.flat().filter(box => box.width > NARROWEST_LABELLED);
        this.names = new ShortNames(labelled.map(box => this.label(box.branch)));
        byId("depth").style.height = `${this.rows.length * ROW_HEIGHT}px`;
        this.choose(this.chosen && branches.find(branches.path(this.chosen)));
    }

    draw() {
        const {model, sums, matches, zoomed} = this.page, context = freshContext(this.canvas);
        const top = this.frame.scrollTop, first = Math.floor(top / ROW_HEIGHT), ink = cssColour("--ink");
        for (const row of this.rows.slice(first, first + Math.ceil(this.frame.clientHeight / ROW_HEIGHT) + 1)) {
            for (const {branch, left, width} of row) {
                const y = branch.depth * ROW_HEIGHT - top, {callee} = branch, matched = matches && matches[callee];
                context.globalAlpha = (matches ? !matched : branch.depth < zoomed.depth) ? 0.5 : 1;
                context.fillStyle = matched ? (isDark() ? "#b02fb0" : "#f58cf0")
                    : model.isDiff && branch.depth > 1 ? changeColour(sums.change(branch, callee))
                    : calleeColour(model, callee);
                context.fillRect(left, y, width > 3 ? width - 1 : width, ROW_HEIGHT - 1);
                context.globalAlpha = 1;
                context.fillStyle = context.strokeStyle = ink;
                /** @param {string} text */
                const fits = text => text.length < width / 2 && context.measureText(text).width <= width - 9;
                if (width > NARROWEST_LABELLED) context.fillText(this.names.fit(this.label(branch), fits), left + 4, y + ROW_HEIGHT / 2);
                context.lineWidth = 2;
                if (branch === this.chosen) context.strokeRect(left + 1, y + 1, Math.max(width - 3, 1), ROW_HEIGHT - 3);
            }
        }
    }

    /** @param {Branch} branch */
    label({callee}) {
        const {model} = this.page;
        return model.kind(callee) === Kind.machine ? machineText(model.data.machines[model.machine(callee)]) : model.name(callee);
    }

    /** Its name in that many characters, its place, its figures, and its hottest lines.
     * @param {Branch} branch @param {number} length */
    describe(branch, length) {
        const {model, sums} = this.page, {callee, samples} = branch, name = this.label(branch);
        const figures = [counted(samples, "sample"), sums.timed && !model.isDiff && secondsText(branch.width) + (sums.offCpu ? " of waiting" : "")];
        if (branch.depth > 0 && model.isDiff) figures.push(...changeWords(sums, branch, callee, branch.depth > 1));
        else if (branch.depth > 1) figures.push(...this.shares(branch));
        const siblings = branch.parent?.children || [branch];
        return [name.length > length ? new ShortNames(siblings.map(each => this.label(each))).within(name, length) : name,
                [model.image(callee), KIND_NAMES[model.kind(callee)]].filter(Boolean).join(", "),
                figures.filter(Boolean).join(" · "), this.lines(branch)];
    }

    /** Each says what it is a share of.
     * @param {Branch} branch */
    shares({callee, samples, nodes}) {
        const {model, sums, view} = this.page, machine = model.machine(callee), {shown, whole} = this.page.scopeOf(machine);
        const hasSelf = model.kind(callee) >= Kind.user && !view.invert;
        return [`${percentText(sums.percent(samples, callee))} of ${shown || whole}`,
                hasSelf && `${percentText(sums.percent(sums.self[nodes[0]], callee))} self`,
                shown && `${percentText(100 * samples / sums.unfiltered[machine])} of ${whole}`];
    }

    /** Inverted, only a box of the first row has lines: those in which its samples were taken.
     * @param {Branch} branch */
    lines({callee, nodes, depth, samples}) {
        const {model, sums, view} = this.page;
        if (model.kind(callee) !== Kind.jit || (view.invert && depth > 2)) return "";
        const lines = sums.lines(view.invert ? node => sums.tree.callee[node] === callee : node => node === nodes[0])
            .map(line => ({name: model.name(line.callee), share: (view.invert ? line.self : line.total) / samples}))
            .filter(line => line.share > 0).sort((a, b) => b.share - a.share);
        return lines.slice(0, LINES_SHOWN).map(({name, share}) => `${name} ${(100 * share).toFixed(0)}%`).join(", ") +
            (lines.length > LINES_SHOWN ? ` and ${counted(lines.length - LINES_SHOWN, "more line")}` : "");
    }

    /** @param {MouseEvent} event */
    boxAt({offsetX, offsetY}) {
        const row = this.rows[Math.floor((offsetY + this.frame.scrollTop) / ROW_HEIGHT)];
        return row?.find(box => offsetX >= box.left && offsetX < box.left + box.width);
    }

    /** @param {MouseEvent} event */
    hover(event) {
        const box = this.boxAt(event), tip = byId("tip");
        tip.hidden = !box;
        this.canvas.style.cursor = box ? "pointer" : "";
        if (!box) return;
        const [name, place, figures, lines] = this.describe(box.branch, 600);
        tip.replaceChildren(element("b", "", name), element("div", "faint", place), figures, element("div", "", lines));
        const below = event.clientY + 18;
        tip.style.left = "0";
        tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
        tip.style.top = `${below + tip.offsetHeight > innerHeight ? below - tip.offsetHeight - 28 : below}px`;
    }

    /** @param {Branch | null | undefined} branch */
    choose(branch) {
        const {sums} = this.page;
        this.chosen = branch && this.rows[branch.depth]?.some(box => box.branch === branch) ? branch : null;
        byId("status").textContent = this.chosen ? this.describe(this.chosen, 80).filter(Boolean).join(" — ")
            : `Width is ${!sums.timed ? "samples" : sums.offCpu ? "time spent waiting" : "time"}. Click a box to zoom; press ? for keys.`;
        if (this.chosen) {
            const y = this.chosen.depth * ROW_HEIGHT, {frame} = this;
            frame.scrollTop = Math.min(y, Math.max(frame.scrollTop, y + 2 * ROW_HEIGHT - frame.clientHeight));
        }
        this.draw();
    }

    /** @param {string} key */
    move(key) {
        const {chosen, rows} = this;
        if (!chosen) return this.choose(rows[0]?.[0].branch);
        const row = rows[chosen.depth], at = row.findIndex(box => box.branch === chosen);
        const below = (rows[chosen.depth + 1] || []).filter(box => box.branch.parent === chosen);
        const next = key === "ArrowUp" ? chosen.parent
            : key === "ArrowDown" ? below.sort((a, b) => b.width - a.width)[0]?.branch
            : row[at + (key === "ArrowLeft" ? -1 : 1)]?.branch;
        this.choose(next || chosen);
    }

    /** Among the boxes that are wide enough to see, if any is.
     * @param {number} step */
    nextMatch(step) {
        const {matches} = this.page, found = this.rows.flat().filter(box => matches && matches[box.branch.callee]);
        found.sort((a, b) => b.width - a.width);
        const at = found.findIndex(box => box.branch === this.chosen);
        if (found.length > 0) this.choose(found[at < 0 ? 0 : (at + step + found.length) % found.length].branch);
        else if (matches) this.reveal(matches);
    }

    /** Zooms to the widest match. Inverted, a match may be spread over many boxes, so the table shows it.
     * @param {Uint8Array} matches */
    reveal(matches) {
        const {model, sums: {tree, total}, view} = this.page;
        let best = 0;
        for (let node = 1; node < tree.size; node++) if (matches[tree.callee[node]] && total[node] > (best && total[best])) best = node;
        if (!best) return;
        this.page.change(view.invert ? {tab: "functions"} : {zoom: pathOfNode(model, tree, best)});
        if (!view.invert) this.choose(this.page.zoomed);
    }
}
