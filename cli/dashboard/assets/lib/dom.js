// A minimal virtual DOM. `render` reuses unchanged nodes, so a refresh preserves focus, selection and form
// input. A string is always inserted as a text node, never parsed as HTML.

const SVG_TAGS = new Set(["svg", "path"]);

/** The virtual element that each DOM element was last rendered from. @type {WeakMap<Node, Tag>} */
const renderedTags = new WeakMap();

/**
 * Creates a virtual element, as in `h("a.button.primary", { href }, "Open")`. Among siblings, an element with
 * a `key` is never reused for another key.
 * @param {string} selector
 * @param {Record<string, unknown> | null} [props]
 * @param {Content[]} content
 * @returns {Tag}
 */
export function h(selector, props, ...content) {
  const [name, ...classes] = selector.split(".");
  const className = [...classes, props?.class].filter(Boolean).join(" ");
  return { name, props: { ...props, class: className || null }, children: flattenContent(content) };
}

/** @param {Content} content @returns {(Tag | string)[]} */
function flattenContent(content) {
  if (Array.isArray(content)) return content.flatMap(flattenContent);
  return content ? [content] : [];
}

/** @param {Tag | string | undefined} item */
function getItemKey(item) {
  return typeof item === "object" ? `${item.name} ${item.props.key ?? ""}` : "#text";
}

/** @param {Element} parent @param {Content} content */
export function render(parent, content) {
  const items = flattenContent(content);
  const existingNodes = Map.groupBy(parent.childNodes, (node) => getItemKey(renderedTags.get(node)));
  const nodes = items.map((item) => existingNodes.get(getItemKey(item))?.shift() ?? createNode(item));
  // Unused nodes are removed first, so that reused nodes are not moved and do not lose focus.
  for (const unusedNode of [...existingNodes.values()].flat()) unusedNode.remove();
  let nextNode = parent.firstChild;
  nodes.forEach((node, index) => {
    updateNode(node, items[index]);
    if (node === nextNode) nextNode = node.nextSibling;
    else parent.insertBefore(node, nextNode);
  });
}

/** @param {Tag | string} item */
function createNode(item) {
  if (typeof item === "string") return document.createTextNode(item);
  if (SVG_TAGS.has(item.name)) return document.createElementNS("http://www.w3.org/2000/svg", item.name);
  return document.createElement(item.name);
}

/** @param {Node} node @param {Tag | string} item */
function updateNode(node, item) {
  if (typeof item === "string") {
    const text = /** @type {Text} */ (node);
    // Appending preserves a selection in streaming text.
    if (item.startsWith(text.data)) text.appendData(item.slice(text.length));
    else text.data = item;
    return;
  }
  const element = /** @type {HTMLElement} */ (node);
  const previousProps = renderedTags.get(element)?.props ?? {};
  // Children are rendered first, because a select's `value` must match an existing option.
  render(element, item.children);
  for (const name of Object.keys({ ...previousProps, ...item.props })) {
    if (name !== "key" && item.props[name] !== previousProps[name]) setProp(element, name, item.props[name]);
  }
  renderedTags.set(element, item);
}

/** @param {HTMLElement} element @param {string} name @param {unknown} value */
function setProp(element, name, value) {
  if (name === "value" || name.startsWith("on")) Reflect.set(element, name, value ?? "");
  // The content security policy forbids the attribute but not the property.
  else if (name === "style") element.style.cssText = String(value ?? "");
  else if (value === null || value === undefined || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : String(value));
}

/** @param {string} id An id in index.html. */
export function getElement(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {EventTarget | null} form @returns {Record<string, string>} */
export function getFormFields(form) {
  const fields = new FormData(/** @type {HTMLFormElement} */ (form));
  return Object.fromEntries([...fields].map(([name, value]) => [name, String(value)]));
}
