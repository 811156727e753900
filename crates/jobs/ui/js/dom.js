// Pages describe their elements with `h`, and `render` changes only what differs from the last description. So a poll
// leaves focus, selection and scrolling alone. Strings become text nodes, and nothing here can parse markup.

/**
 * @typedef {object} Description
 * @property {string} tag
 * @property {Attributes} attributes
 * @property {(Description | string)[]} children
 */

/** @typedef {Description | string | number | false | null | undefined | Content[]} Content */

/**
 * Besides real attributes: `key` tells an element from its siblings, `style` is an object of CSS properties, and a
 * function is an event handler. `false` and `null` leave an attribute out.
 * @typedef {Record<string, unknown>} Attributes
 */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, Description>} */
const rendered = new WeakMap();

/**
 * @param {string} tag
 * @param {Attributes} [attributes]
 * @param {Content[]} children
 * @returns {Description}
 */
export function h(tag, attributes = {}, ...children) {
  return { tag, attributes, children: flatten(children) };
}

/**
 * Makes `content` the children of `parent`.
 * @param {Element} parent
 * @param {Content} content
 */
export function render(parent, content) {
  renderChildren(parent, flatten(content));
}

/**
 * @param {Content} content
 * @returns {(Description | string)[]}
 */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  if (typeof content === "number") return [String(content)];
  return content ? [content] : [];
}

/**
 * Siblings with the same identity are matched in their order.
 * @param {Description | string | undefined} child
 */
function identity(child) {
  return typeof child === "object" ? `${child.tag} ${child.attributes.key ?? ""}` : "";
}

/**
 * @param {Element} parent
 * @param {(Description | string)[]} children
 */
function renderChildren(parent, children) {
  const spare = Map.groupBy([...parent.childNodes].reverse(), (node) => identity(rendered.get(node)));
  const nodes = children.map((child) => spare.get(identity(child))?.pop() ?? create(parent, child));
  // Removing first means that the nodes which stay need not move, which would take their focus.
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    const child = children[index];
    if (typeof child === "string") updateText(/** @type {Text} */ (node), child);
    else updateElement(/** @type {HTMLElement | SVGElement} */ (node), child);
  });
}

/**
 * @param {Element} parent
 * @param {Description | string} child
 */
function create(parent, child) {
  if (typeof child === "string") return new Text();
  const isDrawing = child.tag === "svg" || parent instanceof SVGElement;
  return isDrawing ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

/**
 * @param {Text} node
 * @param {string} text
 */
function updateText(node, text) {
  if (node.data === text) return;
  // Appending keeps a selection in a log that grows.
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

/**
 * Compares with the last description and not with the element, so what the user has typed or unfolded stays.
 * @param {HTMLElement | SVGElement} element
 * @param {Description} description
 */
function updateElement(element, description) {
  const before = rendered.get(element)?.attributes ?? {};
  rendered.set(element, description);
  for (const name of Object.keys({ ...before, ...description.attributes })) {
    const value = description.attributes[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) {
      Object.assign(element, { [name]: value ?? null });
    } else if (name === "style") {
      // The content security policy forbids the attribute.
      for (const property of Object.keys(before.style ?? {})) element.style.removeProperty(property);
      for (const [property, setting] of Object.entries(value ?? {})) element.style.setProperty(property, setting);
    } else if (value === false || value === null || value === undefined) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  renderChildren(element, description.children);
}
