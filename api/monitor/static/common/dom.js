export const $ = (id) => document.getElementById(id);

/**
 * `attributes` is a class name or an object. Strings among the children become text, never markup.
 * Falsy children and false attributes are left out, so that a view can say `isShown && element(...)`.
 */
export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  const named = typeof attributes === "string" ? { class: attributes || false } : attributes;
  for (const [name, value] of Object.entries(named)) {
    if (value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

/** Makes `parent` hold what `children` hold. Unchanged nodes stay, and so do selection and focus. */
export function patch(parent, children) {
  const wanted = children.filter(Boolean);
  wanted.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (old) patchNode(old, child);
    else parent.append(child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export function patchNode(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue; // The user folds and unfolds a <details>.
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  patch(old, [...fresh.childNodes]);
}

export const setText = (node, text) => patch(node, [new Text(text)]);

export function actionButton(action, label, attributes = {}) {
  return element("button", { type: "button", class: "link", "data-action": action, ...attributes }, label);
}

/** One listener serves all action buttons in a container, as `patch` carries no listeners over. */
export function onAction(container, actions) {
  container.addEventListener("click", (event) => {
    const button = event.target.closest("[data-action]");
    // The first click of a double click may have moved another button under the pointer.
    if (button && event.detail < 2) actions[button.dataset.action](button);
  });
}

/** Calls `action` once, `delayMs` after the first of any number of calls. */
export function throttled(action, delayMs) {
  let timer = null;
  return () => {
    timer ??= setTimeout(() => {
      timer = null;
      action();
    }, delayMs);
  };
}
