// Runs in the browser. Whatever comes from the data is put into the page as text, and nothing in it is a link.
const [query, union, status, error, result, downloads, stop, token] = [
  'query',
  'union',
  'status',
  'error',
  'result',
  'downloads',
  'stop',
  'token',
].map((id) => document.getElementById(id));

const XSD = 'http://www.w3.org/2001/XMLSchema#';
/** Long enough for a browser to have begun to save the file. */
const DOWNLOAD_KEPT_MS = 60_000;

let running;

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

const numberText = (number) => Math.round(number).toLocaleString('en');
const quantity = (count, noun) => `${numberText(count)} ${noun}${count === 1 ? '' : 's'}`;

function showTable(className, heads, rows) {
  const head = element('tr', {}, ...heads.map((text) => element('th', {}, text)));
  const body = element('tbody', {}, ...rows.map((cells) => element('tr', {}, ...cells)));
  result.replaceChildren(element('table', { className }, element('thead', {}, head), body));
}

/** Writes IRIs with the prefixes that the query declares. */
function shortenerFor(text) {
  const declared = Array.from(text.matchAll(/^\s*PREFIX\s+([^\s:]*:)\s*<([^>]+)>/gim), ([, name, iri]) => [name, iri]);
  const prefixes = declared.some(([name]) => name === 'xsd:') ? declared : [...declared, ['xsd:', XSD]];
  prefixes.sort(([, one], [, other]) => other.length - one.length);
  return (iri) => {
    const prefix = prefixes.find(([, start]) => iri.startsWith(start));
    return prefix ? prefix[0] + iri.slice(prefix[1].length) : `<${iri}>`;
  };
}

function cellOf(term, shorten) {
  if (!term) return element('td', {});
  const { termType, value, language, datatype, cutLength } = term;
  const isIri = termType === 'NamedNode';
  const text = isIri ? shorten(value) : termType === 'BlankNode' ? `_:${value}` : value;
  const notes = [
    cutLength && `… and ${quantity(cutLength, 'character')} more`,
    language && `@${language}`,
    datatype && shorten(datatype),
  ];
  const small = notes.filter(Boolean).map((note) => element('small', {}, ` ${note}`));
  return element('td', { className: termType, title: isIri ? value : '' }, element('bdi', {}, text), ...small);
}

async function send(parameters, view, headers, signal) {
  const body = new URLSearchParams({ ...parameters, ...(view && { 'farlane-view': view }) });
  const response = await fetch('', { method: 'POST', headers, body, signal });
  if (!response.ok) throw new Error((await response.text()).trim() || `The endpoint answered ${response.status}.`);
  return response;
}

/** One piece of work at a time: a new one stops the last. `work` gives the status to show when it is done. */
async function perform(doing, work, stopped = 'Stopped.') {
  running?.abort();
  const own = (running = new AbortController());
  [status.textContent, error.textContent, stop.hidden] = [doing, '', false];
  let [outcome, reason] = ['', ''];
  try {
    outcome = await work(own.signal);
  } catch (failure) {
    if (own.signal.aborted) outcome = stopped;
    else if (failure instanceof TypeError) reason = 'The endpoint cannot be reached, or it broke off its answer.';
    else reason = failure.message;
  }
  if (running === own) [status.textContent, error.textContent, stop.hidden] = [outcome, reason, true];
}

function download(parameters, { format, mediaType, extension }) {
  return perform('Downloading…', async (signal) => {
    const response = await send(parameters, format === 'csv' && 'spreadsheet', { accept: mediaType }, signal);
    const href = URL.createObjectURL(await response.blob());
    element('a', { href, download: `result.${extension}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_KEPT_MS);
    return `Downloaded result.${extension}.`;
  });
}

function showPreview({ type, variables, rows, hasMore, formats }, parameters) {
  const shorten = shortenerFor(parameters.query);
  const cells = rows.map((row) => row.map((term) => cellOf(term, shorten)));
  showTable('', type === 'select' ? variables.map((name) => `?${name}`) : variables, cells);
  const buttonFor = (offer) => element('button', { onclick: () => download(parameters, offer) }, offer.label);
  downloads.replaceChildren(hasMore ? 'Download all as' : 'Download as', ...formats.map(buttonFor));
  const count = quantity(rows.length, type === 'graph' ? 'triple' : 'row');
  return type === 'ask' ? 'Answered' : hasMore ? `Only the first ${count} are shown` : count;
}

function showPlan(root) {
  const rowsOf = ({ operator, detail, estimatedRows, rows, ways, children }, indent) => [
    [
      element('td', {}, typeof estimatedRows === 'number' ? numberText(estimatedRows) : ''),
      element('td', {}, numberText(rows)),
      element('td', {}, indent, element('b', {}, operator), ` ${detail}`, ways.length ? ` (${ways.join(', ')})` : ''),
    ],
    ...children.flatMap((child) => rowsOf(child, `${indent}  `)),
  ];
  showTable('plan', ['estimated', 'rows', 'plan'], rowsOf(root, ''));
  return 'The plan, as it ran';
}

function ask(view, show) {
  const parameters = { query: query.value, 'union-default-graph': union.checked };
  history.replaceState(null, '', `#${new URLSearchParams(parameters)}`);
  result.replaceChildren();
  downloads.replaceChildren();
  return perform('Running…', async (signal) => {
    if (!query.value.trim()) throw new Error('Write a query first.');
    const startMs = performance.now();
    const answer = await (await send(parameters, view, { accept: 'application/json' }, signal)).json();
    const tookMs = performance.now() - startMs;
    return `${show(answer, parameters)} · ${numberText(tookMs)} ms`;
  });
}

function showFacts() {
  const nodes = Number(facts.get('nodes')) > 1 ? ` on ${facts.get('nodes')} nodes` : '';
  if (facts.has('quads'))
    document.getElementById('facts').textContent = quantity(Number(facts.get('quads')), 'quad') + nodes;
}

/** Only its own button sends an update, so that Run never changes anything, whatever a link has put into the editor. */
function update() {
  const parameters = { update: query.value, 'union-default-graph': union.checked };
  const headers = {
    accept: 'application/json',
    ...(!token.hidden && { authorization: `Bearer ${token.value.trim()}` }),
  };
  result.replaceChildren();
  downloads.replaceChildren();
  const work = async (signal) => {
    if (!parameters.update.trim()) throw new Error('Write an update first.');
    const { addedCount, deletedCount } = await (await send(parameters, undefined, headers, signal)).json();
    if (facts.has('quads')) facts.set('quads', Number(facts.get('quads')) + addedCount - deletedCount);
    showFacts();
    return `Added ${quantity(addedCount, 'quad')}, and deleted ${numberText(deletedCount)}.`;
  };
  return perform('Updating…', work, 'Stopped. The update has taken effect whole, or not at all.');
}

/** A link fills in the editor, and never runs its query. */
function readLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  if (link.has('query')) query.value = link.get('query');
  if (link.has('union-default-graph')) union.checked = link.get('union-default-graph') === 'true';
}

const facts = new URLSearchParams(document.body.dataset.facts);
showFacts();
token.hidden = facts.get('token') !== 'true';
Object.assign(document.getElementById('update'), { hidden: facts.get('updates') !== 'true', onclick: update });
union.checked = facts.get('union') === 'true';
readLink();

addEventListener('hashchange', readLink);
document.getElementById('run').onclick = () => ask('table', showPreview);
document.getElementById('plan').onclick = () => ask('plan', showPlan);
stop.onclick = () => running.abort();
addEventListener('keydown', (event) => {
  if (event.key !== 'Enter' || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  void ask('table', showPreview);
});
