import { h, svg } from './dom.js';

const size = { width: 248, height: 62, across: 56, down: 14 };

// parts splits nodes into the groups that edges connect, keeping their order.
function parts(nodes) {
  const leader = new Map(nodes.map((node) => [node.id, node.id]));
  const find = (id) => {
    let at = id;
    while (leader.get(at) !== at) at = leader.get(at);
    leader.set(id, at);
    return at;
  };
  for (const node of nodes) for (const input of node.inputs) leader.set(find(input), find(node.id));
  return [...Map.groupBy(nodes, (node) => find(node.id)).values()];
}

// arrange gives each node {id, inputs, least} a column to the right of its inputs, and a row beside the first of them.
export function arrange(all) {
  const nodes = new Map(all.map((node) => [node.id, { ...node }]));
  for (const node of nodes.values()) node.inputs = node.inputs.filter((id) => nodes.has(id) && id !== node.id);
  const columnOf = (node) => {
    if (node.column === undefined) {
      node.column = node.least ?? 0; // set first, so that a cycle ends
      node.column = node.inputs.reduce((most, id) => Math.max(most, columnOf(nodes.get(id)) + 1), node.column);
    }
    return node.column;
  };
  const used = [...new Set([...nodes.values()].map(columnOf))].sort((a, b) => a - b);
  let top = 0;
  for (const part of parts([...nodes.values()])) {
    const columns = Map.groupBy(part, (node) => used.indexOf(node.column));
    let bottom = top;
    for (const column of [...columns.keys()].sort((a, b) => a - b)) {
      const rowsBefore = (node) => node.inputs.map((id) => nodes.get(id).row ?? top);
      const wish = (node) => (node.inputs.length ? Math.min(...rowsBefore(node)) : top);
      const last = (node) => Math.max(top, ...rowsBefore(node));
      let free = top;
      for (const node of columns.get(column).sort((a, b) => wish(a) - wish(b) || last(a) - last(b))) {
        Object.assign(node, { column, row: Math.max(free, wish(node)) });
        free = node.row + 1;
      }
      bottom = Math.max(bottom, free);
    }
    top = bottom;
  }
  return [...nodes.values()].sort((a, b) => a.row - b.row || a.column - b.column);
}

const left = (node) => node.column * (size.width + size.across);
const top = (node) => node.row * (size.height + size.down);

function edge(from, to) {
  const [x1, y1, x2, y2] = [left(from) + size.width, top(from) + size.height / 2, left(to) - 2, top(to) + size.height / 2];
  const bend = size.across / 2;
  let route = `C${x1 + bend},${y1} ${x2 - bend},${y2} ${x2},${y2}`;
  if (to.column - from.column > 1) { // run along the gap between rows, not behind the cards
    const gap = top(from) + size.height + size.down / 2;
    route = `C${x1 + bend},${y1} ${x1 + bend},${gap} ${x1 + 2 * bend},${gap} H${x2 - 2 * bend} C${x2 - bend},${gap} ${x2 - bend},${y2} ${x2},${y2}`;
  }
  return svg('path', { d: `M${x1},${y1} ${route} m-4,-3.5 l4,3.5 l-4,3.5` });
}

// draw places the element that cardOf gives for each arranged node, and joins them.
export function draw(nodes, cardOf) {
  const byID = new Map(nodes.map((node) => [node.id, node]));
  const width = Math.max(...nodes.map(left)) + size.width;
  const height = Math.max(...nodes.map(top)) + size.height + size.down;
  const edges = nodes.flatMap((to) => to.inputs.filter((id) => byID.has(id)).map((id) => ({ ends: [id, to.id], path: edge(byID.get(id), to) })));
  const light = (id) => edges.forEach(({ ends, path }) => path.classList.toggle('lit', ends.includes(id)));
  const places = nodes.map((node) => h('.place', {
    style: { left: `${left(node)}px`, top: `${top(node)}px`, width: `${size.width}px`, height: `${size.height}px` },
    onpointerenter: () => light(node.id), onfocusin: () => light(node.id), onpointerleave: () => light(), onfocusout: () => light(),
  }, cardOf(node)));
  const lines = svg('svg', { width, height, 'aria-hidden': 'true' }, edges.map(({ path }) => path));
  return h('.canvas', h('.dag', { style: { width: `${width}px`, height: `${height}px` } }, lines, places));
}
