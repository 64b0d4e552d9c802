// A track of activity for each machine, on which dragging selects a range of time.

class Timeline {
    /** @param {Page} page */
    constructor(page) {
        const {data} = page.model;
        this.page = page;
        /** @type {[number, number] | null} */
        this.dragged = null;
        this.tracks = data.machines.map(() => this.addTrack("track"));
        this.axis = this.addTrack("track axis");
        byId("timeline").hidden = !data.slotSeconds;
    }

    /** @param {string} className */
    addTrack(className) {
        const canvas = element("canvas"), label = element("div"), row = element("div", className, label, canvas);
        const {slots, data} = this.page.model;
        /** @param {PointerEvent} event */
        const slotAt = event => Math.round(slots * Math.max(0, Math.min(1, event.offsetX / canvas.clientWidth)));
        let anchor = 0;
        canvas.addEventListener("pointerdown", event => {
            canvas.setPointerCapture(event.pointerId);
            anchor = slotAt(event);
            this.dragged = [anchor, anchor];
        });
        canvas.addEventListener("pointermove", event => {
            if (!this.dragged) return;
            this.dragged = [Math.min(anchor, slotAt(event)), Math.max(anchor, slotAt(event))];
            this.show();
        });
        canvas.addEventListener("lostpointercapture", () => {
            const [from, to] = this.dragged || [0, 0], isClick = (to - from) * canvas.clientWidth < 3 * slots;
            this.dragged = null;
            const range = [from, to].map(slot => Number((slot * data.slotSeconds).toFixed(3))).join("-");
            this.page.change({range: isClick ? "" : range}, true);
        });
        byId("timeline").append(row);
        return {row, label, canvas};
    }

    show() {
        const {model, sums, view} = this.page;
        if (!model.data.slotSeconds) return;
        model.data.machines.forEach(({name, kind}, machine) => {
            const {row, label, canvas} = this.tracks[machine];
            row.hidden = Boolean(view.machine) && view.machine !== name;
            label.title = kind === "host" ? name : `${name} (${kind} guest)`;
            label.replaceChildren(element("b", "", swatch(colourOf(model, machine, Kind.user)), name),
                                  element("span", "faint", counted(sums.ofMachine[machine].samples, "sample")));
            if (!row.hidden) this.drawTrack(canvas, machine);
        });
        this.drawAxis();
    }

    /** @param {HTMLCanvasElement} canvas @param {number} machine */
    drawTrack(canvas, machine) {
        const {model, sums} = this.page, {clientWidth: width, clientHeight: height} = canvas;
        const context = freshContext(canvas), kinds = sums.activity[machine], perSlot = width / model.slots;
        /** @param {Float64Array} counts */
        const sum = counts => counts.reduce((a, b) => a + b, 0);
        // A bar needs a few pixels, and enough samples not to be mostly noise.
        const samples = kinds.reduce((all, counts) => all + sum(counts), 0);
        const step = Math.ceil(Math.max(4 / perSlot, model.slots / Math.max(samples / 10, 40)));
        const bars = [];
        for (let slot = 0; slot < model.slots; slot += step) {
            const length = Math.min(step, model.slots - slot);
            bars.push({slot, length, parts: kinds.map(counts => sum(counts.subarray(slot, slot + step)) / step)});
        }
        const peak = Math.max(...bars.map(bar => bar.parts.reduce((a, b) => a + b, 0)));
        for (const {slot, length, parts} of bars) {
            let top = height;
            parts.forEach((count, kind) => {
                if (kind === Kind.idle) return;
                const left = Math.round(slot * perSlot), rise = (height - 2) * count / peak;
                context.fillStyle = colourOf(model, machine, kind);
                context.fillRect(left, top -= rise, Math.round((slot + length) * perSlot) - left, rise);
            });
        }
        const range = this.dragged || sums.range;
        if (!range) return;
        const [left, right] = range.map(slot => slot * perSlot);
        context.fillStyle = cssColour("--paper");
        context.globalAlpha = 0.68;
        context.fillRect(0, 0, left, height);
        context.fillRect(right, 0, width, height);
        context.globalAlpha = 1;
        context.strokeStyle = cssColour("--accent");
        context.strokeRect(left + 0.5, 0.5, right - left - 1, height - 1);
    }

    drawAxis() {
        const {model} = this.page, {canvas} = this.axis, context = freshContext(canvas), width = canvas.clientWidth;
        const seconds = model.slots * model.data.slotSeconds, least = seconds * 80 / Math.max(width, 80);
        const unit = 10 ** Math.floor(Math.log10(least)), step = unit * ([1, 2, 5].find(n => n * unit >= least) || 10);
        context.fillStyle = cssColour("--faint");
        context.font = "11px system-ui, sans-serif";
        for (let tick = 0; tick * step < seconds - least / 2; tick++) {
            const x = Math.round(width * tick * step / seconds);
            context.fillRect(x, 0, 1, 5);
            context.fillText(`${Number((tick * step).toFixed(3))} s`, x + 4, 9);
        }
    }
}
