// Holds a graph's folder until it is killed.
import { Deadline } from '#src/core/index.js';
import { GraphFolder } from '#src/graph/disk/folder.js';

const { folder } = await GraphFolder.open(process.argv[2]!, new Deadline('opening'));
process.stdin.resume().on('end', () => void folder.close());
console.log('open');
