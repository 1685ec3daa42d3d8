import type { ResultFormat } from '../formats/index.js';

/** The registered type comes first. The others are what clients also ask for. */
export const MEDIA_TYPES: Record<ResultFormat, readonly string[]> = {
  json: ['application/sparql-results+json', 'application/json'],
  xml: ['application/sparql-results+xml', 'application/xml'],
  csv: ['text/csv'],
  tsv: ['text/tab-separated-values'],
  turtle: ['text/turtle'],
  'n-triples': ['application/n-triples', 'text/plain'],
};

export interface MediaRange {
  readonly name: string;
  readonly quality: number;
}

export interface Choice {
  readonly format: ResultFormat;
  readonly mediaType: string;
}

/** A range whose quality is no number from 0 to 1 is left out. */
export function parseAccept(header: string | undefined): MediaRange[] {
  if (!header?.trim()) return [{ name: '*/*', quality: 1 }];
  // No parameter but `q` matters, and a quoted one may hold commas.
  const ranges = header.toLowerCase().replace(/"(?:[^"\\]|\\.)*"?/g, '""');
  return ranges.split(',').flatMap((range) => {
    const [name, ...parameters] = range.split(';').map((part) => part.trim());
    const quality = Number(parameters.find((parameter) => parameter.startsWith('q='))?.slice(2) ?? 1);
    return quality >= 0 && quality <= 1 ? [{ name: name!, quality }] : [];
  });
}

/** By quality, then by how exactly the client named the type, then in the order of `formats`. */
export function negotiate(ranges: readonly MediaRange[], formats: readonly ResultFormat[]): Choice | undefined {
  let best: (Choice & { quality: number; vagueness: number }) | undefined;
  for (const format of formats) {
    MEDIA_TYPES[format].forEach((mediaType, index) => {
      // A wildcard reaches only registered types, so that one refused with q=0 does not come back under another name.
      const names = index === 0 ? [mediaType, `${mediaType.split('/')[0]}/*`, '*/*'] : [mediaType];
      const found = names.map((name) => ranges.find((range) => range.name === name));
      const vagueness = found.findIndex(Boolean);
      const quality = found[vagueness]?.quality;
      if (!quality) return;
      if (!best || quality > best.quality || (quality === best.quality && vagueness < best.vagueness)) {
        best = { format, mediaType, quality, vagueness };
      }
    });
  }
  return best;
}
