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
 * @param {Model} model @param {RegExp | null} regex */
function matching(model, regex) {
    return Uint8Array.from(model.data.callees, ([name, , , kind]) =>
        Number(kind !== Kind.root && kind !== Kind.line && Boolean(regex?.test(name))));
}

/** The hint says why nothing matches.
 * @param {Model} model @param {View} view @returns {{matches: Uint8Array | null, hint: string}} */
function search(model, view) {
    const text = view.search.trim(), [chosen, other] = view.regex ? [asRegex, asText] : [asText, asRegex];
    if (!text) return {matches: null, hint: ""};
    const matches = matching(model, chosen(text));
    if (matches.includes(1)) return {matches, hint: ""};
    const cause = !chosen(text) ? "That is no regular expression" : view.regex ? "No name matches" : "No name has that text";
    const remedy = matching(model, other(text)).includes(1) ? `; turn Regex ${view.regex ? "off" : "on"} to find some`
        : /\w\(.*\)/.test(text) ? "; names have no parameters here" : "";
    return {matches, hint: cause + remedy};
}
