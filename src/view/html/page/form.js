// The form by which a served page chooses its range of time. The view is carried over to the next range.

/** In the order of `vp_range_field` in html.h. */
const FIELDS = ["since", "until", "old-since", "old-until"];

/** @param {RangeForm} form @param {() => View} currentView */
function showForm({oldest, values, fault}, currentView) {
    /** @param {string[]} chosen */
    const go = chosen => {
        // A range on the timeline is a part of the old one.
        const fragment = fragmentOf({...currentView(), range: ""}), isSame = chosen.every((value, i) => value === values[i]);
        const query = new URLSearchParams(FIELDS.map((name, i) => [name, chosen[i]]).filter(([, value], i) => value || i === 0));
        if (!isSame) return location.assign(`/?${query}${fragment}`);
        // The browser would not ask again for the address that it is at, but "10m" now means newer samples.
        if (fragment !== fragmentOf(viewInAddress())) history.pushState(null, "", fragment);
        location.reload();
    };
    // After Back, a browser may show the page as it was left: with the fields of the range that came next.
    const fill = () => FIELDS.forEach((name, i) => { input(name).value = values[i]; });
    addEventListener("pageshow", fill);
    fill();
    input("since").placeholder = oldest;
    byId("history").hidden = false;
    byId("history").addEventListener("submit", event => {
        event.preventDefault();
        go(FIELDS.map(name => input(name).value.trim()));
    });
    for (const control of byId("history").querySelectorAll("button"))
        if (control.value) control.addEventListener("click", () => go([control.value, "", "", ""]));
    if (!fault) return;
    const field = input(FIELDS[fault.field]), message = element("span", "warn", ...explained(fault));
    message.id = "fault";
    field.parentElement?.after(message);
    field.setAttribute("aria-invalid", "true");
    field.setAttribute("aria-describedby", message.id);
    field.focus();
}
