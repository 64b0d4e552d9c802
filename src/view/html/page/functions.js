// The table of functions, with the lines, callers and callees of the one that is chosen.

const ROWS_AT_ONCE = 200, MOST_ROWS_UNASKED = 2000, LONGEST_NAME = 140;

/** @param {string} text */
const placeCell = (text, shortened = text) => Object.assign(element("td", "place", shortened), {title: text});

class Functions {
    /** @param {Page} page */
    constructor(page) {
        this.page = page;
        this.limit = ROWS_AT_ONCE;
        /** @type {FunctionRow[]} */
        this.rows = [];
        this.names = new ShortNames([]);
        /** @type {number | undefined} */
        this.scrolledTo = undefined;
    }

    /** @returns {Column[]} */
    columns() {
        const {model, sums} = this.page;
        /** @param {string} key @param {(callee: number) => string} text @returns {Column} */
        const place = (key, text, short = text) =>
            ({key, style: "place", value: row => text(row.callee), cell: row => placeCell(text(row.callee), short(row.callee))});
        /** @param {string} key @param {"self" | "total"} part @param {boolean} asChange @returns {Column} */
        const figure = (key, part, asChange) => ({
            key, style: "number",
            value: row => -(asChange ? sizeOfChange(sums.change(row[part], row.callee)) : sums.percent(row[part].samples, row.callee)),
            cell: row => this.figureCell(row[part], row.callee, asChange),
        });
        /** @type {Column} */
        const samples = {key: "Samples", style: "number", value: row => -row.self.samples,
                         cell: row => element("td", "number", grouped(row.self.samples))};
        const machine = place("Machine", callee => model.data.machines[model.machine(callee)].name,
                              callee => this.page.machineName(model.machine(callee)));
        return [
            ...model.isDiff ? [figure("Δ self", "self", true), figure("Δ total", "total", true)] : [],
            figure("Self", "self", false), figure("Total", "total", false), ...model.isDiff ? [] : [samples],
            {key: "Function", style: "", value: row => model.name(row.callee), cell: row => this.nameCell(row.callee, this.names)},
            place("Image", callee => model.place(callee)),
            ...model.data.machines.length > 1 ? [machine] : [],
        ];
    }

    /** @param {number} callee @param {ShortNames} names */
    nameCell(callee, names, isButton = false) {
        const {model} = this.page, name = model.name(callee), label = [swatch(calleeColour(model, callee)), names.within(name, LONGEST_NAME)];
        const cell = element("td", "name", ...isButton ? [element("button", "link", ...label)] : label);
        cell.title = name;
        return cell;
    }

    /** @param {Amount} amount @param {number} callee @param {boolean} asChange */
    figureCell(amount, callee, asChange) {
        const {sums} = this.page;
        if (!asChange) return element("td", "number", percentText(sums.percent(amount.samples, callee)));
        const {points, significant, only} = sums.change(amount, callee);
        if (only) return element("td", "number faint", `only ${only}`);
        return element("td", `number ${!significant ? "faint" : points > 0 ? "rise" : "fall"}`, pointsText(points) + (significant ? "*" : ""));
    }

    /** @param {number} callee @param {string} edit */
    choose(callee, edit = "") {
        if (callee !== this.chosen()) this.page.change({function: functionPath(this.page.model, callee)}, edit);
    }

    /** @param {number} callee @param {HTMLElement[]} cells */
    line(callee, cells) {
        const line = element("tr", "", ...cells);
        line.addEventListener("click", () => this.choose(callee));
        return line;
    }

    /** @returns {number | undefined} */
    chosen() { return this.page.chosenFunction ?? this.rows[0]?.callee; }

    /** @param {Column} column @param {boolean} sorts @param {boolean} reversed */
    heading({key, style}, sorts, reversed) {
        const descends = (style === "number") !== reversed, arrow = !sorts ? "" : descends ? " ↓" : " ↑";
        const control = button("", () => this.page.change({sort: (sorts && !reversed ? "-" : "") + key}), key + arrow);
        const heading = element("th", style, control);
        control.dataset.key = key;
        if (sorts) heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
        return heading;
    }

    show() {
        const {model, view, matches, sums} = this.page, columns = this.columns(), reversed = view.sort.startsWith("-");
        const sorter = columns.find(column => column.key === view.sort.replace("-", "")) || columns[0];
        this.rows = sums.functions().filter(row => !matches || matches[row.callee])
            .map(row => ({row, value: sorter.value(row)}))
            .sort((a, b) => (Number(a.value > b.value) - Number(a.value < b.value)) * (reversed ? -1 : 1) ||
                            b.row.total.samples - a.row.total.samples)
            .map(({row}) => row);
        const chosen = this.chosen(), chosenAt = this.rows.findIndex(row => row.callee === chosen);
        this.limit = Math.max(this.limit, Math.min(chosenAt + 1, MOST_ROWS_UNASKED));
        const shown = this.rows.slice(0, this.limit);
        this.names = new ShortNames(shown.map(row => model.name(row.callee)));
        const lines = shown.map(row => {
            const line = this.line(row.callee, columns.map(column => column.cell(row)));
            line.setAttribute("aria-selected", String(row.callee === chosen));
            return line;
        });
        const more = button("", () => { this.limit *= 3; this.show(); }, `Show more of ${grouped(this.rows.length)}`);
        more.hidden = this.rows.length <= this.limit;
        const headings = columns.map(column => this.heading(column, column === sorter, reversed));
        refill(byId("rows"), table("", headings, lines), more);
        if (chosen !== this.scrolledTo) byId("rows").querySelector("[aria-selected=true]")?.scrollIntoView({block: "nearest"});
        this.scrolledTo = chosen;
        refill(byId("neighbours"), ...chosen === undefined ? [] : this.details(chosen));
        const scopes = model.data.machines.flatMap((_, i) => sums.ofMachine[i].samples > 0 ? [this.page.scopeOf(i)] : []);
        const {shown: part, whole} = scopes.length === 1 ? scopes[0] : this.page.scopeOf(null);
        byId("status").textContent = `${counted(this.rows.length, "function")}. Percentages are of ${part || whole}.` +
            (model.isDiff ? " * exceeds sampling noise." : "");
    }

    /** @param {number} callee */
    details(callee) {
        const {model, sums} = this.page, row = this.rows.find(each => each.callee === callee);
        const place = `${model.place(callee)}, on ${model.data.machines[model.machine(callee)].name}`;
        const change = model.isDiff && row ? changeWords(sums, row.total, callee, true).filter(Boolean).join(" · ") : "";
        return [element("h2", "", model.name(callee)), element("div", "faint", place), element("div", "", change),
                ...this.lines(callee), ...this.neighbours(callee, true), ...this.neighbours(callee, false)];
    }

    /** @param {number} callee */
    lines(callee) {
        const {model, sums} = this.page;
        const lines = sums.lines(node => sums.tree.callee[node] === callee).slice(0, ROWS_AT_ONCE).map(line => element("tr", "",
            ...[line.self, line.total].map(samples => element("td", "number", percentText(sums.percent(samples, callee)))),
            element("td", "name", model.name(line.callee))));
        const headings = [element("th", "number", "Self"), element("th", "number", "Total"), element("th", "", "Line")];
        return lines.length ? [element("h2", "", "Lines"), table("lines", headings, lines)] : [];
    }

    /** @param {number} callee @param {boolean} callers */
    neighbours(callee, callers) {
        const {model, sums} = this.page, edges = sums.neighbours(callee, callers).slice(0, ROWS_AT_ONCE);
        const names = new ShortNames(edges.map(edge => model.name(edge.callee)));
        const lines = edges.map(edge => this.line(edge.callee, [
            this.figureCell(edge, callee, model.isDiff), element("td", "number", grouped(edge.samples)), this.nameCell(edge.callee, names, true)]));
        return [element("h2", "", callers ? "Called by" : "Calls"),
                lines.length ? table(callers ? "callers" : "callees", [], lines)
                             : element("div", "faint", "Nothing that was sampled.")];
    }

    /** @param {number} step */
    move(step) {
        const chosen = this.chosen(), at = this.rows.findIndex(row => row.callee === chosen) + step;
        if (!this.rows[at]) return;
        this.limit = Math.max(this.limit, at + 1);
        this.choose(this.rows[at].callee, "function");
    }
}
