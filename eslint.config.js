import javascript from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';

// From the top down. A folder imports only from the rows below its own, and only through their index.
const layers = [
  ['cli'],
  ['agent'],
  ['cache', 'store', 'graph', 'diagnose'],
  ['transfer', 'rpc', 'verbs'],
  ['rdma', 'metadata'],
  ['core'],
];

/** A rule for each depth of folder, since `../rdma/` can also be a folder inside a layer. */
const layerRules = layers.flatMap((row, rank) =>
  row.flatMap((folder) =>
    [1, 2, 3, 4].map((depth) => {
      const below = layers.slice(rank + 1).flat();
      const regex = `^farlane($|/)|^#src/|^(\\.\\./){${depth}}(?!(${below.join('|') || 'none'})/index\\.js$)`;
      const message = `src/${folder} may import only the index.js of a layer below it, by a relative path.`;
      return {
        files: [`src/${folder}/${'*/'.repeat(depth - 1)}*.ts`],
        rules: {
          'no-restricted-imports': ['error', { patterns: [{ regex, message }] }],
          'no-restricted-syntax': [
            'error',
            { selector: `ImportExpression[source.value=/${regex.replaceAll('/', '\\u002F')}/]`, message },
          ],
        },
      };
    }),
  ),
);

export default defineConfig(
  { ignores: ['build', 'dist', 'prebuilds', 'test/fixtures', '**/*_pb.js'] },
  javascript.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ['src/**/assets/*.js'], languageOptions: { globals: globals.browser } },
  {
    files: ['**/*.ts'],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      '@typescript-eslint/no-floating-promises': [
        'error',
        { allowForKnownSafeCalls: [{ from: 'package', package: 'node:test', name: ['test', 'describe', 'suite'] }] },
      ],
      // An abort rejects with the signal's reason, which can be anything.
      '@typescript-eslint/prefer-promise-reject-errors': [
        'error',
        { allowThrowingUnknown: true, allowThrowingAny: true },
      ],
    },
  },
  {
    files: ['src/**/*.ts', 'bench/**/*.ts'],
    rules: { '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }] },
  },
  layerRules,
);
