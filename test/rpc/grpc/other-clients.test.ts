// gRPC's clients in Go and Python.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { RpcError, Status } from 'farlane/rpc';
import { testCertificate } from '../../support/metadata-servers.js';
import { runProgram } from '../../support/programs.js';
import { grpcurl, needs, projectRoot, python } from '../../support/requirements.js';
import { aborted, serveNotes, type NotesHandlers } from './rig.js';

const handlers: NotesHandlers = {
  one(note, { fields, reply, signal }) {
    if (note.noteText === 'refuse') throw new RpcError(Status.failedPrecondition, 'é'.repeat(5000));
    reply.fields = fields;
    return note.noteText === 'hang' ? aborted(signal) : note;
  },
};

for (const isSecure of [false, true]) {
  const how = isSecure ? 'over TLS' : 'in the clear';

  test(`Python's grpcio calls methods of every kind ${how}`, needs('python3-grpcio', 'openssl'), async (t) => {
    const { cert, key, certPath } = testCertificate();
    const { address } = await serveNotes(t, handlers, isSecure ? { tls: { cert, key } } : {});
    const script = join(projectRoot, 'test/rpc/grpc/client.py');
    const { stdout } = await runProgram([python, script, address, ...(isSecure ? [certPath] : [])]);
    assert.deepEqual(JSON.parse(stdout), {
      one: ['tea', 'a', 'ff00'],
      large: [true, true, true],
      spread: ['a', 'a'],
      gather: 'a+b+c',
      chat: ['x', 'y'],
      refused: ['FAILED_PRECONDITION', 'é'.repeat(1000)],
      late: 'DEADLINE_EXCEEDED',
      health: '0801',
    });
  });

  test(`grpcurl lists, describes and calls by reflection ${how}`, needs('grpcurl', 'openssl'), async (t) => {
    const { cert, key, certPath } = testCertificate();
    const authenticate = (token: Buffer) => String(token) === 'Bearer sesame';
    const { address } = await serveNotes(t, handlers, {
      authenticate,
      maxConcurrency: 1,
      ...(isSecure && { tls: { cert, key } }),
    });
    const stranger = [grpcurl, ...(isSecure ? ['-cacert', certPath] : ['-plaintext'])];
    const run = async (data: string, ...words: string[]) => {
      const flags = ['-H', 'authorization: Bearer sesame', ...(data ? ['-d', data] : [])];
      return (await runProgram([...stranger, ...flags, address, ...words])).stdout.replace(/\s+/g, ' ').trim();
    };
    const reflection = ['v1', 'v1alpha'].map((version) => `grpc.reflection.${version}.ServerReflection`).join(' ');
    assert.equal(await run('', 'list'), `grpc.health.v1.Health ${reflection} notes.v1.Notes`);
    assert.match(await run('', 'describe'), /rpc Chat \( stream .notes.v1.Note \) returns \( stream .notes.v1.Note \)/);
    assert.equal(
      await run('{"note_text":"a"} {"noteText":"b"}', 'notes.v1.Notes/Gather'),
      '{ "noteText": "a+b", "count": 2 }',
    );
    assert.equal(await run('{"count":2}', 'notes.v1.Notes/Spread'), '{} { "count": 1 }');
    assert.equal(await run('', 'grpc.health.v1.Health/Check'), '{ "status": "SERVING" }');
    await assert.rejects(run('{"note_text":"refuse"}', 'notes.v1.Notes/One'), /Code: FailedPrecondition/);
    await assert.rejects(runProgram([...stranger, address, 'list']), /Unauthenticated/);
  });
}
