import type { Command } from 'commander';
import { addCommand } from '../program.js';
import { defineBench } from './rpc-bench.js';
import { defineCall } from './rpc-call.js';
import { defineEcho } from './rpc-echo.js';

export function define(command: Command): void {
  command.description("Serve, call and measure RPC in brpc's baidu_std protocol, over RDMA or TCP.");
  defineEcho(addCommand(command, 'echo', "be an echo server, also for brpc's example and benchmark clients"));
  defineCall(addCommand(command, 'call', 'make one call from JSON, and print the replies'));
  defineBench(addCommand(command, 'bench', 'measure rate and latency, and check the bytes'));
}
