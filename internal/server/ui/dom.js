// Every element is made here, and text only ever becomes a text node, so data cannot turn into markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
    else if (name === 'style') Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? '' : value);
  }
  return fill(element, children);
}

// fill replaces an element's children. Lists are flattened; false, null and '' are left out.
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null && child !== ''));
  return element;
}

const isAttributes = (value) => value?.constructor === Object;

// h('a.button', {href}, 'text') makes an element. The attributes are optional.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split('.');
  const element = build(document.createElement(tag || 'div'), isAttributes(rest[0]) ? rest.shift() : {}, rest);
  element.classList.add(...classes);
  return element;
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

// withQuery adds to a path the parameters that have a value.
export function withQuery(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return query ? `${path}?${query}` : path;
}

// link returns the address of a page.
export function link(page, name, parameters) {
  return withQuery(`#/${page}${name ? `/${encodeURIComponent(name)}` : ''}`, parameters);
}

export function go(address) {
  location.hash = address;
}
