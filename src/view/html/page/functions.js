// The table of functions, with the callers and callees of the one that is chosen.

const ROWS_AT_ONCE = 200;

class Functions {
    /** @param {Page} page */
    constructor(page) {
        this.page = page;
        this.limit = ROWS_AT_ONCE;
        /** @type {FunctionRow[]} */
        this.rows = [];
    }

    /** @returns {{key: string, style: string, value: (row: FunctionRow) => number | string, cell: (row: FunctionRow) => HTMLElement}[]} */
    columns() {
        const {model, sums} = this.page;
        /** @param {string} key @param {string} style @param {(callee: number) => string} text */
        const words = (key, style, text) => ({
            key, style,
            value: (/** @type {FunctionRow} */ row) => text(row.callee),
            cell: (/** @type {FunctionRow} */ row) => key === "Function" ? this.nameCell(row.callee) : element("td", style, text(row.callee)),
        });
        /** @param {string} key @param {"self" | "total"} part @param {boolean} asChange */
        const figure = (key, part, asChange) => ({
            key, style: "number",
            value: (/** @type {FunctionRow} */ row) =>
                -(asChange ? Math.abs(sums.change(row[part], row.callee).points) : sums.percent(row[part].samples, row.callee)),
            cell: (/** @type {FunctionRow} */ row) => this.figureCell(row[part], row.callee, asChange),
        });
        const samples = {
            key: "Samples", style: "number",
            value: (/** @type {FunctionRow} */ row) => -row.self.samples,
            cell: (/** @type {FunctionRow} */ row) => element("td", "number", grouped(row.self.samples)),
        };
        return [
            ...model.isDiff ? [figure("Δ self", "self", true), figure("Δ total", "total", true)] : [],
            figure("Self", "self", false), figure("Total", "total", false), ...model.isDiff ? [] : [samples],
            words("Function", "", callee => model.name(callee)), words("Image", "place", callee => model.image(callee)),
            ...model.data.machines.length > 1 ? [words("Machine", "place", callee => model.data.machines[model.machine(callee)].name)] : [],
        ];
    }

    /** @param {number} callee */
    nameCell(callee) {
        const {model} = this.page, cell = element("td", "", swatch(calleeColour(model, callee)), model.name(callee));
        cell.title = model.name(callee);
        return cell;
    }

    /** @param {Amount} amount @param {number} callee @param {boolean} asChange */
    figureCell(amount, callee, asChange) {
        const {sums} = this.page;
        if (!asChange) return element("td", "number", percentText(sums.percent(amount.samples, callee)));
        const {points, significant} = sums.change(amount, callee);
        return element("td", `number ${!significant ? "faint" : points > 0 ? "rise" : "fall"}`, pointsText(points) + (significant ? "*" : ""));
    }

    /** @param {number} callee @param {HTMLElement[]} cells */
    line(callee, cells) {
        const line = element("tr", "", ...cells);
        line.addEventListener("click", () => this.page.change({function: String(callee)}, true));
        return line;
    }

    chosen() {
        const {view, model} = this.page;
        return view.function && model.data.callees[Number(view.function)] ? Number(view.function) : this.rows[0]?.callee;
    }

    show() {
        const {view, matches, sums} = this.page, columns = this.columns(), reversed = view.sort.startsWith("-");
        const sorter = columns.find(column => column.key === view.sort.replace("-", "")) || columns[0];
        this.rows = sums.functions().filter(row => !matches || matches[row.callee])
            .map(row => ({row, value: sorter.value(row)}))
            .sort((a, b) => (Number(a.value > b.value) - Number(a.value < b.value)) * (reversed ? -1 : 1) ||
                            b.row.total.samples - a.row.total.samples)
            .map(({row}) => row);
        const headings = columns.map(column => {
            const descends = (column.style === "number") !== reversed, sorts = column === sorter;
            const button = element("button", "", column.key + (sorts ? descends ? " ↓" : " ↑" : ""));
            const heading = element("th", column.style, button);
            if (sorts) heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
            button.addEventListener("click", () => this.page.change({sort: (sorts && !reversed ? "-" : "") + column.key}));
            return heading;
        });
        const chosen = this.chosen(), body = element("tbody");
        for (const row of this.rows.slice(0, this.limit)) {
            const line = body.appendChild(this.line(row.callee, columns.map(column => column.cell(row))));
            line.setAttribute("aria-selected", String(row.callee === chosen));
        }
        const more = element("button", "", `Show more of ${grouped(this.rows.length)}`);
        more.hidden = this.rows.length <= this.limit;
        more.addEventListener("click", () => { this.limit *= 3; this.show(); });
        byId("rows").replaceChildren(element("table", "", element("thead", "", element("tr", "", ...headings)), body), more);
        byId("neighbours").replaceChildren(...chosen === undefined ? [] : this.neighbours(chosen));
        byId("status").textContent = `${counted(this.rows.length, "function")}. Percentages are of each machine's samples.` +
            (this.page.model.isDiff ? " * exceeds sampling noise." : "");
    }

    /** @param {number} callee */
    neighbours(callee) {
        const {model, sums} = this.page;
        const place = `${model.image(callee)} on ${model.data.machines[model.machine(callee)].name}`;
        return [element("h2", "", model.name(callee)), element("div", "faint", place), ...[true, false].flatMap(callers => {
            const lines = sums.neighbours(callee, callers).slice(0, ROWS_AT_ONCE).map(edge => this.line(edge.callee, [
                this.figureCell(edge, callee, model.isDiff), element("td", "number", grouped(edge.samples)), this.nameCell(edge.callee)]));
            return [element("h2", "", callers ? "Called by" : "Calls"),
                    lines.length ? element("table", callers ? "callers" : "callees", element("tbody", "", ...lines))
                                 : element("div", "faint", "Nothing that was sampled.")];
        })];
    }

    /** @param {number} step */
    move(step) {
        const chosen = this.chosen(), at = this.rows.findIndex(row => row.callee === chosen) + step;
        if (!this.rows[at]) return;
        this.limit = Math.max(this.limit, at + 1);
        this.page.change({function: String(this.rows[at].callee)});
        byId("rows").querySelector("[aria-selected=true]")?.scrollIntoView({block: "nearest"});
    }
}
