// What a wheel's programs ask of the system, by the rules of PEP 600.
import { execFileSync } from 'node:child_process';

const ARCHITECTURES = { x64: 'x86_64', arm64: 'aarch64' };
const SYSTEM_LIBRARY = /^(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)|ld-linux[\w-]*)\.so\.\d+$/;
/** Pairs of N and M: a system with glibc 2.N or later has GLIBCXX_3.4.M. */
const LIBSTDCXX_BY_GLIBC = [
  [17, 19],
  [28, 24],
  [31, 28],
  [34, 29],
  [35, 30],
  [39, 33],
];

/** The N of the oldest glibc 2.N on whose systems the program or library loads. Throws if it needs more than those have. */
export function glibcNeededBy(file) {
  const headers = execFileSync('objdump', ['--private-headers', file], {
    encoding: 'utf8',
    env: { ...process.env, LC_ALL: 'C' },
  });
  const all = (pattern, text) => [...text.matchAll(pattern)].map((match) => match[1]);
  const others = all(/^\s*NEEDED\s+(\S+)/gm, headers).filter((library) => !SYSTEM_LIBRARY.test(library));
  if (others.length > 0) throw new Error(`${file} needs libraries beyond glibc and libstdc++: ${others.join(', ')}`);

  const references = headers.split('Version References:')[1] ?? '';
  const newest = (pattern) => Math.max(0, ...all(pattern, references).map(Number));
  const libstdcxx = newest(/GLIBCXX_3\.4\.(\d+)/g);
  const system = LIBSTDCXX_BY_GLIBC.find(([, has]) => has >= libstdcxx);
  if (!system) throw new Error(`${file} needs GLIBCXX_3.4.${libstdcxx}, which no manylinux tag promises`);
  return Math.max(system[0], newest(/GLIBC_2\.(\d+)/g), references.includes('GLIBC_ABI_DT_RELR') ? 36 : 0);
}

export function manylinuxTag(files) {
  const architecture = ARCHITECTURES[process.arch];
  if (!architecture) throw new Error(`a platform wheel is for x64 or arm64, and this is ${process.arch}`);
  return `manylinux_2_${Math.max(...files.map(glibcNeededBy))}_${architecture}`;
}
