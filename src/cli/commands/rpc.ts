import type { Command } from 'commander';
import { defineBench } from './rpc-bench.js';
import { defineCall } from './rpc-call.js';
import { defineEcho } from './rpc-echo.js';

export function define(command: Command): void {
  const add = (name: string, summary: string): Command =>
    command.command(name).summary(summary).showHelpAfterError(`See "farlane rpc ${name} --help".`);
  command.description("Serve, call and measure RPC in brpc's baidu_std protocol, over RDMA or TCP.");
  defineEcho(add('echo', "be an echo server, also for brpc's example and benchmark clients"));
  defineCall(add('call', 'make one call from JSON, and print the replies'));
  defineBench(add('bench', 'measure rate and latency, and check the bytes'));
}
