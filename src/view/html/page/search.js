// Finds the functions that a search names. It is plain text unless the view says otherwise, since names are full of
// the signs that a regular expression gives a meaning to.

/** Case matters only if it has a capital. Null if it is no regular expression.
 * @param {string} source @param {string} typed */
function compile(source, typed) {
    try {
        return new RegExp(source, /\p{Lu}/u.test(typed) ? "" : "i");
    } catch {
        return null;
    }
}

/** @param {string} text */
const asText = text => compile(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), text);
/** @param {string} text */
const asRegex = text => compile(text, text.replace(/\\./g, ""));

/** By callee, whether it matches.
 * @param {Model} model @param {RegExp | null} regex @param {boolean} native */
function matching(model, regex, native) {
    return Uint8Array.from(model.data.callees, ([name, , , kind], callee) =>
        Number(kind !== Kind.root && model.shownAs(callee, native) >= 0 && Boolean(regex?.test(name))));
}

/** The hint says why nothing matches.
 * @param {Model} model @param {View} view @param {boolean} native @returns {{matches: Uint8Array | null, hint: string}} */
function search(model, view, native) {
    const text = view.search.trim(), [chosen, other] = view.regex ? [asRegex, asText] : [asText, asRegex];
    if (!text) return {matches: null, hint: ""};
    const matches = matching(model, chosen(text), native);
    if (matches.includes(1)) return {matches, hint: ""};
    if (matching(model, chosen(text), true).includes(1)) return {matches, hint: "Only an interpreter's own frames match; tick Native frames"};
    const cause = !chosen(text) ? "That is no regular expression" : view.regex ? "No name matches" : "No name has that text";
    const remedy = matching(model, other(text), native).includes(1) ? `; turn Regex ${view.regex ? "off" : "on"} to find some`
        : /\w\(.*\)/.test(text) ? "; names have no parameters here" : "";
    return {matches, hint: cause + remedy};
}
