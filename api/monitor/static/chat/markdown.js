// The one place where a model's text becomes markup. No element that can run or load anything is let through.

import { actionButton, element } from "../common/dom.js";
import "../vendor/dompurify/purify.min.js";
import { Marked } from "../vendor/marked/marked.esm.js";

const marked = new Marked({
  breaks: true,
  // HTML is shown as the model wrote it, except <br>, which tables need. `false` means "as usual".
  tokenizer: {
    html: () => undefined,
    tag: (source) => (/^<br ?\/?>/.test(source) ? false : undefined),
  },
  renderer: {
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
    image({ href, text }) {
      const label = `Image: ${text || href}`;
      return this.link({ href, text: label, tokens: [{ type: "text", text: label }] });
    },
  },
});

const SANITIZER = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(
      " ",
    ),
  ALLOWED_ATTR: ["align", "class", "href", "start"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  ALLOW_ARIA_ATTR: false,
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};

export function renderMarkdown(text) {
  let html;
  try {
    html = marked.parse(text);
  } catch {
    return element("div", "text plain", text); // Thousands of nested quotes overflow the parser's stack.
  }
  const node = element("div", "text markdown", DOMPurify.sanitize(html, SANITIZER));
  for (const link of node.querySelectorAll("a[href]")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  }
  for (const block of node.querySelectorAll("pre")) {
    const language = block.firstChild.className.replace("language-", "");
    block.replaceWith(codeBlock(block.textContent.replace(/\n$/, ""), language));
  }
  return node;
}

/** CSS draws the labels, so they are no part of the answer's text when that is selected. */
export function codeBlock(code, language) {
  const copy = actionButton("copyCode", "", { "aria-label": "Copy code" });
  const caption = element("figcaption", { "data-language": language }, copy);
  return element("figure", "", caption, element("pre", { tabindex: 0 }, element("code", "", code)));
}
