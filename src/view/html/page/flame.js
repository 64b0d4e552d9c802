// Draws the flame graph, and follows the pointer and the arrow keys in it.

const ROW_HEIGHT = 19;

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
        this.frame.addEventListener("scroll", () => this.draw());
        this.canvas.addEventListener("mousemove", event => this.hover(event));
        this.canvas.addEventListener("mouseleave", () => { byId("tip").hidden = true; });
        this.canvas.addEventListener("click", event => this.zoomTo(this.boxAt(event)?.branch));
    }

    /** @param {Branch | null | undefined} branch */
    zoomTo(branch) {
        if (!branch) return;
        this.chosen = branch;
        byId("tip").hidden = true;
        this.page.change({zoom: this.page.branches.path(branch)}, true);
    }

    show() {
        const {branches, view} = this.page;
        this.canvas.style.height = `${this.frame.clientHeight}px`;
        this.rows = branches.layOut(branches.find(view.zoom), this.canvas.clientWidth);
        byId("depth").style.height = `${this.rows.length * ROW_HEIGHT}px`;
        this.choose(this.chosen && branches.find(branches.path(this.chosen)));
    }

    draw() {
        const {model, sums, matches, branches, view} = this.page, context = freshContext(this.canvas);
        const top = this.frame.scrollTop, first = Math.floor(top / ROW_HEIGHT), ink = cssColour("--ink");
        const zoomDepth = branches.find(view.zoom).depth;
        for (const row of this.rows.slice(first, first + Math.ceil(this.frame.clientHeight / ROW_HEIGHT) + 1)) {
            for (const {branch, left, width} of row) {
                const y = branch.depth * ROW_HEIGHT - top, {callee} = branch, matched = matches && matches[callee];
                context.globalAlpha = (matches ? !matched : branch.depth < zoomDepth) ? 0.5 : 1;
                context.fillStyle = matched ? (isDark() ? "#b02fb0" : "#f58cf0")
                    : model.isDiff && branch.depth > 1 ? changeColour(sums.change(branch, callee))
                    : calleeColour(model, callee);
                context.fillRect(left, y, width > 3 ? width - 1 : width, ROW_HEIGHT - 1);
                context.globalAlpha = 1;
                context.fillStyle = context.strokeStyle = ink;
                if (width > 28) context.fillText(this.fitted(context, this.label(branch), width - 9), left + 4, y + ROW_HEIGHT / 2);
                context.lineWidth = 2;
                if (branch === this.chosen) context.strokeRect(left + 1, y + 1, Math.max(width - 3, 1), ROW_HEIGHT - 3);
            }
        }
    }

    /** @param {Branch} branch */
    label({callee}) {
        const {model} = this.page, machine = model.data.machines[model.machine(callee)];
        const isGuest = model.kind(callee) === Kind.machine && machine.kind !== "host";
        return isGuest ? `${machine.name} (${machine.kind} guest)` : model.name(callee);
    }

    /** @param {CanvasRenderingContext2D} context @param {string} name @param {number} room */
    fitted(context, name, room) {
        let text = name.slice(0, room / 3);
        for (let length = text.length, width; (width = context.measureText(text).width) > room && length > 1;) {
            length = Math.min(length - 1, Math.floor(length * room / width));
            text = `${name.slice(0, length)}…`;
        }
        return text;
    }

    /** Its name, its place, and its figures.
     * @param {Branch} branch */
    describe(branch) {
        const {model, sums, view} = this.page, {callee, samples} = branch, kind = model.kind(callee);
        const machine = model.data.machines[model.machine(callee)].name, figures = [counted(samples, "sample")];
        if (sums.timed) figures.push(`${secondsText(branch.width)} of CPU time`);
        if (model.isDiff && branch.depth > 1) {
            const {before, after, points, significant} = sums.change(branch, callee);
            figures.push(`${percentText(before)} → ${percentText(after)} (${pointsText(points)}, ${significant ? "exceeds" : "within"} noise)`);
        } else if (branch.depth > 1) {
            figures.push(`${percentText(sums.percent(samples, callee))} of ${machine}`);
            if (kind >= Kind.user && !view.invert) figures.push(`${percentText(sums.percent(sums.self[branch.nodes[0]], callee))} self`);
        }
        return [this.label(branch), [model.image(callee), KIND_NAMES[kind]].filter(Boolean).join(", "), figures.join(" · ")];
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
        const [name, place, figures] = this.describe(box.branch);
        tip.replaceChildren(element("b", "", name.slice(0, 600)), element("div", "faint", place), figures);
        const below = event.clientY + 18;
        tip.style.left = "0";
        tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
        tip.style.top = `${below + tip.offsetHeight > innerHeight ? below - tip.offsetHeight - 28 : below}px`;
    }

    /** @param {Branch | null | undefined} branch */
    choose(branch) {
        this.chosen = branch && this.rows[branch.depth]?.some(box => box.branch === branch) ? branch : null;
        byId("status").textContent = this.chosen ? this.describe(this.chosen).filter(Boolean).join(" — ")
            : `Width is ${this.page.sums.timed ? "CPU time" : "samples"}. Click a box to zoom; press ? for keys.`;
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

    /** Among the boxes that are wide enough to see.
     * @param {number} step */
    nextMatch(step) {
        const {matches} = this.page, found = this.rows.flat().filter(box => matches && matches[box.branch.callee]);
        found.sort((a, b) => b.width - a.width);
        const at = found.findIndex(box => box.branch === this.chosen);
        if (found.length > 0) this.choose(found[at < 0 ? 0 : (at + step + found.length) % found.length].branch);
    }
}
