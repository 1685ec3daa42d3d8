// The bars of the README's chart. All are with default settings, and more is better for Farlane.

/** Of the row's comparisons that it names, the lowest counts: that with the strongest peer. `N` stands for any number. */
const bar = (label, row, ...comparisons) => ({ label, row, comparisons });

const SIZES = { '4k': '4 KiB', '64k': '64 KiB', '1m': '1 MiB' };
const bySize = (sizes, operations, barOf) =>
  sizes.flatMap((size) => operations.map((operation) => barOf(`${SIZES[size]}, ${operation}`, size, operation)));

export const headlines = {
  'The KV cache over TCP, against the stronger of Mooncake Store and Redis': bySize(
    Object.keys(SIZES),
    ['get', 'put'],
    (label, size, op) =>
      bar(
        label,
        `cache-tcp-${size}`,
        `cache ${op} / Mooncake ${op}`,
        `cache ${op}, one at a time / Mooncake ${op}, one at a time`,
        `cache ${op} / Redis ${op}`,
      ),
  ),
  "Python's mooncake.store over TCP, against Mooncake's": bySize(
    Object.keys(SIZES),
    ['get', 'put'],
    (label, size, op) => bar(label, `python-tcp-${size}`, `stand-in ${op} / Mooncake ${op}`),
  ),
  "Python's TransferEngine over TCP, against Mooncake's": bySize(['4k', '64k'], ['write'], (label, size) =>
    bar(label, `python-engine-${size}`, 'stand-in / Mooncake'),
  ),
  "The engine over TCP, against Mooncake's": bySize(['4k', '64k'], ['read', 'write'], (label, size, op) =>
    bar(label, `tcp-${size}`, `${op}, Mooncake's load / Mooncake ${op}`),
  ),
  'Pulling a folder, against the stronger of rsync and a curl for each core': [
    bar('2 GiB in eight files', 'store-folder', 'farlane pull / rsync', 'farlane pull / N curls'),
  ],
  'RPC over TCP, against brpc': [
    bar('1 KiB, 64 in flight', 'rpc-tcp-many', 'Farlane / brpc'),
    bar('1 KiB, one at a time', 'rpc-tcp-single', 'Farlane / brpc'),
    bar('1 MiB, 8 in flight', 'rpc-tcp-large', 'no release / brpc'),
  ],
  'SPARQL, against oxigraph': [bar('the mean of everyday queries', 'graph-shop', 'the geometric mean of those N')],
};
