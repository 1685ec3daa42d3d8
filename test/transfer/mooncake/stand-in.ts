import { once } from 'node:events';
import { createServer, type AddressInfo, type Server, type Socket } from 'node:net';
import { ACCEPTED, callFrame, REFUSED } from './wire.js';

/** A Mooncake target over TCP that a test can make restart, register again or misbehave. `real-*` tests use the real one. */
export class StandIn implements Disposable {
  buffers: { address: bigint; bytes: Buffer }[] = [];
  name = '';
  tcpVersion: number | undefined = 2;
  /** Replace the replies to calls, by type. */
  readonly replies = new Map<number, Buffer>();
  readonly calls: Buffer[] = [];
  readonly opcodes: number[] = [];
  /** Everything that came to the data port, and the most requests that were ever there at once. */
  received = Buffer.alloc(0);
  mostPipelined = 0;
  dataConnections = 0;
  /** Called before each request is served. */
  onRequest: (socket: Socket) => void = () => {};
  port = 0;
  dataPort = 0;
  readonly #servers: Server[] = [];
  readonly #sockets = new Set<Socket>();

  static async start(...buffers: [address: bigint, bytes: Buffer][]): Promise<StandIn> {
    const standIn = new StandIn();
    standIn.buffers = buffers.map(([address, bytes]) => ({ address, bytes }));
    await standIn.listen();
    return standIn;
  }

  get address(): string {
    return `127.0.0.1:${this.port}`;
  }

  descriptor(): string {
    const name = JSON.stringify(this.name || this.address);
    const buffers = this.buffers.map(
      ({ address, bytes }) => `{"addr":${address},"length":${bytes.length},"name":${name}}`,
    );
    const version = this.tcpVersion === undefined ? '' : `,"tcp_proto_version":${this.tcpVersion}`;
    return `{"buffers":[${buffers.join()}],"name":${name},"protocol":"tcp","tcp_data_port":${this.dataPort}${version}}`;
  }

  /** A port that is not 0 is taken again. */
  async listen(): Promise<void> {
    this.dataPort = await this.#listen(this.dataPort, (socket) => this.#serveData(socket));
    this.port = await this.#listen(this.port, (socket) => this.#serveCall(socket));
  }

  stop(): void {
    for (const server of this.#servers.splice(0)) server.close();
    for (const socket of this.#sockets) socket.resetAndDestroy();
  }

  [Symbol.dispose](): void {
    this.stop();
  }

  async #listen(port: number, serve: (socket: Socket) => void): Promise<number> {
    const server = createServer({ noDelay: true }, (socket) => {
      this.#sockets.add(socket);
      serve(socket.on('error', () => {}).on('close', () => this.#sockets.delete(socket)));
    });
    this.#servers.push(server);
    await once(server.listen(port, '127.0.0.1'), 'listening');
    return (server.address() as AddressInfo).port;
  }

  #serveCall(socket: Socket): void {
    let input = Buffer.alloc(0);
    socket.on('data', (chunk: Buffer) => {
      input = Buffer.concat([input, chunk]);
      if (input.length < 9 || input.length < 8n + input.readBigUInt64LE()) return;
      this.calls.push(input);
      const type = input[8]!;
      const bodies = ['{}', this.descriptor(), '{"name":"","notify_msg":"success"}', '{"status":"success"}'];
      this.#sockets.delete(socket);
      socket.end(this.replies.get(type) ?? callFrame(type, `${bodies[type]}\n`));
    });
  }

  #serveData(socket: Socket): void {
    this.dataConnections++;
    let input = Buffer.alloc(0);
    socket.on('data', (chunk: Buffer) => {
      if (this.received.length < 4096) this.received = Buffer.concat([this.received, chunk]);
      input = Buffer.concat([input, chunk]);
      for (let count = 1; input.length >= 24 && socket.writable; count++) {
        const [length, address, opcode] = [Number(input.readBigUInt64LE()), input.readBigUInt64LE(8), input[16]!];
        const isWrite = (opcode & 1) === 1;
        if (isWrite && input.length < 24 + length) return;
        this.mostPipelined = Math.max(this.mostPipelined, count);
        this.opcodes.push(opcode);
        this.onRequest(socket);
        if (socket.destroyed) return;
        const range = this.#rangeAt(address, length);
        if (!range) {
          this.#sockets.delete(socket);
          return void socket.end(opcode & 0x80 ? REFUSED : '');
        }
        if (isWrite) input.copy(range, 0, 24, 24 + length);
        if (opcode & 0x80) socket.write(ACCEPTED);
        if (!isWrite) socket.write(Buffer.from(range));
        input = input.subarray(isWrite ? 24 + length : 24);
      }
    });
  }

  #rangeAt(address: bigint, length: number): Buffer | undefined {
    const buffer = this.buffers.find(
      (each) => address >= each.address && address + BigInt(length) <= each.address + BigInt(each.bytes.length),
    );
    return buffer?.bytes.subarray(Number(address - buffer.address)).subarray(0, length);
  }
}
