// The usual ways to copy a folder, each served on loopback.
import { readdirSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { freePort } from '../../test/support/metadata-servers.js';
import { Program } from '../../test/support/programs.js';

export interface FileServer extends AsyncDisposable {
  /** The words that copy the folder, or the share of its files whose index is `part` modulo `partCount`. */
  command(target: string, part?: number, partCount?: number): string[];
}

async function serve(words: string[], port: number, command: FileServer['command']): Promise<FileServer> {
  const server = new Program(words);
  const accepts = (): Promise<true | undefined> =>
    new Promise((resolve) => {
      const socket = connect(port, '127.0.0.1', () => resolve(!!socket.destroy() || undefined));
      socket.on('error', () => resolve(undefined));
    });
  await server.until(accepts);
  return { command, [Symbol.asyncDispose]: () => server.stop('SIGKILL') };
}

function shareOf(source: string, part = 0, partCount = 1): string[] {
  return readdirSync(source).filter((_, index) => index % partCount === part);
}

export async function startRsync(source: string, work: string): Promise<FileServer> {
  const [port, path] = [await freePort(), join(work, 'rsyncd.conf')];
  // As root it would turn into nobody, who cannot read the folder.
  const user = process.getuid!() === 0 ? 'uid = 0\ngid = 0\n' : '';
  writeFileSync(path, `use chroot = no\nreverse lookup = no\nlog file = /dev/null\n${user}[bench]\npath = ${source}\n`);
  const daemon = ['rsync', '--daemon', '--no-detach', `--config=${path}`, '--address=127.0.0.1', `--port=${port}`];
  // With a socket for standard input it would take itself for a child of inetd.
  return serve(['sh', '-c', 'exec "$@" </dev/null', 'sh', ...daemon], port, (target) => [
    ...['rsync', '--recursive', '--whole-file', '--inplace', `rsync://127.0.0.1:${port}/bench/`, target],
  ]);
}

export async function startNginx(source: string, work: string): Promise<FileServer> {
  const [port, path] = [await freePort(), join(work, 'nginx.conf')];
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${kind};`);
  const server = `server { listen 127.0.0.1:${port}; root ${source}; }`;
  const http = `access_log off; sendfile on; sendfile_max_chunk 0; tcp_nopush on; ${temporary.join(' ')} ${server}`;
  writeFileSync(path, `daemon off; master_process off; pid nginx.pid; error_log stderr; events {} http { ${http} }`);
  return serve(['nginx', '-p', work, '-c', path, '-e', 'stderr'], port, (target, part, partCount) => [
    ...['curl', '--disable', '--silent', '--show-error', '--fail', '--noproxy', '*', '--remote-name-all'],
    ...['--output-dir', target, ...shareOf(source, part, partCount).map((file) => `http://127.0.0.1:${port}/${file}`)],
  ]);
}
