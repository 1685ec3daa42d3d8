// What the manual's charts have in common.
const WIDTH = 760;
export const MARGIN = 20;

// It has a background of its own, because a page's theme need not be the one that the browser reports.
const STYLE = `
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.heading { font-weight: 600 } .note { font-size: 11px; fill: #59636e }
.card { fill: #fff } .grid { stroke: #d1d9e0 } .even { stroke: #1f2328 } .faster { fill: #0969da } .slower { fill: #bc4c00 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 }
  .card { fill: #0d1117 } .grid { stroke: #3d444d } .even { stroke: #f0f6fc } .faster { fill: #4493f8 } .slower { fill: #f0883e }
}
`;

const escape = (text) => text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);

export function element(name, attributes, text) {
  const pairs = Object.entries(attributes).map(
    ([key, value]) => ` ${key}="${typeof value === 'number' ? Number(value.toFixed(1)) : escape(value)}"`,
  );
  return `<${name}${pairs.join('')}${text === undefined ? '/>' : `>${escape(text)}</${name}>`}`;
}

/** A whole picture. Its elements end at `bottom`. */
export function drawCard({ title, heading = title, footnote, bottom }, elements) {
  const height = bottom + 38;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">`,
    element('title', {}, title),
    `<style>${STYLE}</style>`,
    element('rect', { class: 'card', width: WIDTH, height, rx: 6 }),
    element('text', { class: 'heading', x: MARGIN, y: 30 }, heading),
    ...elements,
    element('text', { class: 'note', x: MARGIN, y: bottom + 22 }, footnote),
    '</svg>\n',
  ].join('\n');
}
