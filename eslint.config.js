import javascript from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';

// From the top down. A folder imports only from the rows below its own.
const layers = [['cli'], ['graph'], ['store', 'diagnose'], ['transfer', 'rpc'], ['verbs'], ['core']];

const layerRules = layers.flatMap((row, depth) =>
  row.map((folder) => {
    const barred = layers
      .slice(0, depth + 1)
      .flat()
      .filter((other) => other !== folder);
    const regex = ['^farlane($|/)', '^#src/', ...barred.map((other) => `^(\\.\\./)+${other}/`)].join('|');
    const message = `src/${folder} may import only from the layers below it, by a relative path.`;
    return {
      files: [`src/${folder}/**`],
      rules: {
        'no-restricted-imports': ['error', { patterns: [{ regex, message }] }],
        'no-restricted-syntax': [
          'error',
          { selector: `ImportExpression[source.value=/${regex.replaceAll('/', '\\u002F')}/]`, message },
        ],
      },
    };
  }),
);

export default defineConfig(
  { ignores: ['build', 'dist', 'prebuilds', 'test/fixtures', '**/*_pb.js'] },
  javascript.configs.recommended,
  { languageOptions: { globals: globals.node } },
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
