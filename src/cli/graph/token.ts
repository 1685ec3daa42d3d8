// The token that lets a client write. It is no flag's value, because every user of a host can read a command line.
import { Option } from 'commander';
import { readToken } from '../../graph/index.js';
import { readTextFile } from '../files.js';

export interface TokenFlags {
  readonly tokenFile?: string;
}

export const tokenFileOption = (): Option =>
  new Option('--token-file <path>', 'holds the token that a change needs (default: the variable FARLANE_GRAPH_TOKEN)');

export async function tokenOf({ tokenFile }: TokenFlags): Promise<string | undefined> {
  const text = tokenFile === undefined ? process.env.FARLANE_GRAPH_TOKEN || undefined : await readTextFile(tokenFile);
  return text === undefined ? undefined : readToken(text.trim());
}
