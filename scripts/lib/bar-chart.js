// Ratios as SVG bars on a logarithmic scale. Each starts at 1x, so that a loss points the other way.
import { drawCard, element, MARGIN } from './svg.js';

const PLOT = { left: 240, right: 650, top: 66 };
const ROW_HEIGHT = 19;
const GROUP_GAP = 8;

/** Two digits, since no ratio is steadier than that. A loss is never rounded up to a draw. */
function formatRatio(ratio) {
  const digits = ratio < 1 ? Math.min(ratio, 0.99) : ratio;
  return `${digits < 10 ? digits.toPrecision(2) : Number(digits.toPrecision(2)).toLocaleString('en-US')}x`;
}

function scaleFor(ratios) {
  const [low, high] = [Math.min(0.5, ...ratios), Math.max(2, ...ratios)];
  const xOf = (ratio) => PLOT.left + ((PLOT.right - PLOT.left) * Math.log(ratio / low)) / Math.log(high / low);
  const steps = high / low > 1000 ? [1] : [1, 2, 5];
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) {
    ticks.push(...steps.map((step) => Number(`${step}e${power}`)));
  }
  return { xOf, ticks: ticks.filter((tick) => tick >= low && tick <= high) };
}

/** The bar reaches the lowest of the runs, and a line goes on to the highest. */
function drawBar(label, ratios, y, xOf) {
  const [low, high] = [Math.min(...ratios), Math.max(...ratios)];
  const [left, right] = [xOf(Math.min(low, 1)), xOf(Math.max(low, 1))];
  const shape = { x: left, y: y - 11, width: Math.max(right - left, 1), height: 13 };
  const text = [...new Set([low, high].map(formatRatio))].join(' to ');
  return [
    element('text', { x: MARGIN + 14, y }, label),
    element('rect', { class: low < 1 ? 'slower' : 'faster', ...shape }),
    element('path', { class: 'even', d: `M${xOf(low).toFixed(1)} ${y - 4.5}H${xOf(high).toFixed(1)}m0 -4v8` }),
    element('text', { x: xOf(Math.max(high, 1)) + 6, y }, text),
  ];
}

/** `groups` maps each heading to its bars by their labels, and a bar is the ratios of its runs. */
export function drawBars({ title, footnote, groups }) {
  const { xOf, ticks } = scaleFor(Object.values(groups).flatMap(Object.values).flat());
  const rows = [];
  let y = PLOT.top;
  for (const [heading, bars] of Object.entries(groups)) {
    rows.push(element('text', { class: 'heading', x: MARGIN, y: (y += ROW_HEIGHT) }, heading));
    for (const [label, ratios] of Object.entries(bars)) rows.push(...drawBar(label, ratios, (y += ROW_HEIGHT), xOf));
    y += GROUP_GAP;
  }
  const grid = ticks.flatMap((tick) => [
    element('line', { class: tick === 1 ? 'even' : 'grid', x1: xOf(tick), x2: xOf(tick), y1: PLOT.top, y2: y }),
    element('text', { class: 'note', x: xOf(tick), y: PLOT.top - 6, 'text-anchor': 'middle' }, `${tick}x`),
  ]);
  return drawCard({ title, heading: `${title} (logarithmic scale)`, footnote, bottom: y }, [...grid, ...rows]);
}
