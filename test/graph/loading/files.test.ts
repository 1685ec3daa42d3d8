import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { Parser } from 'n3';
import { hasCode } from '#src/core/errors.js';
import { grownLength } from '#src/graph/storage/arrays.js';
import { parsedKeyOf } from '#src/graph/loading/turtle.js';
import { RDF_NAMESPACE, TYPE_KEY, XSD } from '#src/graph/model/terms.js';
import type { LoadOptions, LoadProgress } from '#src/graph/types.js';
import { fileWith, folderWith, linesOf, load, loadLines } from './loading.js';

const LINE = '<a:s> <a:p> <a:o> .\n';
const utf16 = (text: string) => Buffer.from(text, 'utf16le');

test('each format is read in any encoding, line ending and packing', async () => {
  const plain = '<a:s> <a:p> "é 😀"@EN .\n# note\n<a:s> <a:p> <a:ö> .\n';
  const triples = ['<a:s> <a:p> "é 😀"@en', '<a:s> <a:p> <a:ö>'];
  const quads = triples.map((triple) => `${triple} <a:g>`);
  const samples: [string, string, string[]][] = [
    ['nt', plain, triples],
    ['nq', plain.replaceAll(' .', ' <a:g> .'), quads],
    ['ttl', '@prefix : <a:> .\n# note\n:s :p "é 😀"@en,\n :ö .\n', triples],
    ['trig', `<a:g> {\n${plain}}\n`, quads],
  ];
  for (const [extension, text, expected] of samples) {
    const marked = `\ufeff${text}`;
    const forms = [text, marked, text.trim(), text.replaceAll('\n', '\r\n'), text.replaceAll('\n', '\r')];
    for (const form of [...forms, utf16(marked), utf16(marked).swap16()]) {
      assert.deepEqual(await loadLines(fileWith(`a.${extension}`, form)), expected);
      assert.deepEqual(await loadLines(fileWith(`A.${extension.toUpperCase()}.GZ`, gzipSync(form))), expected);
    }
    assert.deepEqual(await loadLines(fileWith(`a.${extension}`, gzipSync(text))), expected);
    assert.deepEqual(await loadLines(fileWith(`a.${extension}`, '')), []);
  }
});

test('characters and line breaks survive the edges of chunks, and lines are counted across them', async () => {
  const long = `<a:s> <a:p> "x${'é€😀'.repeat(30_000)}"`;
  const text = `${long} .${'\r\n'.repeat(40_000)} ${'\r\n'.repeat(40_000)}`;
  for (const name of ['a.nt', 'a.ttl']) {
    for (const encode of [(all: string) => Buffer.from(all), (all: string) => utf16(`\ufeff${all}`)]) {
      assert.deepEqual(await loadLines(fileWith(name, gzipSync(encode(text)))), [long]);
      await assert.rejects(load(fileWith(name, gzipSync(encode(`${text}?`)))), /, line 80001: /);
    }
  }
});

test('the reader of plain lines agrees with n3 on right and wrong ones', async () => {
  const iri = fc.constantFrom('<a:b>', '<http://e.org/é#x>', '<A1+.-:>', '<a:\\u00e9>', '<a:\u00a0\u2028\x7f>');
  const resource = fc.oneof(iri, fc.constantFrom('_:a', '_:1', '_:a-b_', '_:a.b', '_:é', '_:_-'));
  const types = [`${XSD}string`, `${XSD}int`, `${RDF_NAMESPACE}langString`, `${RDF_NAMESPACE}dirLangString`];
  const languages = ['@en', '@en-GB', '@de-1996', '@en--ltr', '@english', '@de-longpart', '@version'];
  const suffix = fc.constantFrom('', ...languages, ...types.map((type) => `^^<${type}>`));
  const text = fc.constantFrom('""', '"a b"', '"é\t\u2028"', '"\\n\\""', '"<a:b> . #"', '"\\uD800"', '"\x01"');
  const object = fc.oneof(
    resource,
    fc.tuple(text, suffix).map((parts) => parts.join('')),
  );
  const gap = fc.constantFrom(' ', ' ', ' ', '\t ', '');
  const graph = fc.oneof(fc.constant(''), resource);
  const end = fc.constantFrom('.', '.', '. ', '. # note');
  const line = fc.tuple(gap, resource, gap, iri, gap, object, gap, graph, gap, end).map((parts) => parts.join(''));
  const damage = fc.option(fc.tuple(fc.nat(), fc.nat(1), fc.constantFrom('', ...'<>"\\ .:_-@^#{|`\'1Aé')), { freq: 2 });
  const format = fc.constantFrom('n-triples', 'n-quads', 'n-quads');
  const counts = { right: 0, wrong: 0 };
  const property = fc.asyncProperty(line, damage, format, async (whole, change, format) => {
    const characters = [...whole];
    if (change) characters.splice(change[0] % characters.length, change[1], change[2]);
    const changed = characters.join('');
    let expected: string[] | undefined;
    try {
      expected = new Parser({ format, blankNodePrefix: 'b0_0_' })
        .parse(changed)
        .map((quad) => [quad.subject, quad.predicate, quad.object, quad.graph].map(parsedKeyOf).join(' ').trimEnd());
    } catch {
      expected = undefined;
    }
    counts[expected ? 'right' : 'wrong']++;
    const loading = loadLines(fileWith('line', changed), { format });
    if (expected) assert.deepEqual(await loading, expected);
    else await assert.rejects(loading, (error) => hasCode(error, 'SYNTAX_ERROR', 'UNSUPPORTED'));
  });
  await fc.assert(property, { seed: 8, numRuns: 1000 });
  assert.ok(counts.right > 250 && counts.wrong > 250, JSON.stringify(counts));
});

test('a bad file gives its name, line and cause', async () => {
  const latin1 = Buffer.from(`${LINE}<a:s> <a:p> "caf\xe9" .\n`, 'latin1');
  const cases: [name: string, content: string | Buffer, code: string, message: RegExp][] = [
    ['a.nt', `${LINE}\n<a:s> <a:p> oops .`, 'SYNTAX_ERROR', /a\.nt, line 3: Unexpected "oops"$/],
    ['a.nt', `${LINE}<a:s> <a:p> <a:o> <a:g> .`, 'SYNTAX_ERROR', /a\.nt, line 2: /],
    ['a.nt', `${LINE.repeat(9000)}<a:s> <a:p>`, 'SYNTAX_ERROR', /a\.nt, line 9001: /],
    ['a.ttl', `${LINE}x:s <a:p> 1 .`, 'SYNTAX_ERROR', /a\.ttl, line 2: Undefined prefix "x:"$/],
    ['a.trig', `{\n${LINE}`, 'SYNTAX_ERROR', /a\.trig, line 3: /],
    ['a.ttl', '\x1b[2J', 'SYNTAX_ERROR', /line 1: Unexpected "\\u001b\[2J"$/],
    ['a.nt', latin1, 'SYNTAX_ERROR', /a\.nt, line 2: the text is not valid UTF-8$/],
    ['a.ttl', latin1.subarray(0, -4), 'SYNTAX_ERROR', /a\.ttl, line 2: the text is not valid UTF-8$/],
    ['a.nt', utf16(`\ufeff${LINE}# \udc00\n`), 'SYNTAX_ERROR', /line 2: the text is not valid UTF-16LE$/],
    ['a.nt.gz', gzipSync(LINE).subarray(0, -9), 'SYNTAX_ERROR', /a\.nt\.gz, line 1: the gzip data is cut short/],
    ['a.nt', utf16(LINE), 'SYNTAX_ERROR', /a\.nt, line 1: /],
    ['a.nt.xz', Buffer.from('fd377a585a00', 'hex'), 'UNSUPPORTED', /a\.nt\.xz: the input is packed with xz/],
    ['a.ttl', `${LINE}<< <a:s> <a:p> 1 >> <a:p> 2 .`, 'UNSUPPORTED', /a\.ttl, line 2: triple terms are RDF 1\.2/],
    ['a.nt', '<a:s> <a:p> "a"@en--ltr .', 'UNSUPPORTED', /a\.nt, line 1: a literal with a direction/],
    ['a.ttl', '<?xml version="1.0"?>', 'UNSUPPORTED', /a\.ttl is XML/],
    ['a.txt', LINE, 'INVALID_ARGUMENT', /a\.txt has no extension that tells its format/],
  ];
  for (const [name, content, code, message] of cases)
    await assert.rejects(load(fileWith(name, content)), { code, message });
});

test('wrong options and paths are named', async () => {
  const file = fileWith('a.nt', LINE);
  const cases: [input: unknown, options: object, message: RegExp][] = [
    [file, { format: 'xml' }, /format must be/],
    [file, { format: 'wukong' }, /is a file/],
    [file, { graph: 'relative' }, /graph must be an absolute IRI/],
    [file, { baseIri: 'a:b c' }, /baseIri must be an absolute IRI/],
    [file, { onProgress: 1 }, /onProgress must be/],
    [`${file}.missing`, {}, /missing does not exist/],
    [folderWith({ README: '' }), {}, /has no file that ends in/],
    [[file, 5], {}, /the input must be/],
    [Buffer.from(LINE), {}, /the input must be/],
  ];
  for (const [input, options, message] of cases) {
    await assert.rejects(load(input as string, options), { code: 'INVALID_ARGUMENT', message });
  }
});

test('relative IRIs and the default graph follow the options', async () => {
  const file = fileWith('a.trig', '<#s> <a:p> 1 . <a:g> { <a:s> <a:p> <a:o> }');
  const [rest, named] = [`<a:p> "1"^^<${XSD}integer>`, '<a:s> <a:p> <a:o> <a:g>'];
  assert.deepEqual(await loadLines(file), [named, `<${pathToFileURL(file).href}#s> ${rest}`]);
  assert.deepEqual(await loadLines(file, { baseIri: 'b:/x', graph: 'c:g' }), [named, `<b:/x#s> ${rest} <c:g>`]);
});

test('a folder is read in order, and blank nodes belong to their file and load', async () => {
  const blank = '_:x <a:p> _:0 .';
  const folder = folderWith({ 'b/c.nt': blank, 'a.ttl': `${blank} [] <a:p> _:x .`, 'README.md': '?', '.a.ttl': '?' });
  const first = await load(folder);
  const expected = ['_:b0_0-0 <a:p> _:b0_0_x', '_:b0_0_x <a:p> _:b0_0_0', '_:b0_1_x <a:p> _:b0_1_0'];
  assert.deepEqual(linesOf([first]), expected);
  assert.deepEqual(await load([join(folder, 'a.ttl'), join(folder, 'b')]), first);
  assert.equal((await load(folder, {}, first)).statistics.quadCount, 6);
});

test("Wukong's folders are read, with their attributes", async () => {
  const files = {
    str_index: `__PREDICATE__\t0\n${TYPE_KEY}\t1\n<a:Class>\t2\n<a:name>\t3\n`,
    str_normal: '<a:s>\t131072\r\n"two \\"words\\""@EN 131073\r\n',
    str_attr_index: '<a:age>\t4\t1\n<a:height>\t5\t3\n',
    'id_0.nt': '131072\t1\t2\n\n131072 3 131073',
    'attr_0.nt': '131072\t4\t1\t41\n131072\t5\t3\t1.8\n',
    statfile: '?',
  };
  assert.deepEqual(await loadLines(folderWith(files)), [
    `<a:s> <a:age> "41"^^<${XSD}int>`,
    `<a:s> <a:height> "1.8"^^<${XSD}double>`,
    '<a:s> <a:name> "two "words""@en',
    `<a:s> ${TYPE_KEY} <a:Class>`,
  ]);
  const faults: [object, RegExp][] = [
    [{ id_1: '131072 1 2\n131072 1 9' }, /id_1, line 2: the id 9 is in none/],
    [{ id_1: '131072 1' }, /id_1, line 1: expected three ids/],
    [{ id_1: '131073 1 2' }, /line 1: the term with the id 131073 cannot be a subject/],
    [{ attr_1: '131072 4 1 1.5' }, /attr_1, line 1: "1.5" is no int/],
    [{ attr_1: '131072 4 7 1' }, /line 1: an attribute's kind is 1, 2 or 3/],
    [{ str_normal: '<a:s> 2' }, /str_normal, line 1: the id 2 is given to two terms/],
  ];
  for (const [change, message] of faults) {
    await assert.rejects(load(folderWith({ ...files, ...change })), { code: 'SYNTAX_ERROR', message });
  }
});

test('a large load reports its progress, and ends with an abort or a listener that throws', async () => {
  const text = Array.from({ length: 20_000 }, (_, index) => `<a:${index}> <a:p> <a:o> .\n`).join('');
  const file = fileWith('a.nt', text);
  const reports: LoadProgress[] = [];
  const loaded = await load(file, { onProgress: (progress) => reports.push(progress) });
  assert.equal(loaded.statistics.quadCount, 20_000);
  assert.deepEqual(reports[0], { phase: 'reading', file, doneBytes: 2 ** 16, totalBytes: text.length, quadCount: 0 });
  const reason = new Error('enough');
  const controller = new AbortController();
  const endings: LoadOptions[] = [
    { signal: controller.signal, onProgress: () => controller.abort(reason) },
    { onProgress: () => assert.fail(reason) },
  ];
  for (const options of endings) await assert.rejects(load(file, options), (error) => error === reason);
});

test('an array grows up to 4 GiB and no further', () => {
  assert.equal(grownLength('the terms', 2 ** 29 + 1, 4), 2 ** 30 - 2);
  assert.throws(() => grownLength('the terms', 2 ** 30, 4), { code: 'LIMIT_EXCEEDED', message: /the terms.*4 GiB/ });
});
