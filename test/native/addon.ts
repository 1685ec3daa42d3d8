import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertSucceeds, buildInstrumented, compilerFile } from './instrumented.js';

const compiler = process.env.CXX ?? 'c++';

/** Each suite has a test file of its own, since together they come near a file's time limit on a busy host. */
export function testSanitizedAddon(suite: string, options: { skip?: string } = {}): void {
  test(`the addon passes ${suite} under AddressSanitizer`, options, () => {
    const output = assertSucceeds(process.execPath, ['--test-reporter=tap', `build/test/${suite}.test.js`], {
      FARLANE_ADDON: buildInstrumented('address.node'),
      // The sanitizer looks for the C++ library's `throw` as it starts.
      LD_PRELOAD: `${compilerFile(compiler, 'libasan.so')} ${compilerFile(compiler, 'libstdc++.so')}`,
      // Node leaves memory behind at exit, and its own allocations are too many to keep a stack for each.
      ASAN_OPTIONS: 'detect_leaks=0:malloc_context_size=0:quarantine_size_mb=64',
    });
    assert.match(output, /^# pass [1-9]/m);
  });
}
