import type * as RDF from '@rdfjs/types';
import { ParseType, RdfXmlParser, type IActiveTag } from 'rdfxml-streaming-parser';
import { FarlaneError, messageOf } from '../../core/index.js';
import { escaped } from '../formats/term-text.js';
import { RDF_NAMESPACE } from '../model/terms.js';
import { Entities } from './entities.js';
import { addChecked, scopedFactory } from './quads.js';
import { faultAt, readUtf8, type DataFile } from './text.js';
import type { Reading } from './turtle.js';

type Tag = Parameters<RdfXmlParser['onTag']>[0];
type Attribute = Record<'name' | 'prefix' | 'local' | 'uri' | 'value', string>;

/** What the library's types keep private. */
interface Inside {
  activeTagStack: IActiveTag[];
  saxParser: {
    line: number;
    ENTITIES: Record<string, string>;
    on(event: 'error', listener: (error: Error) => void): void;
    write(text: string): void;
    close(): void;
  };
}

const MAX_DEPTH = 10_000;
const XMLNS = 'http://www.w3.org/2000/xmlns/';

/** Old files have these without `rdf:`, and the standard allows it. */
const BARE_ATTRIBUTES = ['ID', 'about', 'resource', 'parseType', 'type'];

/** The library acts on each attribute as it meets it, so those that bear on others must come first. */
const FIRST_ATTRIBUTES = [`${RdfXmlParser.XML}lang`, `${RDF_NAMESPACE}ID`, `${RDF_NAMESPACE}nodeID`];

/** No text of XML has it. It marks the value of an attribute as an IRI. */
const IRI_MARK = '\0';

const CANONICAL_ESCAPES: Record<string, string> = {
  '&': '&amp;',
  '<': '&lt;',
  '>': '&gt;',
  '"': '&quot;',
  '\t': '&#x9;',
  '\n': '&#xA;',
  '\r': '&#xD;',
};
const canonical = (text: string, pattern: RegExp): string =>
  escaped(text, pattern, (found) => CANONICAL_ESCAPES[found]!);
const compare = (one: string, other: string): number => Number(one > other) - Number(one < other);

function qualified(attribute: Attribute): Attribute {
  const { uri, local, value } = attribute;
  if (!uri && !/^xml/i.test(local)) {
    if (BARE_ATTRIBUTES.includes(local)) return qualified({ ...attribute, uri: RDF_NAMESPACE });
    if (!['ontologyIRI', 'IRI', 'abbreviatedIRI'].includes(local)) {
      throw new Error(`the attribute ${local} has no namespace`);
    }
    const hint = 'Save the ontology as RDF/XML or Turtle.';
    throw new FarlaneError('UNSUPPORTED', 'this is OWL/XML, which is not RDF/XML', { hint });
  }
  if (uri !== RDF_NAMESPACE || local !== 'parseType' || value === 'Resource' || value === 'Collection')
    return attribute;
  if (value === 'Triple') throw new FarlaneError('UNSUPPORTED', 'triple terms are RDF 1.2, which is not read');
  return { ...attribute, value: 'Literal' };
}

function withAttributes(tag: Tag, attributes: Attribute[]): Tag {
  return { ...tag, attributes: Object.fromEntries(attributes.map((attribute) => [attribute.name, attribute])) };
}

/** Each override mends a case in which the library would lose or change data in silence. */
class StrictParser extends RdfXmlParser {
  readonly #inside = this as unknown as Inside;
  readonly #reading: Reading;
  readonly #entities = new Entities();
  /** For each open element inside an XML literal, the namespaces that the literal has declared so far. */
  readonly #declared: Map<string, string>[] = [];

  constructor(reading: Reading) {
    super({ baseIRI: reading.baseIri, dataFactory: scopedFactory(reading.scope) });
    this.#reading = reading;
    const { saxParser, activeTagStack } = this.#inside;
    saxParser.ENTITIES = this.#entities.table;
    saxParser.on('error', (error) => {
      throw new Error(error.message.replace(/^\d+:\d+: |\.$/g, ''));
    });
    // With no parent, as when a file has no rdf:RDF, an element's attributes would be ignored.
    activeTagStack.push({ baseIRI: reading.baseIri, childrenParseType: ParseType.RESOURCE });
  }

  get line(): number {
    return this.#inside.saxParser.line;
  }

  /** The stream around the XML parser is passed by, since it does not notice a file that is cut short. */
  parse(bytes: Buffer | undefined): void {
    if (!bytes) return this.#inside.saxParser.close();
    this.#entities.byteCount += bytes.length;
    this.#inside.saxParser.write(bytes.toString());
  }

  override push(quad: RDF.Quad): boolean {
    addChecked(this.#reading.collector, quad);
    return true;
  }

  override createLiteral(value: string, active: IActiveTag): RDF.Literal {
    if (!value.startsWith(IRI_MARK)) return super.createLiteral(value, active);
    return this.valueToUri(value.slice(1), active) as unknown as RDF.Literal;
  }

  protected override onDoctype(doctype: string): void {
    this.#entities.declare(doctype);
  }

  protected override onTag(tag: Tag): void {
    const stack = this.#inside.activeTagStack;
    if (stack.length > MAX_DEPTH) throw new FarlaneError('LIMIT_EXCEEDED', `elements nest over ${MAX_DEPTH} deep`);
    const parent = stack.at(-1)!;
    if (parent.childrenStringTags) return super.onTag(this.#inLiteral(tag));
    if (parent.predicate && (parent.datatype || (parent.hadChildren && !parent.childrenCollectionSubject))) {
      throw new Error(`<${tag.name}> is inside a property that has its value already`);
    }
    const rank = ({ uri, local }: Attribute): number => Number(!FIRST_ATTRIBUTES.includes(uri + local));
    const attributes = Object.values<Attribute>(tag.attributes)
      .filter(({ uri }) => uri !== XMLNS)
      .map(qualified)
      .sort((one, other) => rank(one) - rank(other));
    super.onTag(withAttributes(tag, attributes));
  }

  protected override onTagResource(tag: Tag, active: IActiveTag, parent: IActiveTag): void {
    const isRoot = this.#inside.activeTagStack.length === 2;
    const isWrapper = isRoot && tag.uri === RDF_NAMESPACE && tag.local === 'RDF';
    // The library would reify the attributes' triples too under the rdf:ID of the property around them.
    const isProperty = ({ uri, local }: Attribute): boolean =>
      uri === RDF_NAMESPACE
        ? !/^(about\w*|ID|nodeID|bagID|li|version)$/.test(local)
        : uri !== '' && uri !== RdfXmlParser.XML && uri !== RdfXmlParser.ITS;
    const attributes = Object.values<Attribute>(tag.attributes);
    super.onTagResource(
      withAttributes(
        tag,
        attributes.filter((each) => !isProperty(each)),
      ),
      active,
      parent,
      isWrapper,
    );
    for (const { uri, local, value } of isWrapper ? [] : attributes.filter(isProperty)) {
      if (uri === RDF_NAMESPACE && ['resource', 'parseType', 'datatype'].includes(local)) {
        throw new Error(`rdf:${local} is for a property, and <${tag.name}> stands for a node`);
      }
      const isType = uri === RDF_NAMESPACE && local === 'type';
      const object = isType ? this.valueToUri(value, active) : this.createLiteral(value, active);
      this.emitTriple(active.subject!, this.uriToNamedNode(uri + local), object);
    }
  }

  protected override onTagProperty(tag: Tag, active: IActiveTag, parent: IActiveTag): void {
    const base = tag.attributes['xml:base'];
    if (base) active.baseIRI = this.valueToUri(base.value, active).value;
    for (const attribute of Object.values<Attribute>(tag.attributes)) {
      if (attribute.uri === RDF_NAMESPACE && attribute.local === 'type') attribute.value = IRI_MARK + attribute.value;
    }
    super.onTagProperty(tag, active, parent);
  }

  /** A comment or a CDATA section cuts a text into pieces, of which the library would keep the last. */
  protected override onText(text: string): void {
    const active = this.#inside.activeTagStack.at(-1)!;
    if (active.childrenStringTags) active.childrenStringTags.push(canonical(text, /[&<>\r]/g));
    else active.text = (active.text ?? '') + text;
    if (!active.predicate || active.hadChildren) this.#refuseText(active);
  }

  protected override onCloseTag(): void {
    const active = this.#inside.activeTagStack.at(-1)!;
    if (active.childrenStringEmitClosingTag) this.#declared.pop();
    if (active.hadChildren) this.#refuseText(active);
    super.onCloseTag();
  }

  #refuseText(active: IActiveTag): void {
    const text = active.text?.trim();
    active.text = undefined;
    if (text) throw new Error(`text that is no property's whole value: "${text}"`);
  }

  /** An XML literal is in the exclusive canonical form: escaped, sorted, and with the namespaces that it uses. */
  #inLiteral(tag: Tag): Tag {
    const declared = new Map(this.#declared.at(-1));
    this.#declared.push(declared);
    const attributes = Object.values<Attribute>(tag.attributes).filter(({ uri }) => uri !== XMLNS);
    const declarations: Attribute[] = [];
    for (const { prefix, uri } of [tag, ...attributes.filter((attribute) => attribute.prefix)]) {
      if (prefix === 'xml' || (declared.get(prefix) ?? '') === uri) continue;
      declared.set(prefix, uri);
      declarations.push({ name: prefix ? `xmlns:${prefix}` : 'xmlns', prefix: '', local: '', uri: XMLNS, value: uri });
    }
    declarations.sort((one, other) => compare(one.name, other.name));
    attributes.sort((one, other) => compare(one.uri, other.uri) || compare(one.local, other.local));
    const all = [...declarations, ...attributes];
    return withAttributes(
      tag,
      all.map((each) => ({ ...each, value: canonical(each.value, /[&<"\t\n\r]/g) })),
    );
  }
}

const ENTITY_HINT = 'Declare it in the DOCTYPE of the file itself, or write its text. No DTD is fetched.';

export async function readRdfXml(file: DataFile, reading: Reading): Promise<void> {
  const parser = new StrictParser(reading);
  const parse = (bytes?: Buffer): void => {
    try {
      parser.parse(bytes);
    } catch (error) {
      throw faultAt(file.path, parser.line, error, messageOf(error).endsWith('not declared') ? ENTITY_HINT : undefined);
    }
  };
  for await (const bytes of readUtf8(file, reading.onBytes, { syntax: 'XML' })) parse(bytes);
  parse();
}
