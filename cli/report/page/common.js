// Names reach the page only as text nodes and attribute values, never as markup.

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const grouped = (number) => number.toLocaleString("en-US");
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function abbreviated(number, unit = "") {
  const prefixes = ["", "k", "M", "G", "T", "P", "E"];
  let level = 0;
  for (; number >= 999.5; ++level) number /= 1000;
  return `${level === 0 ? number : number.toPrecision(3)} ${prefixes[level]}${unit}`.trim();
}

/** Fills `nav` with the way from the root to `items[index]`, by each item's `parent`. */
function showTrail(nav, items, index, show) {
  nav.replaceChildren();
  for (let at = index; at !== null; at = items[at].parent) {
    const step = at;
    const button = element("button", { disabled: at === index, onclick: () => show(step) });
    button.append(items[at].name);
    nav.prepend(items[at].parent === null ? "" : "›", button);
  }
}
