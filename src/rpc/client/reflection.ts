import { fromBinary, type Registry } from '@bufbuild/protobuf';
import { FileDescriptorProtoSchema, type FileDescriptorProto } from '@bufbuild/protobuf/wkt';
import { FarlaneError, hasCode, printable } from '../../core/index.js';
import { reflectionServices, type ReflectionAnswer, type ReflectionQuestion } from '../grpc/standard-services.js';
import { FileGraph } from '../proto/files.js';
import { registryOfFiles } from '../proto/load.js';
import type { GrpcChannel } from './grpc-channel.js';

export { GrpcChannel } from './grpc-channel.js';

const MAX_FILES = 10_000;

/** Asks a server's gRPC reflection what it serves. */
export class Reflection {
  /** Known after the first answer. Such a server also speaks baidu_std. */
  isFarlane = false;
  readonly #channel: GrpcChannel;
  readonly #timeoutMs: number;
  /** The versions of the protocol that the server has not refused, the newest first. */
  readonly #versions = [...reflectionServices];

  constructor(channel: GrpcChannel, timeoutMs: number) {
    this.#channel = channel;
    this.#timeoutMs = timeoutMs;
  }

  async serviceNames(): Promise<string[]> {
    const answer = await this.#ask({ case: 'listServices', value: '' });
    if (answer?.case === 'listServicesResponse') return answer.value.service.map(({ name }) => name);
    throw new FarlaneError('UNSUPPORTED', `${this.#channel.address} does not list its services`);
  }

  /** The files of these services, with their imports. */
  async registryOf(serviceNames: readonly string[]): Promise<Registry> {
    const source = `the reflection of ${this.#channel.address}`;
    const files = new Map<string, FileDescriptorProto>();
    const fetch = async (question: ReflectionQuestion): Promise<boolean> => {
      const answer = await this.#ask(question);
      if (answer?.case !== 'fileDescriptorResponse') return false;
      for (const bytes of answer.value.fileDescriptorProto) {
        const file = fromBinary(FileDescriptorProtoSchema, bytes);
        if (!files.has(file.name)) files.set(file.name, file);
      }
      if (files.size > MAX_FILES) throw new FarlaneError('LIMIT_EXCEEDED', `${source} has over ${MAX_FILES} files`);
      return true;
    };
    for (const value of serviceNames) {
      if (await fetch({ case: 'fileContainingSymbol', value })) continue;
      throw new FarlaneError('UNSUPPORTED', `${source} does not describe ${printable(value)}`);
    }
    for (const file of files.values()) {
      for (const value of file.dependency) if (!files.has(value)) await fetch({ case: 'fileByFilename', value });
      // Servers often lack the files of custom options. If a type is missing with them, the registry says which.
      file.dependency = file.dependency.filter((name) => files.has(name) || name.startsWith('google/protobuf/'));
    }
    const graph = new FileGraph([]);
    graph.addSet([...files.values()], source);
    return registryOfFiles(graph.finish(), source);
  }

  async #ask(messageRequest: ReflectionQuestion): Promise<ReflectionAnswer | undefined> {
    const method = this.#versions[0]!.method.serverReflectionInfo;
    const replies = this.#channel.call(method, [{ messageRequest }], { timeoutMs: this.#timeoutMs });
    try {
      for await (const reply of replies) {
        this.isFarlane = replies.fields.server === 'farlane';
        return (reply as { messageResponse?: ReflectionAnswer }).messageResponse;
      }
      return undefined;
    } catch (error) {
      if (!hasCode(error, 'UNSUPPORTED') || this.#versions.length === 1) throw error;
      this.#versions.shift();
      return await this.#ask(messageRequest);
    }
  }
}
