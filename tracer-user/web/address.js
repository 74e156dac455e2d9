// The reader's place is kept in the address, so that reload, Back and a mailed link return to it.
"use strict";
/* exported recall, remember */

/** The field that the newest entry of the history was typed into. */
let typedInto = "";
addEventListener("popstate", () => (typedInto = ""));

/**
 * @param {string} name
 * @returns {string} Empty if the address does not have it.
 */
const recall = (name) => new URLSearchParams(location.hash.slice(1)).get(name) ?? "";

/**
 * @param {Record<string, string>} changes An empty value is left out of the address.
 * @param {string} field What is being typed into, if anything. Back then undoes all its letters at once.
 */
function remember(changes, field = "") {
  const place = new URLSearchParams(location.hash.slice(1));
  Object.entries(changes).forEach(([name, value]) => (value ? place.set(name, value) : place.delete(name)));
  if (String(place) === location.hash.slice(1)) return;
  if (field && field === typedInto) history.replaceState(null, "", `#${place}`);
  else history.pushState(null, "", `#${place}`);
  typedInto = field;
}
