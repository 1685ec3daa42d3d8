import type * as RDF from '@rdfjs/types';
import { TYPE_KEY } from '../model/terms.js';
import { shortTermText, termText } from './term-text.js';

export function* writeNTriples(quads: Iterable<RDF.Quad>): Generator<string> {
  for (const { subject, predicate, object } of quads) {
    yield `${termText(subject)} ${termText(predicate)} ${termText(object)} .\n`;
  }
}

/** Only neighbours are grouped, so that nothing is held back. */
export function* writeTurtle(quads: Iterable<RDF.Quad>): Generator<string> {
  let lastSubject = '';
  let lastPredicate = '';
  for (const quad of quads) {
    const [subject, predicate, object] = [termText(quad.subject), termText(quad.predicate), shortTermText(quad.object)];
    const verb = predicate === TYPE_KEY ? 'a' : predicate;
    if (subject !== lastSubject) yield `${lastSubject && ' .\n'}${subject} ${verb} ${object}`;
    else yield predicate === lastPredicate ? `, ${object}` : ` ;\n    ${verb} ${object}`;
    lastSubject = subject;
    lastPredicate = predicate;
  }
  if (lastSubject) yield ' .\n';
}
