// A track of activity for each machine, on which the pointer or the arrow keys select a range of time.

class Timeline {
    /** @param {Page} page */
    constructor(page) {
        const {data} = page.model;
        this.page = page;
        /** @type {[number, number] | null} */
        this.dragged = null;
        this.tracks = data.machines.map(() => this.addTrack());
        this.axis = byId("timeline").appendChild(element("div", "track axis"));
        byId("timeline").hidden = !data.slotSeconds;
    }

    addTrack() {
        const canvas = element("canvas"), label = element("div"), row = element("div", "track", label, canvas);
        const {model} = this.page, {slots} = model;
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
            this.page.change({range: isClick ? "" : rangeText(model, [from, to])});
        });
        byId("timeline").append(row);
        return {row, label, canvas};
    }

    /** Moves the range by a twentieth of the whole, or only its end. The first key press makes one.
     * @param {number} way @param {boolean} endOnly */
    move(way, endOnly) {
        const {model, sums} = this.page, {slots} = model, stride = Math.ceil(slots / 20);
        let [from, to] = sums.range || (way > 0 ? [0, stride] : [slots - stride, slots]);
        const step = !sums.range ? 0 : way > 0 ? Math.min(stride, slots - to) : -Math.min(stride, endOnly ? to - from - 1 : from);
        from += endOnly ? 0 : step;
        to += step;
        this.page.change({range: rangeText(model, [from, to])}, "range");
    }

    /** How many CPUs it kept busy on average, where the samples tell that.
     * @param {number} machine */
    load(machine) {
        const {sums, view} = this.page, {from, to} = sums.span();
        if (!sums.timed || sums.offCpu || STANDSTILLS.includes(view.part) || to <= from) return counted(sums.ofMachine[machine].samples, "sample");
        const working = [...sums.activity[machine]].filter(([layer]) => typeof layer === "number");
        const samples = sumOf(working.map(([, counts]) => sumOf(counts.subarray(...sums.range || [0]))));
        return `${(samples * sums.sampleWidth[machine] / (to - from)).toFixed(2)} CPUs busy`;
    }

    show() {
        const {model, view} = this.page;
        if (!model.data.slotSeconds) return;
        model.data.machines.forEach(({name, kind}, machine) => {
            const {row, label, canvas} = this.tracks[machine];
            row.hidden = Boolean(view.machine) && view.machine !== name;
            label.title = machineText({name, kind});
            label.replaceChildren(element("b", "", swatch(colourOf(model, machine, Kind.user)), this.page.machineName(machine)),
                                  element("span", "faint", this.load(machine)));
            if (!row.hidden) this.drawTrack(canvas, machine);
        });
        this.showAxis();
    }

    /** @param {HTMLCanvasElement} canvas @param {number} machine */
    drawTrack(canvas, machine) {
        const {model, sums} = this.page, {clientWidth: width, clientHeight: height} = canvas;
        const context = freshContext(canvas), perSlot = width / model.slots;
        // Work lies at the bottom, and the time in which a vCPU stood still above it.
        const rank = (/** @type {number | string} */ layer) => typeof layer === "number" ? layer : 100 - STANDSTILLS.indexOf(layer);
        const layers = [...sums.activity[machine]].sort(([a], [b]) => rank(a) - rank(b));
        // A bar needs a few pixels, and enough samples not to be mostly noise.
        const samples = layers.reduce((all, [, counts]) => all + sumOf(counts), 0);
        const step = Math.ceil(Math.max(4 / perSlot, model.slots / Math.max(samples / 10, 40)));
        const bars = [];
        for (let slot = 0; slot < model.slots; slot += step) {
            const length = Math.min(step, model.slots - slot);
            bars.push({slot, length, parts: layers.map(([, counts]) => sumOf(counts.subarray(slot, slot + step)) / step)});
        }
        const peak = Math.max(...bars.map(bar => sumOf(bar.parts)));
        for (const {slot, length, parts} of bars) {
            let top = height;
            parts.forEach((count, i) => {
                const [layer] = layers[i];
                if (layer === "idle") return;
                const left = Math.round(slot * perSlot), rise = (height - 2) * count / peak;
                context.fillStyle = typeof layer === "number" ? colourOf(model, machine, layer) : PART_COLOURS[layer];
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

    showAxis() {
        const {data, slots} = this.page.model, seconds = slots * data.slotSeconds, scale = element("div", "scale");
        const {day, zone} = clockAt(data, data.ledgers[0].started);
        this.axis.replaceChildren(element("div", "faint", data.byClock ? `${day} ${zone}` : ""), scale);
        for (const {at, text} of ticksOf(data, seconds, seconds * 90 / Math.max(scale.clientWidth, 90)))
            scale.appendChild(element("span", "", text)).style.left = `${100 * at / seconds}%`;
    }
}
