// The keyboard. Whatever has no key here is a button or a field, which Tab reaches.

/** @param {Page} page @param {KeyboardEvent} event @returns {(() => void) | undefined} */
function actionFor(page, {key, shiftKey, target}) {
    const {flame, view, tab} = page, {chosen} = flame;
    const across = {ArrowLeft: -1, ArrowRight: 1}[key], down = {ArrowUp: -1, ArrowDown: 1}[key];
    if (across && target === byId("timeline")) return () => page.timeline.move(across, shiftKey);
    if (down && target instanceof Element && target.closest("#timeline, #accounts, #neighbours")) return undefined; // they scroll
    if ((across || down) && tab === "flame") return () => { byId("flame").focus(); flame.move(key); };
    if (down && tab === "functions") return () => page.functions.move(down);
    if (TABS[Number(key) - 1]) return () => page.openTab(TABS[Number(key) - 1]);
    const isFunction = chosen && page.model.kind(chosen.callee) >= Kind.user;
    const undone = /** @type {const} */ (["zoom", "search", "where", "part"]).find(each => view[each] && isOnTab(view, each)) || "range";
    return {
        "/": () => { input("search").focus(); input("search").select(); },
        "?": showHelp,
        i: () => page.toggle("invert"),
        t: () => page.switchTheme(),
        Escape: () => page.change({[undone]: ""}),
        ...tab === "flame" && {
            n: () => flame.nextMatch(1),
            N: () => flame.nextMatch(-1),
            f: () => page.change({tab: "functions", function: isFunction ? functionPath(page.model, chosen.callee) : ""}),
            Enter: () => flame.zoomTo(chosen),
        },
    }[key];
}

/** @param {Page} page @param {KeyboardEvent} event */
function press(page, event) {
    const {key, target} = event;
    if (event.ctrlKey || event.metaKey || event.altKey || byId("help").hasAttribute("open")) return;
    if (target instanceof Element && target.closest("#history")) return;
    if (target === input("search")) {
        if (key !== "Enter" && key !== "Escape") return;
        event.preventDefault();
        page.focusTab();
        if (key === "Enter" && page.tab === "flame") page.flame.nextMatch(1);
        return;
    }
    const action = actionFor(page, event);
    if (!action || target instanceof HTMLSelectElement || (key === "Enter" && target instanceof HTMLButtonElement)) return;
    event.preventDefault();
    action();
}
