// Shortens names so that they can still be told apart. Long ones, as in C++, often differ in one word, anywhere.

const WORD = /[^A-Za-z0-9]{0,6}[A-Z]{0,12}[a-z0-9]{0,12}/gu;
/** So many words of a function's own name come before all but the last of those that set it apart. */
const OWN_WORDS_FIRST = 5;

/** The word at which a function's own name begins, after its namespaces and classes.
 * @param {string[]} words */
function startOfOwnName(words) {
    let start = 0, depth = 0;
    words.forEach((word, i) => {
        const signs = word.replace(/\w+$/, "");
        depth += signs.split("<").length - signs.split(">").length;
        if (depth <= 0 && /(::|\.|#)[_~]*$/.test(signs)) start = i;
    });
    return start;
}

class ShortNames {
    /** @param {Iterable<string>} names those that are seen together */
    constructor(names) {
        /** `telling` are the words at which it first differs from one of the others.
         * @type {Map<string, {words: string[], telling: number[]}>} */
        this.entries = new Map();
        for (const name of new Set(names)) this.entries.set(name, {words: (name.match(WORD) || []).filter(Boolean), telling: []});
        const pending = [{alike: [...this.entries.values()], at: 0}];
        for (let next; (next = pending.pop());) {
            const {alike, at} = next, groups = new Map();
            for (const entry of alike) (groups.get(entry.words[at]) || groups.set(entry.words[at], []).get(entry.words[at])).push(entry);
            if (groups.size > 1) for (const entry of alike) if (at < entry.words.length) entry.telling.push(at);
            for (const group of groups.values()) if (group.length > 1) pending.push({alike: group, at: at + 1});
        }
    }

    /** @param {string} name one of those @param {(text: string) => boolean} fits */
    fit(name, fits) {
        if (fits(name)) return name;
        const {words, telling} = this.entries.get(name) || {words: [name], telling: []}, kept = words.map(() => false);
        /** After a gap, the signs before a word say nothing.
         * @param {number} i */
        const bare = i => words[i].replace(/^[^A-Za-z0-9]+(?=[A-Za-z0-9])/, "");
        const text = () => words.map((word, i) => kept[i] ? i === 0 || kept[i - 1] ? word : bare(i) : i === 0 || kept[i - 1] ? "…" : "").join("");
        /** @param {number} i */
        const keep = i => kept[i] || (kept[i] = true, kept[i] = fits(text()));
        /** @param {number} from @param {number} most */
        const keepRun = (from, most) => { for (let i = from; i < Math.min(words.length, from + most) && keep(i);) i++; };
        const own = startOfOwnName(words), last = telling[telling.length - 1] || 0, first = Math.max(own, last);
        if (!keep(first)) {
            const letters = [...bare(first)];
            while (letters.length > 1 && !fits(`${letters.join("")}…`)) letters.pop();
            return `${letters.join("")}…`;
        }
        if (last > 0) keep(last);
        keepRun(own, OWN_WORDS_FIRST);
        // Nearly every name differs from some other in its first word, which says least.
        for (let i = telling.length - 1; i >= 0 && telling[i] > 0; i--) keep(telling[i]);
        keepRun(own, Infinity);
        keepRun(0, Infinity);
        return text();
    }

    /** @param {string} name @param {number} length */
    within(name, length) { return this.fit(name, text => text.length <= length); }
}
