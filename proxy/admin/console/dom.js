// Builds elements. A string only ever becomes a text node, so nothing recorded is read as markup.

const SVG = "http://www.w3.org/2000/svg";
const UNSEEN = String.raw`\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800`;
const UNSEEN_IN_PROSE = new RegExp(String.raw`((?:(?![\n\t])[${UNSEEN}])+)`, "u");
const UNSEEN_IN_VALUES = new RegExp(String.raw`(\n|(?:(?![\n ])[${UNSEEN}\p{Zs}])+)`, "u");

export function h(tag, attributes = {}, ...children) {
  return fill(withAttributes(document.createElement(tag), attributes), ...children);
}

export function svg(tag, attributes = {}, ...children) {
  const element = withAttributes(document.createElementNS(SVG, tag), attributes);
  element.append(...children.flat());
  return element;
}

function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (!isNothing(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

function isNothing(value) {
  return value === null || value === undefined || value === false;
}

export function fill(element, ...children) {
  const content = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (!isNothing(child))
      content.append(child instanceof Node ? child : revealed(String(child), UNSEEN_IN_PROSE));
  }
  element.replaceChildren(content);
  return element;
}

/** Replaces the children of a part that refreshes by itself. A link that had the focus keeps it. */
export function refill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.getAttribute("href");
  fill(element, ...children);
  [...element.querySelectorAll("a")]
    .find((link) => link.getAttribute("href") === focused)
    ?.focus({ preventScroll: true });
}

/** Returns the text with its invisible characters marked, including line breaks, tabs and unusual spaces. */
export function exactly(text) {
  return revealed(text, UNSEEN_IN_VALUES);
}

export function hasUnseen(text) {
  return UNSEEN_IN_PROSE.test(text.replaceAll("\r\n", "\n"));
}

// Such a character is replaced by its name, so one that turns the text around has no effect either.
function revealed(text, unseen) {
  const parts = document.createDocumentFragment();
  text.split(unseen).forEach((part, position) => {
    if (position % 2 === 0) return part && parts.append(part);
    const mark = document.createElement("span");
    mark.className = part === "\n" ? "line-break" : "unseen";
    mark.textContent = part === "\n" ? part : Array.from(part, codePoint).join(" ");
    parts.append(mark);
  });
  return parts;
}

function codePoint(character) {
  return `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}
