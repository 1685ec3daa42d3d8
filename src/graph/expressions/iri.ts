// RFC 3986, section 5.2. URL would not do: it escapes, and changes the case of hosts.

const PARTS = /^([a-z][a-z\d+.-]*:)?(\/\/[^/?#]*)?([^?#]*)(\?[^#]*)?(#.*)?$/is;
const FORBIDDEN = /[\p{Cc} <>"{}|^`\\]/u;

function removeDotSegments(path: string): string {
  const root = path.startsWith('/') ? '/' : '';
  const segments = path.slice(root.length).split('/');
  const kept: string[] = [];
  for (const [index, segment] of segments.entries()) {
    if (segment === '..') kept.pop();
    if (segment !== '.' && segment !== '..') kept.push(segment);
    else if (index === segments.length - 1) kept.push('');
  }
  return root + kept.join('/');
}

/** Gives nothing if the result would be relative, or has a character that no IRI may have. */
export function resolveIri(reference: string, baseIri: string | undefined): string | undefined {
  if (FORBIDDEN.test(reference)) return undefined;
  const [, scheme, authority, path = '', query, fragment = ''] = PARTS.exec(reference)!;
  if (scheme) return reference;
  const [, baseScheme, baseAuthority = '', basePath = '', baseQuery = ''] = PARTS.exec(baseIri ?? '')!;
  if (!baseScheme) return undefined;
  if (!authority && !path) return baseScheme + baseAuthority + basePath + (query ?? baseQuery) + fragment;
  const folder = baseAuthority && !basePath ? '/' : basePath.slice(0, basePath.lastIndexOf('/') + 1);
  const merged = authority || path.startsWith('/') ? path : folder + path;
  return baseScheme + (authority ?? baseAuthority) + removeDotSegments(merged) + (query ?? '') + fragment;
}
