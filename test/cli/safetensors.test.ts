import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { runProgram } from '../support/programs.js';
import { needs, python } from '../support/requirements.js';
import { farlane, RunningCommand } from './run-command.js';

test(
  "the real library's files are published as slices, and it loads what fetch writes",
  needs('safetensors', 'python3-numpy'),
  async (t) => {
    const folder = mkdtempSync(join(tmpdir(), 'farlane-cli-'));
    t.after(() => rmSync(folder, { recursive: true }));
    const run = (lines: string) =>
      runProgram([
        python,
        '-c',
        `
import os, numpy as np
from safetensors.numpy import load_file, save_file
os.chdir(${JSON.stringify(folder)})
w = np.arange(4 * 6 * 8, dtype=np.float16).reshape(4, 6, 8)
rest = {"flags": np.array([True, False, True]), "scale": np.array(0.5), "empty": np.zeros((0, 3), np.int32)}
${lines}`,
      ]);
    await run('for i in (0, 1): save_file({"w": w[:, 3 * i : 3 * i + 3].copy(), **({} if i else rest)}, str(i))');
    await using first = new RunningCommand(`publish model ${folder}/0 --step 1 --part 0/2 --slice w=1`);
    const from = `--from ${await first.address()}`;
    await using second = new RunningCommand(`publish model ${folder}/1 --step 1 --part 1/2 --slice w=1 ${from}`);
    await second.address();
    const { status, stderr } = await farlane(`fetch model ${folder}/out ${from} --wait --slice w=2:1:4`);
    assert.equal(status, 0, stderr);
    const { stdout } = await run(`
got, wanted = load_file("out"), {"w": w[:, :, 1:4], **rest}
print(sorted(k for k, v in got.items() if v.dtype == wanted[k].dtype and np.array_equal(v, wanted[k])))`);
    assert.equal(stdout, "['empty', 'flags', 'scale', 'w']\n");
  },
);
